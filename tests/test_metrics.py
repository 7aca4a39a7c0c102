import csv
import shlex
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.feature import local_binary_pattern

from tests import toys
from tests.conftest import SHARED, needs_shared
from tests.media import rgb, scene, write_video
from vqattack import Attack, InputError, MetricError, Reading, Runtime, UsageError, compare, score
from vqattack.metrics.texture import grey, texture
from vqattack.models.networks import load_network
from vqattack.models.pooling import Pooled, means_and_spreads

SCRIPT = "import os, sys; print('hello'); print(os.path.getsize(sys.argv[1]))"
PRINT_SIZE = "cmd:" + shlex.join([sys.executable, "-c", SCRIPT])


@pytest.fixture
def pair(tmp_path):
    clean = write_video(tmp_path / "clean.mp4", 4, (96, 64))
    Attack("noise").file(clean, tmp_path / "noisy.mp4")
    return clean, tmp_path / "noisy.mp4"


@needs_shared
def test_scores_match_the_authors_code():
    with (SHARED / "reference_scores.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            reading = Reading(frames=int(row["first_frames"]))
            for result in score(
                SHARED / "clips" / row["clip"], ["vsfa", "mdtvsfa"], reading=reading
            ):
                assert result.score == pytest.approx(float(row[result.metric]), abs=0.001), row
                assert result.frames == len(result.per_frame) == reading.frames


@needs_shared
@pytest.mark.parametrize(
    ("preset", "least", "most"),
    [("inflate", 0.05, 1), ("deflate", -1, -0.05), ("vsfa-white-box", 0.3, 9)],
)
def test_directed_attacks_move_vsfa_their_way(tmp_path, preset, least, most):
    attack, reading = Attack(preset, iters=3), Reading(frames=2)

    summary = attack.file(
        SHARED / "clips/bikes.mp4", tmp_path / "out.mp4", metrics="vsfa", reading=reading
    )

    assert least < summary.gains[0].gain < most
    assert summary.gains[0].attacked == score(tmp_path / "out.mp4", "vsfa")[0].score


@pytest.mark.parametrize("spread", [0, 1, 128])
def test_the_texture_image_is_scikit_images(spread):
    image = 127 + np.random.default_rng(0).integers(
        -spread + 1 if spread else 0, spread + 1, (41, 57)
    )

    wanted = local_binary_pattern(image.astype(np.uint8), 10, 4).astype(int) % 256

    assert np.array_equal(texture(torch.from_numpy(image)), wanted)


def test_tivqas_grey_swaps_red_and_blue():
    assert grey(255 * torch.eye(3, dtype=torch.uint8)[:, None]).tolist() == [[29, 150, 76]]


def test_tivqa_on_a_generated_checkpoint(pair, tmp_path):
    torch.manual_seed(0)
    parts = {
        "ann.fc0": torch.nn.Linear(8192, 248),
        "ann.fc": torch.nn.Linear(248, 248),
        "rnn": torch.nn.GRU(248, 64),
        "q": torch.nn.Linear(64, 1),
    }
    torch.save(
        {f"{n}.{k}": v for n, part in parts.items() for k, v in part.state_dict().items()},
        tmp_path / "head",
    )

    (result,) = score(pair[0], "tivqa", runtime=Runtime(weights={"tivqa": tmp_path / "head"}))

    levels, backbone = (
        torch.from_numpy(rgb(pair[0])).permute(0, 3, 1, 2),
        Pooled(load_network("resnet50.tv_in1k", ["layer4"], {}), ["layer4"], means_and_spreads),
    )
    codes = torch.stack([texture(grey(frame)).expand(3, -1, -1) for frame in levels])
    features = torch.cat([backbone(levels / 255), backbone(codes / 255)], dim=1)
    q = parts["q"](parts["rnn"](parts["ann.fc0"](features))[0])[:, 0].detach()
    pooled = [0.52 * (q[t:] @ (-q[t:]).softmax(0)) + 0.48 * q[: t + 1].min() for t in range(len(q))]
    assert result.score == pytest.approx(np.mean(pooled), abs=1e-4)


@needs_shared
def test_one_backbone_pass_serves_both_metrics(pair, monkeypatch):
    passes, forward = [], Pooled.forward
    monkeypatch.setattr(
        Pooled, "forward", lambda self, x: passes.append(len(x)) or forward(self, x)
    )

    score(pair[0], ["vsfa", "mdtvsfa"])

    assert sum(passes) == 4


def test_full_reference_metrics(pair):
    clean, noisy = pair
    names = ["psnr", "ssim", "vmaf", "vmaf-neg", "pyiqa:ssim"]

    same, worse = ({s.metric: s.score for s in score(v, names, reference=clean)} for v in pair)

    assert worse["psnr"] == pytest.approx(
        10 * np.log10(255**2 / np.mean((rgb(clean) - rgb(noisy)) ** 2))
    )
    assert worse["ssim"] == pytest.approx(worse["pyiqa:ssim"], abs=0.01)
    assert (same["psnr"], same["ssim"]) == (float("inf"), 1)
    assert worse["vmaf-neg"] <= worse["vmaf"] < same["vmaf"] > 95
    with pytest.raises(UsageError, match="give it as reference"):
        score(noisy, "vmaf")


def test_vmaf_takes_the_second_video_as_the_original(tmp_path):
    frames = list(scene(2, 96, 64))
    sharp = write_video(tmp_path / "sharp.mp4", frames)
    soft = write_video(
        tmp_path / "soft.mp4", [f[::4, ::4].repeat(4, 0).repeat(4, 1) // 2 for f in frames]
    )

    assert (
        score(soft, "vmaf", reference=sharp)[0].score
        < score(sharp, "vmaf", reference=soft)[0].score
    )


def test_frames_too_small_for_a_metric(tmp_path):
    tiny = write_video(tmp_path / "tiny.mp4", size=(16, 16))

    with pytest.raises(MetricError, match="at least 40 pixels"):
        score(tiny, "vmaf", reference=tiny)
    assert compare(tiny, tiny, toys.brightness).price.vmaf is None


def test_a_pyiqa_metric_where_lower_is_better(pair, capsys):
    (gain,) = compare(*pair, "pyiqa:gmsd").gains

    assert gain.lower_is_better
    assert gain.gain == gain.clean - gain.attacked < 0
    assert capsys.readouterr() == ("", "")


def test_a_users_callables(pair):
    whole, streamed, flipped = score(
        pair[0], ["tests.toys:brightness", "tests.toys:Roughness", "lower:tests.toys:redness"]
    )

    assert whole.score == pytest.approx(rgb(pair[0]).mean() / 255)
    assert streamed.per_frame == pytest.approx(
        np.abs(np.diff(rgb(pair[0]), axis=2)).mean((1, 2, 3)) / 255
    )
    assert [each.lower_is_better for each in (whole, streamed, flipped)] == [False, True, True]


def test_a_random_metric_always_gives_the_same_score(pair):
    assert score(pair[0], toys.random_crop) == score(pair[0], toys.random_crop)


def test_a_command_gets_the_path_and_no_shell(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = pair[0].rename("a b; touch ran $(touch ran).mp4")

    (whole,), (start,) = score(odd, PRINT_SIZE), score(odd, PRINT_SIZE, reading=Reading(frames=1))

    assert whole.score == odd.stat().st_size != start.score
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("metric", "error", "cause"),
    [
        ("vfsa", UsageError, "did you mean 'vsfa'"),
        ("pyiqa:sism", UsageError, "unknown pyiqa metric"),
        ("nowhere:thing", UsageError, "No module named"),
        ("cmd:no-such-program", UsageError, "not found"),
        ("cmd:false", MetricError, "exited with 1"),
        ("cmd:echo", MetricError, "not a number"),
        (lambda clip: 1 / 0, MetricError, "ZeroDivisionError"),
        (lambda clip: clip.mean((1, 2, 3)), MetricError, "4 values"),
        (lambda clip: float("nan"), MetricError, "NaN"),
    ],
)
def test_a_failing_metric_is_explained(pair, metric, error, cause):
    with pytest.raises(error, match=cause):
        score(pair[0], metric)


def test_compare_gives_gain_price_and_picture(pair, tmp_path):
    result = compare(*pair, toys.Roughness(), picture=tmp_path / "side.png")

    delta = rgb(pair[1]) - rgb(pair[0])
    assert result.gains[0].gain < 0
    assert result.price.max_change == np.abs(delta).max()
    assert result.price.flicker == pytest.approx(np.sqrt(np.mean(np.diff(delta, axis=0) ** 2)))
    assert result.price.attacked_bytes == pair[1].stat().st_size
    drawn = np.asarray(Image.open(tmp_path / "side.png"))
    assert any(np.array_equal(drawn[:256:4, :384:4], frame) for frame in rgb(pair[0]))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"frames": 4, "size": (64, 48)}, "differ in size: .*64x48.*96x64"),
        ({"frames": 7, "size": (96, 64)}, "differ in length: .* 4 frames.* 7"),
    ],
)
def test_videos_that_do_not_match(pair, tmp_path, other, cause):
    with pytest.raises(InputError, match=cause):
        compare(pair[0], write_video(tmp_path / "other.mp4", **other), toys.brightness)
