"""Everything about a video stream, apart from its samples and times, that must survive."""

import gc
import re
import struct
from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
from av.sidedata.sidedata import SideDataContainer

from vqattack.planes import Layout, Orientation
from vqattack.video import log, pixels

UNTAGGED = 2
_FIELD_ORDERS = {"T": 2, "B": 3}


@dataclass(frozen=True)
class Traits:
    layout: Layout
    pixel_format: str
    """The planar format that holds the samples."""
    colorspace: int
    color_range: int
    color_primaries: int
    color_trc: int
    siting: str | None = None
    aspect: Fraction = Fraction(1)
    field_order: int | None = None
    display_matrix: tuple[int, ...] | None = None
    mastering: str | None = None
    """The mastering display, as x264 and x265 spell it."""
    light_level: str | None = None
    dynamic_hdr: bool = False

    @classmethod
    def of_rgb(cls, width: int, height: int, depth: int) -> "Traits":
        """Return the traits of bare RGB frames of 8 or 16 bits."""
        pixel_format = "gbrp" if depth == 8 else "gbrp16le"
        return cls(Layout(width, height, "rgb", depth), pixel_format, 0, 2, UNTAGGED, UNTAGGED)

    @property
    def needed_siting(self) -> str | None:
        """The siting that a copy must have. Where FFmpeg interpolates, untagged means centred."""
        if self.layout.subsampling == (1, 1):
            return None
        return self.siting or ("center" if self.layout.chroma_reach else None)


def read_traits(stream: av.VideoStream, frame: av.VideoFrame) -> Traits:
    """Describe a stream from its first frame, which is more reliable than its header."""
    # PyAV frees an ICC profile's name twice, and `frame.side_data` makes a reference cycle.
    bare = through_filter(frame, "sidedata", "mode=delete:type=ICC_PROFILE")
    attached = SideDataContainer(bare)  # type: ignore[call-arg]
    side_data = {item.type.name: bytes(item) for item in attached.values()}
    matrix = side_data.get("DISPLAYMATRIX")
    display_matrix = struct.unpack("9i", matrix) if matrix else None
    light = side_data.get("CONTENT_LIGHT_LEVEL")
    layout = pixels.layout_of(frame, _orientation(display_matrix))
    facts = _show_info(frame)
    marked_full = layout.colour == "yuv" and layout.full_range
    return Traits(
        layout=layout,
        pixel_format=pixels.planar(frame.format.name),
        colorspace=frame.colorspace,
        color_range=2 if marked_full else frame.color_range,
        color_primaries=frame.color_primaries,
        color_trc=frame.color_trc,
        siting=_siting(facts["cl"], layout),
        aspect=Fraction(stream.sample_aspect_ratio or 1),
        field_order=_FIELD_ORDERS.get(facts["i"]),
        display_matrix=display_matrix,
        mastering=_mastering(side_data.get("MASTERING_DISPLAY_METADATA")),
        light_level="{},{}".format(*struct.unpack_from("2I", light)) if light else None,
        dynamic_hdr=any(name.startswith(("DOVI", "DYNAMIC_HDR")) for name in side_data),
    )


def _siting(name: str, layout: Layout) -> str | None:
    if name == "unspecified":
        return None
    if layout.subsampling[0] == 1:  # With chroma on every row, top and bottom mean nothing.
        return "left" if name.endswith("left") else "center"
    return name


def _orientation(matrix: tuple[int, ...] | None) -> Orientation:
    if matrix is None:
        return Orientation()
    # A stored point (x, y) is shown at (ax + cy, bx + dy); odd angles go to the nearest right one.
    a, b, _, c, d, *_ = matrix
    if abs(b) > abs(a):
        return Orientation(transpose=True, flip_rows=b < 0, flip_columns=c < 0)
    return Orientation(flip_rows=d < 0, flip_columns=a < 0)


def untie(graph: av.filter.Graph) -> None:
    """Let a graph be freed with its last reference: PyAV ties it and its filters in a cycle."""
    for held in gc.get_referents(graph):
        if isinstance(held, dict | list):
            held.clear()


def through_filter(frame: av.VideoFrame, name: str, options: str | None = None) -> av.VideoFrame:
    """Pass a frame through one filter. With `null`, the result is a copy with every tag."""
    graph = av.filter.Graph()
    graph.threads = 1
    buffer = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1, 1000)
    )
    graph.link_nodes(buffer, graph.add(name, options), graph.add("buffersink"))
    graph.push(frame)
    result = graph.pull()
    untie(graph)
    assert isinstance(result, av.VideoFrame)
    return result


def _show_info(frame: av.VideoFrame) -> dict[str, str]:
    """Return what the showinfo filter prints: PyAV exposes neither siting nor the first field."""
    with log.verbose_capture() as messages:
        through_filter(frame, "showinfo", "checksum=0")
    return dict(re.findall(r"\b(cl|i):(\w+)", "".join(text for *_, text in messages)))


def _mastering(data: bytes | None) -> str | None:
    if data is None:
        return None
    *parts, has_primaries, has_luminance = struct.unpack_from("22i", data)
    if not (has_primaries and has_luminance):
        return None
    values = [top / (bottom or 1) for top, bottom in zip(parts[::2], parts[1::2], strict=True)]
    rx, ry, gx, gy, bx, by, wx, wy = (round(value * 50000) for value in values[:8])
    darkest, brightest = (round(value * 10000) for value in values[8:])
    return f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})L({brightest},{darkest})"
