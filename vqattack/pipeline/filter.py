"""Decode, attack and encode one video, with the three overlapping."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from vqattack.attacks.method import Run
from vqattack.config.settings import VERSION, source_of
from vqattack.models.imports import Spec
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.effects import Effects
from vqattack.pipeline.summary import Summary
from vqattack.planes import ROUNDING_LEVELS, Planes
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.system.threads import Worker
from vqattack.video.clips import ClipFormat
from vqattack.video.job import OpenJob
from vqattack.video.read.footage import Footage
from vqattack.video.read.source import Frame
from vqattack.video.write.sink import Delivered

Publishing = Callable[[Summary, Path | None], AbstractContextManager[None]]


def run_filter(
    opened: OpenJob,
    attacker: Attacker,
    metrics: Sequence[Spec] = (),
    progress: OnProgress = ignore,
    *,
    on_note: Callable[[str], None] = ignore,
    publishing: Publishing = lambda *_: nullcontext(),
    **details: Any,
) -> Summary:
    """Do a job. `publishing` surrounds the renaming of the finished, temporary file."""
    source, settings, panel = opened.source, attacker.settings, attacker.panel(metrics)
    checkpoints = attacker.checkpoints | settings.runtime.checkpoints(map(source_of, metrics))
    started, form = time.perf_counter(), ClipFormat(source.traits, source.rate)
    run = attacker.start(
        form, tick=_Ticker(opened, progress), footage=Footage.of(source), **details
    )
    limit = int(settings.preset.eps * 255 + 1e-6) + ROUNDING_LEVELS
    effects = Effects(attacker, run, opened.sink.traits, panel)
    with closing(effects), opened.sink as sink:
        for note in sink.notes:
            on_note(note)
        with closing(_written(opened, attacker, run, limit)) as written:
            for delivered in written:
                effects.add(delivered)
        change, gains = sink.change.result(), effects.gains()
        seconds = time.perf_counter() - started
        summary = Summary(
            input=str(opened.job.source),
            output=str(opened.job.target),
            frames=effects.frames,
            width=source.layout.width,
            height=source.layout.height,
            bytes=sink.bytes_written,
            preset=settings.preset.name,
            eps=settings.preset.eps,
            threat_model=attacker.threat_model(),
            queries=run.log.queries,
            encoder=sink.plan.encoder.name,
            lossless=sink.lossless,
            within_budget=change.max_change <= limit,
            max_change=change.max_change,
            psnr=change.psnr,
            flicker=change.flicker,
            cosines=effects.cosines(),
            gains=gains,
            seconds=seconds,
            fps=effects.frames / seconds,
            device=str(run.budget.device),
            notes=sink.notes,
            doubts=sorted(run.log.doubts),
            checkpoints=checkpoints,
            settings=settings.describe(),
            version=VERSION,
        )
        opened.job.check_target()  # Something else may have written it in the meantime.
        with publishing(summary, sink.destination.partial):
            sink.publish()
    progress(Progress(summary.frames, summary.frames))
    return summary


class _Ticker:
    """Called at every step of the attack, so that a closed pipe stops it at once."""

    def __init__(self, opened: OpenJob, progress: OnProgress) -> None:
        self._opened, self._progress, self._done = opened, progress, 0.0

    def __call__(self, done: float) -> None:
        self._opened.sink.check_reader()
        self._done = max(self._done, done)
        self._progress(Progress(self._done, self._opened.source.expected_frames))


def _written(opened: OpenJob, attacker: Attacker, run: Run, limit: int) -> Any:
    """Yield each frame once it is attacked and written. Encoding has a thread of its own."""
    sink, held, writing = opened.sink, deque[Frame](), deque[Future[list[Delivered]]]()

    def planes() -> Iterator[Planes]:
        for frame in opened.frames:
            held.append(frame)
            yield frame.picture.planes

    encoder = Worker()
    try:
        for done, changed in enumerate(attacker.attacked(run, planes()), 1):
            writing.append(encoder.submit(partial(sink.write, held.popleft(), changed, limit)))
            run.tick(done)
            while writing and (len(writing) > opened.depth or writing[0].done()):
                yield from writing.popleft().result()
        writing.append(encoder.submit(sink.finish))
        while writing:
            yield from writing.popleft().result()
    finally:
        sink.in_use = not encoder.stop()
