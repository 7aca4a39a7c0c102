"""The budget's last check, by FFmpeg's own converter, whose rounding no formula matches exactly."""

from itertools import count

import av
import numpy as np

from vqattack.layout import Planes, Rgb
from vqattack.video import pixels

_LOCAL_ROUNDS, _SHRINK = 3, 0.9


def _distance(a: Rgb, b: Rgb) -> Rgb:
    return np.maximum(a, b) - np.minimum(a, b)


def _shrunk(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return (old + np.trunc((new.astype(np.int32) - old) * _SHRINK)).astype(old.dtype)


def fill_within(frame: av.VideoFrame, old: Planes, new: Planes, limit: int, read_as: str) -> None:
    """Give a planar frame new planes, drawn back until no RGB sample moves by more than `limit`."""

    def seen() -> Rgb:
        return pixels.to_rgb(pixels.convert(frame, read_as))

    before = seen()
    for attempt in count():
        pixels.fill(frame, new)
        distance = _distance(before, seen())
        if distance.max() <= limit:
            return
        drawn_back = tuple(map(_shrunk, old, new))
        if attempt < _LOCAL_ROUNDS:  # Mostly it is a few pixels, and their luma can take it.
            drawn_back = (np.where(distance.max(2) > limit, drawn_back[0], new[0]), *new[1:])
        new = drawn_back
