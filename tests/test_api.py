"""The library, as a training loop or a notebook calls it."""

import random
from itertools import count, islice

import numpy as np
import pytest
import torch

import vqattack
from tests import toys
from tests.conftest import toy_attack
from tests.media import scene
from vqattack import Attack, UsageError

FRAMES = np.stack(list(scene(3, 32, 24)))
TENSOR = torch.from_numpy(FRAMES).permute(0, 3, 1, 2)


def test_everything_exported_exists():
    assert all(getattr(vqattack, name) for name in vqattack.__all__)


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES,
        FRAMES / 255,
        FRAMES[..., ::-1],
        TENSOR,
        TENSOR / 255.3,
        (TENSOR / 255).double(),
        torch.from_numpy(FRAMES),
    ],
)
def test_frames_come_back_as_they_went_in_and_within_budget(frames):
    before = np.array(frames.tolist())

    attacked = toy_attack(eps="4/255", rate=1.0).frames(frames)

    assert (type(attacked), attacked.shape, attacked.dtype) == (
        type(frames),
        frames.shape,
        frames.dtype,
    )
    change = np.abs(np.array(attacked.tolist()) - before).max() * (255 if before.max() <= 1 else 1)
    assert change == pytest.approx(4, abs=1e-4)
    assert np.array_equal(frames.tolist(), before)


def test_an_endless_stream_from_a_reused_buffer():
    def camera():
        buffer = FRAMES[0].copy()
        for taken[0] in count(1):
            buffer[...] = FRAMES[(taken[0] - 1) % 3]
            yield buffer

    taken = [0]

    attacked = list(islice(toy_attack(window=3).stream(camera()), 4))

    assert taken[0] == 6
    assert np.array_equal(attacked[:3], toy_attack().frames(FRAMES))


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (TENSOR.float(), r"\[0, 1\]"),
        (TENSOR[0], "a clip must be"),
        (TENSOR.long(), "uint8"),
        (TENSOR[:, :2], r"\(3, H, W\)"),
        (TENSOR * torch.nan, r"\[0, 1\]"),
    ],
)
def test_frames_of_the_wrong_kind(frames, cause):
    with pytest.raises(UsageError, match=cause):
        Attack("noise").frames(frames)


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_makes_no_difference(mode):
    with mode():
        inside = Attack("fast").frames(TENSOR)

    assert torch.equal(inside, Attack("fast").frames(TENSOR))


def test_the_callers_model_and_state_are_left_alone(clip, tmp_path, capfd):
    def state():
        flags = torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.cudnn.allow_tf32
        return (
            flags,
            torch.get_rng_state().tolist(),
            random.getstate(),
            [m.training for m in model.modules()],
        )

    model = torch.nn.Sequential(toys.Features(), torch.nn.BatchNorm2d(8), torch.nn.Dropout())
    model[0].eval()
    before, seen = state(), []

    Attack(surrogates=[model, "clip", "resnet18.tv_in1k"], iters=1).file(
        clip, tmp_path / "out.mp4", metrics=[toys.random_crop, "pyiqa:psnr"], progress=seen.append
    )

    assert state() == before
    assert not model[1].running_mean.any()
    assert all(p.grad is None and p.requires_grad for p in model.parameters())
    assert capfd.readouterr() == ("", "")
    assert seen == sorted(seen)
    assert seen[-1] == (6, 6)
