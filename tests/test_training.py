"""One-pass filters: the shipped ones, and training one's own."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests import toys
from tests.conftest import SHARED, json_lines, needs_shared, run
from tests.media import rgb, scene, write_video
from vqattack import Attack, Reading, UsageError, load_preset, score, train
from vqattack.errors import NoGradientError
from vqattack.metrics.loading import load_metric
from vqattack.models.cache import Models
from vqattack.models.filter import load_filter
from vqattack.models.runtime import Runtime
from vqattack.pipeline.training import run as training
from vqattack.system.files import sha256

SHIPPED = ["instant", "vmaf-boost", "vmaf-neg-boost"]


@pytest.fixture
def footage(tmp_path):
    return write_video(tmp_path / "footage.mp4", 10)


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize(
    ("pix_fmt", "size"), [("yuv420p", (70, 46)), ("yuv444p10le", (33, 65)), ("bgr0", (1, 1))]
)
def test_a_shipped_filter_takes_any_video(tmp_path, name, pix_fmt, size):
    source = write_video(tmp_path / "in.mkv", 2, size, "ffv1", pix_fmt)

    summary = Attack(name, eps="6/255").file(source, tmp_path / "out.mkv")

    assert summary.within_budget
    assert summary.max_change >= 3 or size == (1, 1)
    assert load_preset(name).method.files[f"{name} filter"].stat().st_size < 1 << 20


def test_the_path_in_whole_codes_is_the_one_that_was_trained():
    network = load_filter(load_preset("instant").file)
    luma = torch.from_numpy(np.stack(list(scene(2, 90, 70)))[..., 1])

    codes, shares = network.codes(luma, 127.5, 10), network.shares(luma / 255, 10 / 255)

    assert codes.float().std() > 3
    assert (codes - 10 * shares).abs().max() < 0.501


@needs_shared
def test_instant_raises_vsfa_on_footage_that_it_has_not_seen(tmp_path):
    clip, reading = SHARED / "clips/park_joy.y4m", Reading(frames=3)

    (gain,) = (
        Attack("instant").file(clip, tmp_path / "o.mkv", metrics="vsfa", reading=reading).gains
    )

    assert (gain.gain > 0.05, gain.threat_model) == (True, "transfer")


@pytest.mark.parametrize("name", ["vmaf", "vmaf-neg"])
def test_the_differentiable_vmaf_agrees_with_libvmaf(tmp_path, name):
    still = list(scene(1, 160, 96))
    source = write_video(
        tmp_path / "in.mp4", [frame // 2 + 64 for frame in still], options={"qp": "0"}
    )
    Attack("sharpen", amount=-0.5).file(source, tmp_path / "soft.mp4")
    soft, clean = (
        torch.from_numpy(rgb(p)).permute(0, 3, 1, 2) / 255 for p in (tmp_path / "soft.mp4", source)
    )

    ours = load_metric(name, Models(Runtime("cpu"))).differentiable(25)(soft, clean)

    assert float(ours) == pytest.approx(
        score(tmp_path / "soft.mp4", name, reference=source)[0].score, abs=1.5
    )


def test_a_filter_learns_a_users_metric(footage, tmp_path):
    path, metric = tmp_path / "mine.safetensors", ("--metric", "tests.toys:Roughness")
    other = write_video(tmp_path / "other.mp4", seed=1)

    (result,) = json_lines(
        run("train", footage, "-o", path, *metric, "--steps", 60, "--json").stdout
    )
    (summary,) = json_lines(
        run(other, "-o", tmp_path / "o.mp4", "--preset", path, *metric, "--json").stdout
    )

    (held,) = result["held_back"]
    assert (held["clip"], held["frames"]) == ("the end of footage.mp4", 2)
    assert held["gains"][0]["gain"] > 0.01
    assert summary["gains"][0]["gain"] > 0.01
    assert summary["gains"][0]["threat_model"] == result["threat_model"] == "white box"
    assert load_preset(path).method.record["objective"]["metric"] == metric[1]


@pytest.mark.parametrize(("preset", "survive"), [("deflate", "libx264:crf=23"), ("fast", None)])
def test_any_gradient_preset_can_be_learned(footage, tmp_path, preset, survive):
    result = train(footage, tmp_path / "mine.safetensors", preset, survive=survive, steps=30)

    assert result.threat_model == "transfer"
    assert all(gain.gain > 0 for gain in result.held_back[0].gains)


def test_a_stopped_training_resumes_to_the_same_filter(footage, tmp_path, monkeypatch):
    def stop(progress):
        if progress.done == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "_SAVING_SECONDS", 0)
    seen, options = [], {"metrics": "tests.toys:waves", "steps": 14}
    train(footage, tmp_path / "whole.safetensors", **options)

    with pytest.raises(KeyboardInterrupt):
        train(footage, tmp_path / "resumed.safetensors", progress=stop, **options)
    train(footage, tmp_path / "resumed.safetensors", progress=seen.append, **options)

    assert seen[0] == (9, 14)
    assert sha256(tmp_path / "resumed.safetensors") == sha256(tmp_path / "whole.safetensors")
    assert not list(tmp_path.glob(".*"))


def test_what_cannot_be_learned_is_refused(footage, tmp_path):
    path = tmp_path / "mine.safetensors"

    with pytest.raises(UsageError, match="follows no gradient"):
        train(footage, path, "noise")
    with pytest.raises(NoGradientError):
        train(footage, path, metrics=toys.in_numpy)
    assert not path.exists()


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [(None, "not a filter"), ({"vqattack": '{"format": 2}'}, "newer vqattack")],
)
def test_another_file_of_tensors_is_no_filter(tmp_path, metadata, cause):
    save_file(load_file(load_preset("instant").file), path := tmp_path / "x.safetensors", metadata)

    with pytest.raises(UsageError, match=cause):
        Attack(path)
