"""A video that can be read again, for work that needs frames from across it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from vqattack.planes import Layout, Planes
from vqattack.system.files import PIPE
from vqattack.video import pixels
from vqattack.video.options import Reading
from vqattack.video.read.source import Source

_FLAT_LEVELS, _FLAT_SHARE = 3, 0.25


def contrast(planes: Planes, layout: Layout) -> float:
    """Return the spread of a frame's brightness, in levels."""
    step = max(min(planes[0].shape) // 64, 1) | 1  # Odd, or it could miss a pattern of pairs.
    brightness = planes[1] if layout.colour == "rgb" else planes[0]
    return float(brightness[::step, ::step].std()) * 255 / layout.peak


def is_flat(planes: Planes, layout: Layout) -> bool:
    return contrast(planes, layout) < _FLAT_LEVELS


class Footage:
    def __init__(self, frames: Callable[[], Iterable[Planes]], layout: Layout) -> None:
        """`frames` starts from the first frame each time that it is called."""
        self._frames, self._layout = frames, layout

    @classmethod
    def of(cls, source: Source) -> "Footage | None":
        """Return a second way into an open video; a pipe has none."""
        path, reading = source.path, source.reading
        if source.is_pipe or path == PIPE:
            return None
        return cls(lambda: _planes_of(path, reading), source.layout)

    @cached_property
    def _contrasts(self) -> np.ndarray:
        return np.array([contrast(planes, self._layout) for planes in self._frames()])

    def __len__(self) -> int:
        return len(self._contrasts)

    def read(self, numbers: Sequence[int]) -> Iterator[Planes]:
        """Yield the frames with these numbers, which must be in order."""
        wanted, frames = set(numbers), islice(self._frames(), numbers[-1] + 1)
        return (planes for number, planes in enumerate(frames) if number in wanted)

    def typical(self, count: int, runs: int | None = None) -> list[int]:
        """Return up to `count` frames that stand for the video, in runs from across it.

        Flat frames, as in a black opening or a fade, are passed over.
        """
        contrasts = self._contrasts
        usable = np.arange(len(contrasts))
        if (pictures := contrasts[contrasts >= _FLAT_LEVELS]).size:
            usable = usable[contrasts >= max(_FLAT_SHARE * np.median(pictures), _FLAT_LEVELS)]
        runs, chosen = runs or round(math.sqrt(count)), []
        lengths = map(len, np.array_split(range(min(count, len(usable))), runs))
        for stretch, length in zip(np.array_split(usable, runs), lengths, strict=True):
            chosen += stretch[(len(stretch) - length) // 2 :][:length].tolist()
        return chosen


def _planes_of(path: Path, reading: Reading) -> Iterator[Planes]:
    with Source(path, reading) as source:
        for frame in source.frames(4, lazy=True):  # Most are only glanced at, so not copied.
            yield pixels.views(pixels.to_planar(frame.decoded))
