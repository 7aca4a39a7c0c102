"""Bringing the frames of two videos into one form, so that only their content differs."""

from dataclasses import replace
from functools import cache

import av
import numpy as np
from av.video.format import names as format_names
from av.video.reformatter import Interpolation, VideoReformatter

from vqattack.planes import Layout, Picture, Planes
from vqattack.video import pixels
from vqattack.video.clips import ClipFormat
from vqattack.video.read.samples import recoded, stored, upright
from vqattack.video.traits import Traits, through_filter

_COLOURS = ("grey", "yuv", "rgb")
"""Each can show all that those before it can."""
_BICUBIC = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)


def in_one_form(one: Traits, other: Traits) -> bool:
    """Tell whether equal samples in two videos give equal pictures."""

    def form(traits: Traits) -> tuple[Layout, str | None]:
        layout = traits.layout
        layout = replace(
            layout,
            planar=layout.planar or (layout.colour != "yuv" and layout.depth == 8),
            interlaced=layout.interlaced and layout.subsampling[0] > 1,
        )
        return layout, traits.needed_siting if layout.chroma_reach else None

    return form(one) == form(other)


@cache
def _pixel_format(colour: str, subsampling: tuple[int, int], depth: int) -> str | None:
    wanted = (colour, subsampling, False, depth)
    names = sorted(name for name in format_names if name.startswith(("yuv", "gbrp", "gray")))
    name = next((n for n in names if pixels.components(av.VideoFormat(n)) == wanted), None)
    return name and pixels.planar(name)


def _format_of(layout: Layout) -> str:
    name = _pixel_format(layout.colour, layout.subsampling, layout.depth)
    assert name is not None
    return name


def common_form(video: Traits, reference: Traits) -> Traits:
    """Return the reference's form, widened only where it would hide colour that the video has."""
    mine, theirs = video.layout, reference.layout
    richer = max(reference, video, key=lambda traits: _COLOURS.index(traits.layout.colour))
    colour, turned = (
        richer.layout.colour,
        mine.orientation.transpose != theirs.orientation.transpose,
    )
    grids = [(mine, mine.subsampling[:: -1 if turned else 1]), (theirs, theirs.subsampling)]
    coloured = [grid for layout, grid in grids if layout.colour != "grey"] or [(1, 1)]
    rows, columns = map(min, zip(*coloured, strict=True))
    exists = all(_pixel_format(colour, (rows, columns), each.depth) for each in (mine, theirs))
    if not exists or (turned and rows != columns):
        rows = columns = 1
    if (colour, (rows, columns)) == (theirs.colour, theirs.subsampling):
        return reference
    layout = replace(
        theirs,
        colour=colour,
        subsampling=(rows, columns),
        luma_weights=richer.layout.luma_weights,
        full_range=richer.layout.full_range,
        interlaced=False,
        planar=True,
    )
    return replace(
        reference,
        layout=layout,
        pixel_format=_format_of(layout),
        colorspace=richer.colorspace,
        color_range=richer.color_range,
        siting=None,
        field_order=None,
    )


class Conformer:
    """Brings the samples of one video, read as `traits` says, into `form`."""

    def __init__(self, traits: Traits, form: Traits) -> None:
        self._traits, self._form = traits, form
        self._scaler = VideoReformatter()

    def tagged(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._traits.layout.colour == "yuv":
            frame.colorspace, frame.color_range = self._traits.colorspace, self._traits.color_range
        return frame

    def planes(self, decoded: av.VideoFrame) -> Planes:
        own, form = self._traits.layout, self._form.layout
        frame = self.tagged(decoded)
        regrid = own.colour == form.colour == "yuv" and own.subsampling != form.subsampling
        if regrid or own.shown_size != form.shown_size:
            frame = self._resampled(frame, form.subsampling if regrid else own.subsampling)
        if own.colour != form.colour == "rgb":  # As metrics see it, and as image files get it.
            frame = pixels.convert(frame, "rgb24" if 8 in (own.depth, form.depth) else "rgb48le")
        frame = pixels.to_planar(frame)
        own = replace(own, depth=pixels.components(frame.format).depth)
        planes = pixels.views(frame)
        planes = tuple(stored(upright(p, own.orientation), form.orientation) for p in planes)
        if own.colour == "grey" and form.colour == "yuv":
            rows, columns = form.subsampling
            neutral = np.full_like(planes[0][::rows, ::columns], 1 << (own.depth - 1))
            planes = (*planes, neutral, neutral)
        return recoded(planes, own, form)

    def _resampled(self, frame: av.VideoFrame, subsampling: tuple[int, int]) -> av.VideoFrame:
        own, size = self._traits.layout, self._form.layout.shown_size
        width, height = size[::-1] if own.orientation.transpose else size
        name = _format_of(replace(own, subsampling=subsampling))
        return self._scaler.reformat(
            pixels.to_planar(frame), width, height, name, interpolation=_BICUBIC, threads=1
        )


class Matcher:
    """Makes pictures in one form of the frames of a video and of its reference."""

    def __init__(self, video: Traits, reference: Traits) -> None:
        self.form = common_form(video, reference)
        self._video, self._reference = (Conformer(t, self.form) for t in (video, reference))
        self._keeps_reference = self.form is reference

    def pictures(self, video: av.VideoFrame, reference: av.VideoFrame) -> tuple[Picture, Picture]:
        planes = self._video.planes(video)
        if self._keeps_reference:
            wanted = self._reference.tagged(reference)
            found = _in_place_of(wanted, planes)
        else:
            clip = ClipFormat(self.form)
            found, wanted = clip.frame(planes), clip.frame(self._reference.planes(reference))
        return pixels.to_picture(found), pixels.to_picture(wanted)


def _in_place_of(model: av.VideoFrame, planes: Planes) -> av.VideoFrame:
    """Return a copy of a frame with other samples: its siting, fields and packing sway its RGB."""
    frame = pixels.to_planar(through_filter(model, "null"))
    pixels.fill(frame, planes)
    kind = pixels.components(model.format)
    packing_matters = kind.colour == "yuv" or (kind.depth > 8 and not model.format.is_bayer)
    return pixels.convert(frame, model.format.name) if packing_matters else frame
