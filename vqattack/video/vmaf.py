"""VMAF, through the libvmaf filter that PyAV bundles."""

import gc
import json
import weakref
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import av.filter
import numpy as np
from av.filter.context import FilterContext

from vqattack.errors import MetricError
from vqattack.planes import Layout, Planes
from vqattack.video import pixels
from vqattack.video.clips import ClipFormat
from vqattack.video.read.samples import Plane, at_depth, upright
from vqattack.video.traits import untie

SMALLEST_SIDE = 40
"""Below this libvmaf scores identical clips far under 100, and at 16 pixels it crashes."""


def _luma(planes: Planes, layout: Layout, depth: int) -> Plane:
    """Return luma in limited range, on which the models were trained."""
    if not layout.full_range:
        return at_depth(planes[0], layout.depth, depth, stretch=False)
    red, blue = layout.luma_weights
    weights = (red, 1 - red - blue, blue) if layout.colour == "rgb" else (1,)
    unit = 1 << (depth - 8)
    luma = np.full(planes[0].shape, 16 * unit + 0.5, np.float32)
    for plane, weight in zip(planes, weights, strict=False):
        luma += plane * np.float32(weight * 219 * unit / layout.peak)
    return luma.astype(np.uint16)


def _free(filters: list[FilterContext]) -> None:
    """Free the filters' graph, which is when libvmaf writes its log."""
    if filters:
        untie(filters[0].graph)
        filters.clear()


def _discard(filters: list[FilterContext], folder: TemporaryDirectory[str]) -> None:
    _free(filters)  # First, or libvmaf prints that it cannot write its log.
    folder.cleanup()


class Vmaf:
    """Takes pairs of frames in one format, and in the end gives a score for each."""

    def __init__(self, model: str, format: ClipFormat, threads: int) -> None:
        self._layout = layout = format.traits.layout
        if "libvmaf" not in av.filter.filters_available:
            raise MetricError("this build of PyAV has no libvmaf")
        if min(layout.shown_size) < SMALLEST_SIDE:
            raise MetricError(f"VMAF needs frames of at least {SMALLEST_SIDE} pixels a side")
        self._depth, self._format = (8, "yuv420p") if layout.depth == 8 else (10, "yuv420p10le")
        self._count = 0
        self._filters: list[FilterContext] = []
        """The input for the video, that for the reference, and the output."""
        folder = TemporaryDirectory(prefix="vqattack-")
        self._log = Path(folder.name) / "vmaf.json"
        self._discard = weakref.finalize(self, _discard, self._filters, folder)
        self._build(model=f"version={model}", n_threads=str(threads), log_path=str(self._log))

    def _build(self, **options: str) -> None:
        graph = av.filter.Graph()
        graph.threads = 1  # libvmaf has its own.
        meter = graph.add("libvmaf", log_fmt="json", **options)
        for pad in range(2):
            buffer = graph.add_buffer(
                None, *self._layout.shown_size, av.VideoFormat(self._format), None, Fraction(1)
            )
            buffer.link_to(meter, 0, pad)
            self._filters.append(buffer)
        self._filters.append(graph.add("buffersink"))
        meter.link_to(self._filters[-1])
        graph.configure()

    def add(self, planes: Planes, reference: Planes) -> None:
        layout = self._layout
        for pad, samples in enumerate((planes, reference)):
            frame = av.VideoFrame(*layout.shown_size, self._format)
            luma = upright(_luma(samples, layout, self._depth), layout.orientation)
            pixels.views(frame)[0][...] = luma  # The models read no chroma.
            frame.pts, frame.time_base = self._count, Fraction(1)
            self._filters[pad].push(frame)
        self._count += 1
        self._drain()

    def _drain(self) -> None:
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                self._filters[-1].pull()

    def finish(self) -> list[float]:
        """Return each frame's score, and close."""
        for pad in range(2):
            self._filters[pad].push(None)
        self._drain()
        _free(self._filters)
        if not self._log.exists():  # Another PyAV may tie the graph in other ways.
            gc.collect()
        try:
            frames = json.loads(self._log.read_text())["frames"]
        except (OSError, ValueError) as error:
            raise MetricError(f"libvmaf could not write its scores to {self._log}") from error
        finally:
            self.close()
        return [frame["metrics"]["vmaf"] for frame in frames]

    def close(self) -> None:
        """Drop the work, finished or not."""
        self._discard()
