"""Exact changes to samples, where FFmpeg's converter would dither or darken."""

from functools import cache

import numpy as np
import numpy.typing as npt

from vqattack.planes import Layout, Orientation, Planes

Plane = npt.NDArray[np.unsignedinteger]


def upright(plane: Plane, orientation: Orientation) -> Plane:
    return _flipped(plane.T if orientation.transpose else plane, orientation)


def stored(plane: Plane, orientation: Orientation) -> Plane:
    """Undo `upright`."""
    plane = _flipped(plane, orientation)
    return plane.T if orientation.transpose else plane


def _flipped(plane: Plane, orientation: Orientation) -> Plane:
    return plane[:: -1 if orientation.flip_rows else 1, :: -1 if orientation.flip_columns else 1]


def recoded(planes: Planes, own: Layout, form: Layout) -> Planes:
    """Bring planes to another depth, range and matrix. Their colour model and grid stay."""
    if form.colour != "yuv" or (own.luma_weights, own.full_range) == (
        form.luma_weights,
        form.full_range,
    ):
        stretched = (form.full_range, *[form.colour == "rgb"] * 2)
        return tuple(
            at_depth(plane, own.depth, form.depth, stretch=stretch)
            for plane, stretch in zip(planes, stretched, strict=False)
        )
    y, cb, cr = (
        (plane - zero) / span for plane, (zero, span) in zip(planes, _scales(own), strict=True)
    )
    mix = (_from_rgb(form) @ np.linalg.inv(_from_rgb(own))).astype(np.float32)
    # Grey stays grey under every matrix, so only chroma changes anything.
    shift, cb, cr = (row[1] * cb + row[2] * cr for row in mix)
    rows, columns = form.subsampling
    y += shift.repeat(rows, 0).repeat(columns, 1)[: y.shape[0], : y.shape[1]]
    return tuple(
        _whole(plane * span + zero, form.depth)
        for plane, (zero, span) in zip((y, cb, cr), _scales(form), strict=True)
    )


def _scales(layout: Layout) -> npt.NDArray[np.float32]:
    """Return the zero and the span of Y, Cb and Cr."""
    unit = 1 << (layout.depth - 8)
    if layout.full_range:
        return np.array([(0, layout.peak), *[(128 * unit, layout.peak)] * 2], np.float32)
    return unit * np.array([(16, 219), (128, 224), (128, 224)], np.float32)


def _from_rgb(layout: Layout) -> npt.NDArray[np.float64]:
    red, blue = layout.luma_weights
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])


def _whole(levels: npt.NDArray[np.number], depth: int) -> Plane:
    return np.rint(levels).clip(0, (1 << depth) - 1).astype(np.uint8 if depth == 8 else np.uint16)


def at_depth(plane: Plane, depth: int, wanted: int, *, stretch: bool) -> Plane:
    """Change the depth as FFmpeg does, but without dither. `stretch` takes peak to peak."""
    if depth == wanted:
        return plane
    return _depth_table(depth, wanted, stretch)[plane]


@cache
def _depth_table(depth: int, wanted: int, stretch: bool) -> Plane:
    levels = np.arange(1 << 16)
    if wanted > depth:
        return _whole(
            levels << (wanted - depth) | stretch * (levels >> (2 * depth - wanted)), wanted
        )
    step = ((1 << depth) - 1) / ((1 << wanted) - 1) if stretch else 1 << (depth - wanted)
    return _whole(levels / step, wanted)
