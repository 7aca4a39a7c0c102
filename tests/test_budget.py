"""The promise: FFmpeg finds no sample moved by more than ε and rounding, and no time moved."""

import random

import numpy as np
import pytest
import torch

from tests.conftest import toy_attack
from tests.media import largest_change, milliseconds, rgb, scene, write_video
from vqattack import Attack
from vqattack.attacks.budget import Budget
from vqattack.attacks.method import Delta
from vqattack.attacks.windows import download, upload
from vqattack.video import pixels
from vqattack.video.read.source import Source

CPU = torch.device("cpu")
FORMATS = [
    *("yuv420p", "yuv420p", "yuv422p", "yuv444p", "yuv440p", "yuv411p", "yuv410p", "yuva420p"),
    *("yuv420p10le", "yuv422p10le", "yuv444p12le", "yuv420p16le"),
    *("gray", "gray10le", "gray16le", "ya8", "bgr0", "bgra", "gbrp10le", "rgb48le"),
]


def random_video(path, seed):
    choose = random.Random(seed)
    width, height, count = choose.randint(9, 70), choose.randint(9, 50), choose.randint(1, 9)
    if choose.random() < 0.5:
        width, height = 2 * width, 2 * height
    frames = list(scene(count, width, height, seed))
    frames[choose.randrange(count)][:] = choose.choice([0, 255, (255, 0, 0), (0, 0, 255)])
    pix_fmt = FORMATS[seed % len(FORMATS)]
    tags = {"color_range": choose.choice([0, 1, 2]), "colorspace": choose.choice([1, 2, 6, 9])}
    times = np.cumsum([choose.randint(5, 200) for _ in frames]).tolist()
    tags = tags if pix_fmt.startswith("yuv") else {}
    return write_video(path, frames, codec="ffv1", pix_fmt=pix_fmt, times=times, tags=tags), choose


@pytest.mark.parametrize("seed", range(60))
def test_any_video_keeps_its_frames_and_the_budget(tmp_path, seed):
    source, choose = random_video(tmp_path / "in.mkv", seed)
    levels, output = choose.choice([1, 2, 5, 10, 50]), tmp_path / "out.mkv"
    attack = toy_attack(eps=f"{levels}/255", window=choose.randint(1, 5), rate=1.0)

    summary = attack.file(source, output)

    assert milliseconds(output) == milliseconds(source)
    assert summary.max_change == largest_change(source, output) <= levels + 2
    assert summary.lossless
    assert summary.within_budget


@pytest.mark.parametrize("seed", range(40))
def test_the_budget_alone_tames_any_change(tmp_path, seed):
    """Without the writer's last check, which would hide a fault here."""
    with Source(random_video(tmp_path / "in.mkv", seed)[0]) as video:
        frame, budget = video.first, Budget(video.layout, 10 / 255, CPU)
        wild = torch.Generator().manual_seed(seed)
        shapes = [share.shape for share in budget.shares(1, colour=True)]
        delta = Delta(*(torch.randn(shape, generator=wild) for shape in shapes))
        changed = budget.apply(upload([frame.picture.planes], CPU), delta)
        planar = pixels.to_planar(frame.decoded)
        pixels.fill(planar, download(changed, video.layout)()[0])
        most = 12 if video.layout.depth == 8 else 13  # FFmpeg rounds deep planes to 8 bits first.

        assert 5 <= np.abs(pixels.to_rgb(planar).astype(int) - frame.picture.rgb).max() <= most


@pytest.mark.parametrize("matrix", [1, 2, 4, 6, 7, 9])
@pytest.mark.parametrize("levels", [1, 2])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p10le"])
def test_surrogates_see_the_colours_that_ffmpeg_shows(tmp_path, matrix, levels, pix_fmt):
    tags = {"colorspace": matrix, "color_range": levels}
    path = write_video(tmp_path / "in.mkv", 1, codec="ffv1", pix_fmt=pix_fmt, tags=tags)
    with Source(path) as video:
        seen = Budget(video.layout, 0, CPU).to_rgb(upload([video.first.picture.planes], CPU))

    assert np.abs(255 * seen.clamp(0, 1).permute(0, 2, 3, 1).numpy() - rgb(path)).max() <= 3.5


def test_no_budget_gives_identical_frames(clip, tmp_path):
    summary = toy_attack(eps=0).file(clip, tmp_path / "out.mp4")

    assert largest_change(clip, tmp_path / "out.mp4") == summary.max_change == 0
    assert summary.psnr == float("inf")


def test_one_level_of_budget_does_something(clip, tmp_path):
    assert Attack("noise", eps="1/255").file(clip, tmp_path / "out.mp4").max_change in (1, 2, 3)


def test_the_writer_shrinks_a_change_that_ffmpeg_finds_too_large(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "apply", lambda self, planes, delta: [255 - p for p in planes])

    Attack("noise").file(clip, tmp_path / "out.mp4")

    assert 0 < largest_change(clip, tmp_path / "out.mp4") <= 12
