"""The budget's last check, by FFmpeg's own converter, whose rounding no formula matches exactly."""

from itertools import count

import av
import numpy as np

from vqattack.planes import Picture, Planes, Rgb
from vqattack.video import pixels

_LOCAL_ROUNDS, _SHRINK = 3, 0.9


def _distance(a: Rgb, b: Rgb) -> Rgb:
    larger = np.maximum(a, b)
    larger -= np.minimum(a, b)
    return larger


def _shrunk(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return (old + np.trunc((new.astype(np.int32) - old) * _SHRINK)).astype(old.dtype)


def fill_within(
    frame: av.VideoFrame, clean: Picture, new: Planes, limit: int, read_as: str | None
) -> None:
    """Give a planar frame new planes, drawn back until no RGB sample moves by more than `limit`."""

    def seen() -> Rgb:
        return pixels.to_rgb(pixels.convert(frame, read_as) if read_as else frame)

    before = clean.rgb
    # Packed otherwise than the input, even an unchanged frame can convert to RGB out of reach.
    if read_as and _distance(before, unchanged := seen()).max() > limit:
        before = unchanged
    for attempt in count():
        pixels.fill(frame, new)
        distance = _distance(before, seen())
        if distance.max() <= limit:
            return
        drawn_back = tuple(map(_shrunk, clean.planes, new))
        if attempt < _LOCAL_ROUNDS:  # Mostly it is a few pixels, and their luma can take it.
            drawn_back = (np.where(distance.max(2) > limit, drawn_back[0], new[0]), *new[1:])
        new = drawn_back
