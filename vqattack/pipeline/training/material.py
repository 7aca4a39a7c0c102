"""The footage that a filter learns from, and that which is held back to test it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.delivery import upright_levels
from vqattack.errors import InputError
from vqattack.planes import Planes
from vqattack.transforms.defences import random_crop
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Reading
from vqattack.video.read.footage import Footage
from vqattack.video.read.source import Source

LARGEST = (540, 960)
_MOST_RUNS, _MOST_RUNS_PER_VIDEO, _MOST_VIDEOS = 400, 40, 200
_HELD_FRAMES, _FEWEST_TO_HOLD_WHOLE, _MOST_HELD = 8, 4, 4
_SCALES, _MOST_TRIM = (1, 0.7, 0.5), 16


@dataclass
class Material:
    videos: list[list[Tensor]]
    """For each, runs of consecutive frames as (frames, 3, height, width) in 8 bits."""
    held: list[tuple[str, ClipFormat, list[Planes]]]

    def draw(self, side: int | None) -> Tensor:
        """Return a run at random, in [0, 1]: a varied crop of this size, or else nearly whole."""
        (video,) = random.choices(self.videos, [len(runs) ** 0.5 for runs in self.videos])
        run = random.choice(video)
        if side is None:  # Never twice in one place, or the texture learns the picture by heart.
            rgb = random_crop(run, [n - min(n // 8, _MOST_TRIM) for n in run.shape[2:]]) / 255
            return rgb.flip(3) if random.random() < 0.5 else rgb
        scale = random.choice([s for s in _SCALES if min(run.shape[2:]) * s >= side] or [1])
        rgb = random_crop(run, (round(side / scale),) * 2) / 255
        if scale < 1:
            rgb = F.interpolate(rgb, (side, side), mode="bicubic", antialias=True)
        rgb = rgb.flip(3) if random.random() < 0.5 else rgb
        return (rgb * random.uniform(0.8, 1.25) + random.uniform(-0.1, 0.05)).clamp_(0, 1)


def gather(paths: Sequence[Path], reading: Reading, length: int) -> Material:
    """Read runs of `length` frames. The last videos are held back, or of a few, their ends."""
    whole = len(paths) >= _FEWEST_TO_HOLD_WHOLE
    kept = len(paths) - min(max(len(paths) // 8, 1), _MOST_HELD) if whole else len(paths)
    taught = paths[: kept : -(-kept // _MOST_VIDEOS)]
    runs, material = min(_MOST_RUNS // len(taught), _MOST_RUNS_PER_VIDEO), Material([], [])
    for path in (*taught, *paths[kept:]):
        with Source(path, reading) as source:
            form, footage = ClipFormat(source.traits, source.rate), Footage.of(source)
        if footage is None:
            raise InputError(f"training reads its clips more than once, so {path} must be a file")
        end = len(footage) if whole else len(footage) - len(footage) // 5
        if path not in taught:
            material.held.append(
                (path.name, form, list(footage.read(footage.typical(_HELD_FRAMES))))
            )
            continue
        numbers = [n for n in footage.typical(runs * length, runs) if n < end] or [0]
        material.videos.append(list(_runs(form, footage.read(numbers), min(length, len(numbers)))))
        if ending := list(range(end, len(footage)))[-_HELD_FRAMES:]:
            material.held.append((f"the end of {path.name}", form, list(footage.read(ending))))
    if not material.held:
        raise InputError("training holds some footage back: give four files, or five frames in one")
    return material


def _runs(form: ClipFormat, frames: Iterator[Planes], length: int) -> Iterator[Tensor]:
    for run in zip(*[frames] * length, strict=False):
        yield random_crop(upright_levels(form, list(run), torch.device("cpu")), LARGEST).clone()
