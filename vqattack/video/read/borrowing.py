"""Giving a video the tags that it lacks and its partner has."""

from dataclasses import replace

import numpy as np
import numpy.typing as npt

from vqattack.planes import Layout
from vqattack.video import pixels
from vqattack.video.read.samples import upright
from vqattack.video.read.source import Source
from vqattack.video.traits import UNTAGGED, Traits

_NO_RANGE, _LIMITED, _FULL = range(3)
_THUMBNAIL_SIDE = 16


def with_borrowed_tags(source: Source, partner: Source) -> Traits:
    """Return how a video is to be read beside its partner.

    A copy may lack the range or rotation because the tag was lost, or because its samples were
    converted. Nothing in the file says which, so the first frames decide.
    """
    theirs = partner.traits
    mine = _with_colours(source.traits, theirs)
    readings = [
        reading for ranged in _ranges(mine, theirs) for reading in _rotations(ranged, theirs)
    ]
    if len(readings) == 1:
        return readings[0]
    wanted = _thumbnail(partner, theirs.layout)
    return min(readings, key=lambda r: np.abs(_thumbnail(source, r.layout) - wanted).mean())


def _with_colours(mine: Traits, theirs: Traits) -> Traits:
    if mine.color_primaries == UNTAGGED:
        mine = replace(mine, color_primaries=theirs.color_primaries)
    if mine.color_trc == UNTAGGED:
        mine = replace(mine, color_trc=theirs.color_trc)
    lacks, also_lacks = (traits.colorspace in (0, UNTAGGED) for traits in (mine, theirs))
    if lacks and not also_lacks and mine.layout.colour == theirs.layout.colour == "yuv":
        layout = replace(mine.layout, luma_weights=theirs.layout.luma_weights)
        mine = replace(mine, layout=layout, colorspace=theirs.colorspace)
    return mine


def _ranges(mine: Traits, theirs: Traits) -> list[Traits]:
    full = theirs.layout.full_range
    # Grey is read as full whatever its tag, but may be a partner's luma as it stood.
    open_to_it = mine.color_range == _NO_RANGE or mine.layout.colour == "grey"
    if theirs.layout.colour != "yuv" or mine.layout.colour == "rgb" or not open_to_it:
        return [mine]
    if mine.layout.full_range == full:
        return [mine]
    layout = replace(mine.layout, full_range=full)
    return [replace(mine, layout=layout, color_range=_FULL if full else _LIMITED), mine]


def _rotations(mine: Traits, theirs: Traits) -> list[Traits]:
    if mine.display_matrix or mine.layout.orientation == theirs.layout.orientation:
        return [mine]
    layout = replace(mine.layout, orientation=theirs.layout.orientation)
    both = [mine, replace(mine, layout=layout, display_matrix=theirs.display_matrix)]
    return [each for each in both if same_shape(each, theirs)] or [mine]


def same_shape(one: Traits, other: Traits) -> bool:
    """Tell whether two videos are shown in one shape, but for rounding their sides."""
    slack = 0.02 + 2 / min(*one.layout.shown_size, *other.layout.shown_size)
    # Square pixels may only mean that the tag was lost.
    untagged = 1 in (one.aspect, other.aspect)
    return any(
        abs(_shape(one, tagged) / _shape(other, tagged) - 1) <= slack
        for tagged in (True, not untagged)
    )


def _shape(traits: Traits, tagged: bool) -> float:
    shape = traits.layout.width / traits.layout.height * float(traits.aspect if tagged else 1)
    return 1 / shape if traits.layout.orientation.transpose else shape


def _thumbnail(source: Source, layout: Layout) -> npt.NDArray[np.floating]:
    """Return a small, upright copy of the first frame's luma, in 8-bit levels of full range."""
    frame = pixels.to_planar(source.first.decoded)
    small = frame.reformat(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE, interpolation="AREA", threads=1)
    plane = pixels.views(small)[1 if layout.colour == "rgb" else 0]
    luma = upright(plane, layout.orientation) / (1 << (layout.depth - 8))
    return luma if layout.full_range else (luma - 16) * 255 / 219
