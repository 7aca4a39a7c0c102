"""Estimating an audit's time from a moment of real work on one of its clips."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from vqattack.audit.grid import Cell, Grid
from vqattack.audit.tasks import RunCells
from vqattack.config.presets import Preset
from vqattack.errors import InputError, MetricError
from vqattack.metrics.base import Subject
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import clip_of
from vqattack.pipeline.attacker import Attacker, attacked
from vqattack.planes import Picture
from vqattack.video.clips import ClipFormat
from vqattack.video.read.source import Source

_PROBE_FRAMES, _MOST_CLIPS = 2, 50
_CELL_SECONDS = 0.15  # Opening and closing the files of one delivery.
_PRICE_SECONDS_PER_PIXEL = 1.5e-7  # Codecs, SSIM and VMAF on one core: a rough figure is enough.


def _seconds(call: Callable[[], object]) -> float:
    """Time the second of two calls, per frame: the first also sets up kernels."""
    call()
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) / _PROBE_FRAMES


def estimate_seconds(
    grid: Grid, work: Sequence[RunCells], attacker: Callable[[Cell], Attacker], panel: Panel
) -> float:
    """Return roughly how long one worker would take."""
    sample, sizes = None, []
    for task in work[:: -(-len(work) // _MOST_CLIPS)]:
        with suppress(InputError), Source(Path(task.video.path), grid.reading) as video:
            width, height = video.layout.shown_size
            scale = grid.size / min(width, height) if grid.size else 1
            sizes.append((width * height * scale**2, video.expected_frames or 1))
            if sample is None or width * height < sample[0]:
                start = [frame.picture for frame in islice(video.frames(), _PROBE_FRAMES)]
                sample = width * height, clip_of(video), (start * _PROBE_FRAMES)[:_PROBE_FRAMES]
    if sample is None:
        return 0.0
    probed, clip, pictures = sample
    frames = sum(count for _, count in sizes) / len(sizes)
    pixels = sum(size for size, _ in sizes) / len(sizes)
    scoring = _scoring_seconds(panel, clip, pictures) * pixels / probed
    cells, step = grid.cells(), {}
    for cell in {cell.preset.name: cell for cell in cells}.values():
        step[cell.preset.name] = _step_seconds(cell, attacker, clip, pictures) * pixels / probed
    each_frame = scoring + pixels * _PRICE_SECONDS_PER_PIXEL
    delivery = len(grid.codecs) * (frames * each_frame + _CELL_SECONDS)
    presets = [cells[index].preset for task in work for index in task.cells]
    return sum(_attack_seconds(p, frames, step[p.name], scoring) + delivery for p in presets)


def _scoring_seconds(panel: Panel, clip: ClipFormat, pictures: list[Picture]) -> float:
    def score() -> None:
        with suppress(MetricError):  # It may need more frames; the audit itself will tell.
            sitting = panel.sit(Subject(clip, clip))
            for picture in pictures:
                sitting.add(picture, picture)
            sitting.finish()

    return _seconds(score)


def _step_seconds(
    cell: Cell, attacker: Callable[[Cell], Attacker], clip: ClipFormat, pictures: list[Picture]
) -> float:
    if cell.preset.attack != "gradient":
        return 0.0
    once = replace(cell.preset, iters=1, warm_up=0, steer=None, queries=None, eps=0.04)
    run = attacker(cell._replace(preset=once)).start(clip)
    planes = [picture.planes for picture in pictures]
    return _seconds(lambda: list(attacked(run, planes))) / 1.5  # It had clean features too.


def _attack_seconds(preset: Preset, frames: float, step: float, scoring: float) -> float:
    if preset.attack in ("square", "attackvqa"):
        return frames * preset.iters * scoring * (2 if preset.attack == "attackvqa" else 1)
    steering = (preset.query_cap or 0) * (preset.iters * step + (preset.window or 1) * scoring)
    return (frames * (preset.iters + 0.5) + preset.warm_up) * step + steering
