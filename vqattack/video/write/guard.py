"""The budget's last check, by FFmpeg's own converter, whose rounding no formula matches exactly."""

from itertools import count
from typing import NamedTuple

import av
import numpy as np

from vqattack.planes import Picture, Planes
from vqattack.video import pixels
from vqattack.video.change import Difference, distance

_LOCAL_ROUNDS, _SHRINK = 3, 0.9


class Guarded(NamedTuple):
    """A changed frame, as it reads with the tags and packing of the clean one."""

    frame: av.VideoFrame
    picture: Picture
    difference: Difference


def fill_within(decoded: av.VideoFrame, clean: Picture, new: Planes, limit: int) -> Guarded:
    """Give a frame new planes, drawn back until no RGB sample moves by more than `limit`."""
    packing, planar = pixels.packing(decoded.format.name), pixels.to_planar(decoded)
    pixels.fill(planar, new)
    planes = pixels.views(planar)
    for attempt in count():
        frame = pixels.convert(planar, packing)
        rgb = pixels.to_rgb(frame)
        difference = Difference.between(clean.rgb, rgb)
        if difference.largest <= limit or all(map(np.array_equal, clean.planes, planes)):
            break
        if attempt < _LOCAL_ROUNDS:  # Mostly it is a few pixels, and their luma can take it.
            over = np.flatnonzero(distance(clean.rgb, rgb) > limit) // 3
            at = np.unravel_index(over, planes[0].shape)
            planes[0][at] = _shrunk(clean.planes[0][at], planes[0][at])
        else:
            for old, plane in zip(clean.planes, planes, strict=True):
                plane[...] = _shrunk(old, plane)
    return Guarded(frame, Picture(planes, rgb), difference)


def _shrunk(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return old + np.trunc((new.astype(np.float32) - old) * _SHRINK)
