"""Any pixel format as plain planes, by way of the planar format with the same components."""

import threading
from functools import cache
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.format import names as format_names
from av.video.reformatter import ColorRange, VideoReformatter

from vqattack.errors import InputError
from vqattack.planes import Layout, Orientation, Picture, Planes, Rgb

_BT601 = (0.299, 0.114)
# By FFmpeg's number for the matrix; 0 is RGB, and 2, untagged, is read as BT.601 at any size.
_LUMA_WEIGHTS = {
    **dict.fromkeys((0, 2, 5, 6), _BT601),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_local = threading.local()


class Components(NamedTuple):
    """What a pixel format holds, however it is packed."""

    colour: str
    subsampling: tuple[int, int]
    alpha: bool
    depth: int


def components(pixel_format: av.VideoFormat) -> Components:
    parts = pixel_format.components
    if pixel_format.has_palette:
        return Components("rgb", (1, 1), True, 8)
    colour = "rgb" if pixel_format.is_rgb else "yuv" if len(parts) > 2 else "grey"
    subsampling = (16 // pixel_format.chroma_height(16), 16 // pixel_format.chroma_width(16))
    depth = sum(p.bits for p in parts) if pixel_format.is_bayer else max(p.bits for p in parts)
    return Components(colour, subsampling, len(parts) in (2, 4), max(depth, 8))


@cache
def planar(name: str, *, keep_alpha: bool = True) -> str:
    """Return the plainest planar format that holds every sample of the format `name`."""
    wanted = components(av.VideoFormat(name))
    wanted = wanted._replace(alpha=wanted.alpha and keep_alpha)
    if wanted.colour == "grey" and wanted.alpha:  # Only packed forms exist.
        return "ya8" if wanted.depth == 8 else "ya16le"
    prefix = {"yuv": "yuv", "rgb": "gbr", "grey": "gray"}[wanted.colour]
    fitting = [
        (found.depth, len(candidate), candidate)
        for candidate in format_names
        if candidate.startswith(prefix) and _is_plain(candidate)
        for found in [components(av.VideoFormat(candidate))]
        if found[:3] == wanted[:3] and wanted.depth <= found.depth <= 16
    ]
    if not fitting or _is_float(name) or name.startswith("xyz"):
        raise InputError(f"its pixel format, {name}, is not integer YUV, RGB or grey")
    return min(fitting)[2]


@cache
def packing(name: str) -> str:
    """Return the format in which planes read as frames of the format `name` do.

    FFmpeg turns the same samples into different RGB when they are packed differently.
    """
    given = av.VideoFormat(name)
    coarse = given.has_palette or any(part.bits < 8 for part in given.components)
    return planar(name) if coarse or name.startswith("yuvj") else name


def _is_float(name: str) -> bool:
    return "f16" in name or "f32" in name


def _is_plain(name: str) -> bool:
    return not (name.endswith("be") or "j" in name or "msb" in name or _is_float(name))


def convert(frame: av.VideoFrame, name: str, **options: Any) -> av.VideoFrame:
    """Convert with FFmpeg's defaults, keeping the converter since it is slow to set up."""
    converters = vars(_local).setdefault("converters", {})
    key = (frame.format.name, frame.colorspace, frame.color_range, name)
    converter = converters.get(key) or converters.setdefault(key, VideoReformatter())
    return converter.reformat(frame, format=name, threads=1, **options)


def to_rgb(frame: av.VideoFrame) -> Rgb:
    """Return the frame as metrics read it. The budget is promised in these values."""
    return np.ascontiguousarray(convert(frame, "rgb24").to_ndarray(), np.uint8)


def is_full_range(frame: av.VideoFrame) -> bool:
    if components(frame.format).colour != "yuv":
        return True
    return frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")


def to_planar(frame: av.VideoFrame) -> av.VideoFrame:
    if frame.format.name.startswith("yuvj"):
        frame.color_range = ColorRange.JPEG
    name = planar(frame.format.name)
    if frame.format.is_rgb and min(part.bits for part in frame.format.components) < 8:
        frame = convert(frame, "rgb24")  # Going straight to planes widens the bits differently.
    return convert(frame, name)


def views(frame: av.VideoFrame) -> Planes:
    """Return the colour planes of a planar frame, sharing its memory."""
    kind = components(frame.format)
    dtype = np.dtype(np.uint8 if kind.depth == 8 else "<u2")
    parts = frame.format.components
    step = len(parts) // len(frame.planes)
    result: list[Any] = []
    for part in parts[: 1 if kind.colour == "grey" else 3]:
        plane: Any = frame.planes[part.plane]
        rows = np.frombuffer(plane, dtype).reshape(-1, abs(plane.line_size) // dtype.itemsize)
        result.append(rows[: plane.height, : plane.width * step : step])
    return tuple(result)


def to_picture(frame: av.VideoFrame) -> Picture:
    return Picture(tuple(view.copy() for view in views(to_planar(frame))), to_rgb(frame))


def fill(frame: av.VideoFrame, planes: Planes) -> None:
    """Overwrite a planar frame's colour, keeping its alpha and every tag."""
    frame.make_writable()
    for view, plane in zip(views(frame), planes, strict=True):
        view[...] = plane


def check_matrix(frame: av.VideoFrame) -> None:
    if components(frame.format).colour == "yuv" and frame.colorspace not in _LUMA_WEIGHTS:
        raise InputError(f"FFmpeg cannot convert its colour matrix (no. {frame.colorspace}) to RGB")


def layout_of(frame: av.VideoFrame, orientation: Orientation) -> Layout:
    kind = components(av.VideoFormat(planar(frame.format.name)))
    return Layout(
        frame.width,
        frame.height,
        kind.colour,  # type: ignore[arg-type]
        kind.depth,
        kind.subsampling,
        _LUMA_WEIGHTS.get(frame.colorspace, _BT601),
        is_full_range(frame),
        bool(frame.interlaced_frame),
        len(frame.planes) >= 3,
        orientation,
    )


def like(frame: av.VideoFrame, model: av.VideoFrame) -> av.VideoFrame:
    """Convert a frame to the format and range of another."""
    return convert(frame, model.format.name, dst_color_range=model.color_range)
