"""Cutting the frames by which a clip is judged."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqattack.audit.grid import Grid
from vqattack.config.presets import Preset
from vqattack.config.settings import Settings
from vqattack.metrics.base import Metric, VideoInfo
from vqattack.metrics.panel import sampled_frames
from vqattack.models.cache import Models
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.filter import run_filter
from vqattack.pipeline.summary import Summary
from vqattack.planes import Planes
from vqattack.video.clips import ClipFormat
from vqattack.video.job import Job, OpenJob
from vqattack.video.read.footage import Footage
from vqattack.video.read.pairs import Pair
from vqattack.video.read.source import Source
from vqattack.video.transcode import write_scaled


class Cutter:
    def __init__(self, grid: Grid, models: Models, scratch: Path) -> None:
        self._grid, self._models, self._scratch = grid, models, scratch
        self._whole = replace(grid.reading, frames=None)

    def cut(self, clip: Path, metric: Metric, target: Path) -> dict[str, Any]:
        """Write a clip's excerpt for a metric, and return the numbers and size of its frames."""
        grid = self._grid
        opening = grid.protocol == "paper" and metric.sample is None
        with Source(clip, grid.reading if opening else self._whole) as source:
            form, footage = ClipFormat(source.traits, source.rate), Footage.of(source)
        assert footage is not None
        numbers = sampled_frames(metric, VideoInfo(form, length=footage.__len__))
        if numbers is None:
            count, together = grid.reading.frames or 1, metric.frames_together or 1
            runs = -(-count // together) if together > 1 else None
            if grid.protocol == "quick":
                numbers = footage.typical(together * runs if runs else count, runs)
            else:
                numbers = list(range(len(footage))) if opening else footage.typical(count, runs=1)
        written = self._deliver(form, footage.read(numbers), target)
        return {"numbers": numbers, "width": written.width, "height": written.height}

    def cut_copy(self, copy: Path, clip: Path, numbers: list[int], target: Path) -> None:
        """Write the same frames of a copy of the clip that was attacked elsewhere."""
        with Pair(copy, clip, self._whole) as pair:
            footage = Footage(lambda: (p.planes for p, _ in pair.pictures()), pair.video.layout)
            self._deliver(pair.format, footage.read(numbers), target)

    def _deliver(self, form: ClipFormat, frames: Iterable[Planes], target: Path) -> Summary:
        """Write frames by way of the filter, so that they are stored just as attacked ones are."""
        write_scaled(plain := self._scratch / "plain.mkv", form, frames, self._grid.size)
        target.parent.mkdir(parents=True, exist_ok=True)
        unchanged = Attacker(Settings(Preset(attack="noise", eps=0)), self._models)
        with closing(OpenJob(Job(plain, target, overwrite=True), None)) as opened:
            return run_filter(opened, unchanged)
