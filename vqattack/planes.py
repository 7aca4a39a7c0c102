"""How a frame's planes become a picture: all that the attack needs to know about a video."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    from torch import Tensor

Planes = tuple[npt.NDArray[np.unsignedinteger], ...]
"""One frame's colour samples: Y, Cb and Cr; or R, G and B; or grey. Alpha is not among them."""

Rgb = npt.NDArray[np.uint8]
"""One frame as (height, width, 3)."""

ROUNDING_LEVELS = 2
"""How far past ε, in 8-bit levels, rounding in FFmpeg's conversion may take a sample."""


class Picture(NamedTuple):
    """A frame's own samples, and the RGB that FFmpeg's default conversion makes of them."""

    planes: Planes
    rgb: Rgb


@dataclass(frozen=True)
class Orientation:
    """How a player turns the stored picture: swap the axes, then flip."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def upright(self, frames: "Tensor") -> "Tensor":
        """Turn frames, whose last two axes are rows and columns, as a player would."""
        return self._flipped(frames.transpose(-1, -2) if self.transpose else frames)

    def stored(self, frames: "Tensor") -> "Tensor":
        """Undo `upright`."""
        frames = self._flipped(frames)
        return frames.transpose(-1, -2) if self.transpose else frames

    def _flipped(self, frames: "Tensor") -> "Tensor":
        axes = [axis for axis, flip in ((-2, self.flip_rows), (-1, self.flip_columns)) if flip]
        return frames.flip(axes) if axes else frames


@dataclass(frozen=True)
class Layout:
    """The size and meaning of a video's planes."""

    width: int
    height: int
    colour: Literal["yuv", "rgb", "grey"]
    depth: int = 8
    subsampling: tuple[int, int] = (1, 1)
    """Rows and columns of pixels that share a chroma sample."""
    luma_weights: tuple[float, float] = (0.299, 0.114)
    """The shares of red and blue in luma."""
    full_range: bool = True
    interlaced: bool = False
    planar: bool = True
    """Whether the source keeps each plane apart, unlike NV12 for one."""
    orientation: Orientation = Orientation()

    @property
    def peak(self) -> int:
        return (1 << self.depth) - 1

    @property
    def chroma_reach(self) -> int:
        """How many neighbouring chroma samples FFmpeg's conversion may blend into a pixel."""
        if self.subsampling == (1, 1):
            return 0
        even = self.width % 2 == 0 and self.height % 2 == 0
        repeats = even and self.planar and self.depth == 8 and self.subsampling in ((2, 2), (1, 2))
        # Each field takes every other chroma row.
        fields = self.interlaced and self.subsampling[0] > 1
        return (not repeats) + fields

    @property
    def shown_size(self) -> tuple[int, int]:
        """Width and height once upright."""
        size = (self.width, self.height)
        return size[::-1] if self.orientation.transpose else size
