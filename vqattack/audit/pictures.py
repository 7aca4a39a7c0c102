"""Frames for the report: clean, attacked and their difference, pixel for pixel."""

import io
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from vqattack.audit.grid import LOSSLESS
from vqattack.audit.judging import Judge
from vqattack.audit.rows import Row
from vqattack.audit.store import Store
from vqattack.audit.tasks import Clip
from vqattack.planes import Rgb
from vqattack.video.change import amplified
from vqattack.video.read.samples import upright
from vqattack.video.read.source import Source

_MOST, _LARGEST = 6, (540, 960)


class Frames(NamedTuple):
    row: Row
    images: dict[str, bytes]
    """PNG files, by what they show."""


def pictures(store: Store, judge: Judge, clips: Sequence[Clip]) -> list[Frames]:
    """Return each target's strongest attack on the first clips whose videos are still at hand."""
    cells = list(filter(None, map(judge.strongest_cell, store.grid.targets)))
    found = (
        Frames(row, _images(store.clean_file(clip, cell.target), attacked, row.frames // 2))
        for clip in clips
        for cell in cells
        for row in judge.rows_by_cell[cell]
        if (row.clip, row.codec, row.iters) == (clip.video.name, LOSSLESS, cell.iters[0])
        and store.clean_file(clip, cell.target).exists()
        and (attacked := store.attacked_file(clip, cell)).exists()
    )
    return list(islice(found, min(_MOST, 3 * len(cells))))


def _images(clean: Path, attacked: Path, number: int) -> dict[str, bytes]:
    before, after = _centre(clean, number), _centre(attacked, number)
    difference, factor = amplified(before, after)
    shown = {"attacked": after, "clean": before, f"difference ×{factor}": difference}
    return {name: _png(rgb) for name, rgb in shown.items()}


def _centre(path: Path, number: int) -> Rgb:
    with Source(path) as video:
        stored = next(islice(video.frames(), number, None)).picture.rgb
        rgb = np.dstack([upright(stored[..., n], video.layout.orientation) for n in range(3)])
    top, left = (max(side - most, 0) // 2 for side, most in zip(rgb.shape, _LARGEST, strict=False))
    return rgb[top : top + _LARGEST[0], left : left + _LARGEST[1]]


def _png(rgb: Rgb) -> bytes:
    Image.fromarray(rgb).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
