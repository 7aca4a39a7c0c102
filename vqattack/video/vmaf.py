"""VMAF, through the libvmaf filter that PyAV bundles."""

import gc
import json
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import av.filter

from vqattack.errors import MetricError
from vqattack.planes import Planes
from vqattack.video import pixels
from vqattack.video.clips import ClipFormat

SMALLEST_SIDE = 40
"""Below this libvmaf scores identical clips far under 100, and at 16 pixels it crashes."""


class Vmaf:
    """Takes pairs of frames, and in the end gives a score for each."""

    def __init__(self, model: str, clip: ClipFormat, reference: ClipFormat, threads: int) -> None:
        layout = reference.traits.layout
        if "libvmaf" not in av.filter.filters_available:
            raise MetricError("this build of PyAV has no libvmaf")
        if min(layout.width, layout.height) < SMALLEST_SIDE:
            raise MetricError(f"VMAF needs frames of at least {SMALLEST_SIDE} pixels a side")
        if layout.orientation != clip.traits.layout.orientation:
            raise MetricError("VMAF needs both videos to be stored with the same rotation")
        self._clips, self._count = (clip, reference), 0
        self._format = "yuv420p" if layout.depth == 8 else "yuv420p10le"  # It reads only luma.
        self._range = reference.traits.color_range if layout.colour == "yuv" else 1
        self._folder = TemporaryDirectory(prefix="vqattack-")
        self._log = Path(self._folder.name) / "vmaf.json"
        self._graph = graph = av.filter.Graph()
        options = {"model": f"version={model}", "n_threads": str(threads), "log_fmt": "json"}
        meter = graph.add("libvmaf", log_path=str(self._log), **options)
        self._inputs = []
        for pad in range(2):  # The distorted video, then the reference.
            buffer = graph.add_buffer(
                None, layout.width, layout.height, av.VideoFormat(self._format), None, Fraction(1)
            )
            buffer.link_to(meter, 0, pad)
            self._inputs.append(buffer)
        meter.link_to(graph.add("buffersink"))
        graph.configure()

    def add(self, planes: Planes, reference: Planes) -> None:
        for buffer, clip, samples in zip(
            self._inputs, self._clips, (planes, reference), strict=True
        ):
            frame = pixels.convert(clip.frame(samples), self._format, dst_color_range=self._range)
            frame.colorspace, frame.color_range = 2, 0  # As the buffers were declared.
            frame.pts, frame.time_base = self._count, Fraction(1)
            buffer.push(frame)
        self._count += 1
        self._drain()

    def _drain(self) -> None:
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                self._graph.pull()

    def finish(self) -> list[float]:
        while self._inputs:
            self._inputs.pop().push(None)
        self._drain()
        del self._graph  # The log is written only when the graph is freed.
        if not self._log.exists():
            gc.collect()
        with self._folder:
            return [
                frame["metrics"]["vmaf"] for frame in json.loads(self._log.read_text())["frames"]
            ]
