"""Users' own attacks, metrics and defences."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import vqattack
from tests import toys
from tests.conftest import json_lines, new_run, run, toy_attack
from tests.media import largest_change, rgb, scene, write_video
from vqattack import Attack, MetricError, Surrogate, UsageError, VqattackError, score
from vqattack.errors import NoGradientError
from vqattack.transforms.loading import load_transform

FRAMES = np.stack(list(scene(4, 64, 48)))
DEFENCES = ["blur:1", "jpeg:75", "resize:0.5", "median:3", "crop:0.9", "libx264:crf=30"]


@dataclass
class Tint(vqattack.Method):
    channel: int = 0
    threat_model = "control"

    def perturb(self, run, windows):
        for window in windows:
            change = torch.zeros_like(window.shown)
            change[:, self.channel] = 1
            yield window, run.budget.from_shown(change)


def test_a_function_is_held_to_the_budget_in_a_pipe_and_a_folder(clip, tmp_path):
    data = write_video(tmp_path / "in.mkv").read_bytes()
    options = ("--preset", "tests.toys:brighten", "--eps", "3/255")

    (tmp_path / "piped.mkv").write_bytes(run("-", "-o", "-", *options, input=data).stdout)
    (line,) = json_lines(run(clip, "-o", f"{tmp_path}/out/", *options, "--json").stdout)

    assert 3 <= largest_change(tmp_path / "in.mkv", tmp_path / "piped.mkv") <= 5
    assert (rgb(tmp_path / "out/clip.mp4") - rgb(clip)).mean() > 2
    assert line["threat_model"] == "undeclared"


def test_a_method_owns_its_keys_and_its_label(clip, tmp_path):
    delta = Attack(Tint, channel=2, eps="4/255").frames(FRAMES).astype(int) - FRAMES

    assert delta.max((0, 1, 2)).tolist() == [0, 0, 4]
    assert Attack(Tint()).file(clip, tmp_path / "out.mp4").threat_model == "control"
    with pytest.raises(UsageError, match="did you mean 'channel'"):
        Attack(Tint, chanel=2)


class _Lazy(vqattack.Method):
    def perturb(self, run, windows):
        return iter(())


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        (lambda clip, eps: clip[:1], "must return floats in the shape"),
        (lambda clip, eps: clip * torch.nan, "NaN"),
        (lambda clip, eps: 1 / 0, "ZeroDivisionError"),
        (lambda clip: clip, "TypeError"),
        (_Lazy, "stopped before the last window"),
    ],
)
def test_a_faulty_attack_is_explained(attack, cause):
    with pytest.raises(MetricError, match=cause):
        Attack(attack).frames(FRAMES)


def test_a_full_reference_callable_is_a_target_and_a_surrogate(clip, tmp_path):
    summary = Attack("white-box").file(clip, tmp_path / "out.mp4", metrics=toys.closeness)

    (gain,) = summary.gains
    assert (gain.clean, gain.threat_model) == (pytest.approx(-0.4), "white box")
    assert gain.attacked == score(tmp_path / "out.mp4", toys.closeness, reference=clip)[0].score
    assert gain.attacked > -0.15
    with pytest.raises(UsageError, match="give it as reference"):
        score(clip, toys.closeness)


def test_a_command_gets_the_reference(clip, tmp_path):
    other = write_video(tmp_path / "{}.mp4", seed=1)
    script = "import os, sys; print(os.path.getsize(sys.argv[1]) - os.path.getsize(sys.argv[2]))"

    (result,) = score(clip, f"cmd:{sys.executable} -c '{script}' {{}} {{ref}}", reference=other)

    assert result.score == clip.stat().st_size - other.stat().st_size


def test_a_server_starts_once_for_all_queries(clip, tmp_path):
    (server := tmp_path / "server.py").write_text(
        "import sys, av\n"
        f"open({str(tmp_path / 'starts')!r}, 'a').write('x')\n"
        "for line in sys.stdin:\n"
        "    path, reference = line.rstrip('\\n').split('\\t')\n"
        "    frame = next(av.open(path).decode(video=0))\n"
        "    print(frame.to_ndarray(format='rgb24').mean())\n"
    )
    metric = f"serve:{sys.executable} {server}"

    summary = Attack("square", steer=metric, iters=12).file(
        clip, tmp_path / "out.mp4", metrics=metric
    )

    assert (summary.queries, (tmp_path / "starts").read_text()) == (12, "x")
    assert summary.gains[0].threat_model == "query"
    assert summary.gains[0].attacked == pytest.approx(rgb(tmp_path / "out.mp4")[0].mean())


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("serve:sh -c 'echo broken >&2; exit 3'", "exited with 3: broken"),
        ("serve:cat", "not a number"),
        ("cmd:yes", "printed more than"),
    ],
)
def test_a_faulty_program_is_explained(clip, metric, cause):
    with pytest.raises(MetricError, match=cause):
        score(clip, metric)


class Sampler:
    """Shaped like DOVER and UVQ: frames from across the video, chosen by its length and rate."""

    def __init__(self):
        self.seen = []

    def sample_frames(self, count, fps):
        return range(1, count, round(fps / 5))

    def __call__(self, clip, fps):
        self.seen.append((len(clip), fps))
        return clip.mean((1, 2, 3)).min()


def test_a_white_box_works_on_the_frames_that_a_metric_samples(tmp_path):
    source, metric = write_video(tmp_path / "in.mp4", 23), Sampler()

    (gain,) = Attack("white-box").file(source, tmp_path / "out.mp4", metrics=metric).gains

    changed = np.abs(rgb(tmp_path / "out.mp4") - rgb(source)).max((1, 2, 3)) > 0
    assert changed.nonzero()[0].tolist() == [1, 6, 11, 16, 21]
    assert set(metric.seen) == {(5, 25.0)}
    assert gain.gain > 7 / 255


def test_an_audit_takes_the_frames_that_a_metric_samples(tmp_path):
    source, metric = write_video(tmp_path / "in.mp4", 23), Sampler()

    audit = vqattack.run_audit(source, tmp_path / "out", metric, attacks="white-box", eps="4/255")

    assert (audit.rows[0].frames, audit.rows[0].clean) == (5, score(source, metric)[0].score)


def test_a_metric_that_takes_runs_of_frames(clip):
    def motion(frames):
        lengths.append(len(frames))
        return frames.diff(dim=0).abs().mean()

    lengths, motion.frames_together = [], 4
    steps = np.abs(np.diff(rgb(clip), axis=0)).mean((1, 2, 3)) / 255

    assert score(clip, motion)[0].score == pytest.approx((steps[:3].mean() + steps[2:].mean()) / 2)
    assert lengths == [4, 4]


@pytest.mark.parametrize("defence", DEFENCES)
def test_a_white_box_goes_through_a_defence(clip, tmp_path, defence):
    def contrast(frames):
        return frames.std()

    attack = Attack("white-box", defence=defence, iters=6)

    (gain,) = attack.file(clip, tmp_path / "out.mp4", metrics=contrast).gains

    assert (
        gain.clean
        == score(clip, contrast, defence=defence)[0].score
        != score(clip, contrast)[0].score
    )
    assert gain.gain > 0.015


def test_a_users_defence_may_leave_torch(clip, tmp_path):
    def flip(frames):
        return frames.numpy()[..., ::-1].copy()

    (gain,) = (
        Attack("white-box", defence=flip).file(clip, tmp_path / "o.mp4", metrics=toys.steady).gains
    )

    assert gain.gain > 8


def test_a_random_defence_treats_a_video_and_its_reference_alike(clip):
    assert score(clip, "psnr", reference=clip, defence="crop:0.5")[0].score == float("inf")


def test_the_median_defence_removes_specks():
    frame = torch.full((1, 3, 70, 9), 0.5)
    frame[..., 64, 4] = 1

    assert (load_transform("median:3", None)(frame) == 0.5).all()


@pytest.mark.parametrize("defence", ["blur", "blur:0", "jpeg:7.5", "median:4", "blurr:1", "crop:2"])
def test_a_bad_defence_is_refused(clip, defence):
    with pytest.raises(UsageError):
        score(clip, toys.steady, defence=defence)


@pytest.mark.parametrize(
    "metric", [toys.waves, toys.rounded, toys.in_bytes, toys.floored, toys.jittery]
)
@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_white_box_sees_through_rounding_and_noise_at_any_scale(clip, tmp_path, metric, scale):
    attack = Attack("white-box", eps="4/255", iters=6)

    (gain,) = attack.file(clip, tmp_path / "out.mp4", metrics=lambda c: scale * metric(c)).gains

    assert gain.clean < 60 * scale < 95 * scale < gain.attacked


def test_the_white_box_keeps_its_best_iterate(clip, tmp_path):
    assert (
        Attack("white-box", iters=3).file(clip, tmp_path / "o.mp4", metrics="ssim").max_change == 0
    )


@pytest.mark.parametrize(
    "metric", [toys.in_numpy, toys.constant, lambda clip: 0 * clip.sum(), "cmd:true"]
)
def test_a_white_box_without_a_gradient_fails(clip, tmp_path, metric):
    with pytest.raises(NoGradientError, match="no gradient"):
        Attack("white-box", metric=metric).file(clip, tmp_path / "out.mp4")
    assert not (tmp_path / "out.mp4").exists()


def test_any_timm_model_is_a_surrogate(clip, tmp_path):
    name, video = "timm:mobilenetv3_large_100.ra_in1k", write_video(tmp_path / "long.mp4", 32)
    run("fit", video, "-o", tmp_path / "d.safetensors", "--model", name)
    directed = Surrogate(
        name, "quality", ["layer1", "layer2"], directions=str(tmp_path / "d.safetensors")
    )
    attack = toy_attack(surrogates=[Surrogate(name, tap="layer2"), directed], start="zero")

    summary = attack.file(clip, tmp_path / "out.mp4")

    objective = attack.settings.preset.method.objectives(new_run(64, 48))[1]
    before, after = (
        objective.gradient(torch.from_numpy(rgb(path)).permute(0, 3, 1, 2) / 255, None)[0]
        for path in (clip, tmp_path / "out.mp4")
    )
    assert after < before
    assert summary.cosines[f"{name} layer2"] < 0.95
    assert name in summary.checkpoints


def test_a_model_is_what_it_is_however_it_is_spelled(clip, tmp_path, monkeypatch):
    (tmp_path / "spelled.py").write_text("def v1(c): return c.mean()\ndef v2(c): return c.std()\n")
    monkeypatch.chdir(tmp_path)
    first, second = (lambda c: c.mean()), (lambda c: c.std())

    def sharing(clip):
        return clip.mean()

    sharing.shares = ["spelled:v1"]
    metrics = ["spelled.py:v1", "lower:spelled:v1", "spelled:v2", sharing, first, second]
    attack = toy_attack(surrogates=[Surrogate("spelled:v1", "score"), Surrogate(first, "score")])

    gains = attack.file(clip, "out.mp4", metrics=metrics).gains

    assert [gain.threat_model[0] for gain in gains] == list("wwtswt")
    assert [gain.metric for gain in gains[-2:]] == ["<lambda>", "<lambda>#2"]


def test_a_program_can_declare_what_it_shares(clip, tmp_path):
    metric = "shares=resnet18.tv_in1k:cmd:sh -c 'echo 1'"

    assert (
        Attack("instant").file(clip, tmp_path / "o.mp4", metrics=metric).gains[0].threat_model
        == "shared backbone"
    )


def test_a_modules_method_runs_in_evaluation_mode_and_keeps_its_precision(clip):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop = nn.Dropout()

        def predict(self, frames):
            return self.drop(frames).double().mean() + 1e6

    net = Net()

    assert score(clip, net.predict)[0].score == pytest.approx(
        1e6 + rgb(clip).mean() / 255, abs=1e-6
    )
    assert net.training


def test_a_recurrent_metric_has_a_gradient(clip, tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(3, 4)

        def forward(self, frames):
            assert self.gru.training == torch.is_grad_enabled()  # As cuDNN needs.
            return self.gru(frames.mean((2, 3)))[0].sum()

    assert (
        Attack("white-box", iters=3).file(clip, tmp_path / "o.mp4", metrics=Net()).gains[0].gain > 0
    )


def test_running_out_of_memory_is_said_plainly(clip):
    with pytest.raises(VqattackError, match=r"^out of memory"):
        score(clip, lambda frames: torch.empty(1 << 60, dtype=torch.uint8))


def test_a_callers_cudnn_precision_is_kept(clip):
    cudnn = torch.backends.cudnn
    cudnn.conv.fp32_precision = "ieee"
    try:
        assert score(clip, toys.steady)[0].score > 0
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
    finally:
        cudnn.conv.fp32_precision = "tf32"


@pytest.mark.parametrize("from_file", [True, False])
def test_steering_learns_from_the_picture_after_a_black_opening(tmp_path, from_file):
    def flatness(clip):  # Nothing moves it on black, and `inflate` alone harms it.
        return -(clip.diff(dim=3).abs() * (clip[..., 1:] > 0.2)).mean()

    frames = np.concatenate([np.zeros_like(FRAMES), FRAMES])
    attack = Attack("inflate", steer=flatness, queries=30, iters=2, warm_up=2)

    attacked = attack.frames(frames) if from_file else np.stack(list(attack.stream(frames)))

    before, after = (
        flatness(torch.from_numpy(x[4:]).permute(0, 3, 1, 2) / 255) for x in (frames, attacked)
    )
    assert after > 0.9 * before
