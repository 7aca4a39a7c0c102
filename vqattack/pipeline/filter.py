"""Decode, attack and encode one video, with the three overlapping."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from vqattack.attacks.windows import References
from vqattack.config.settings import VERSION
from vqattack.config.threat import threat_model
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import clip_of
from vqattack.pipeline.attacker import Attacker, attacked
from vqattack.pipeline.summary import Meter, Summary
from vqattack.planes import ROUNDING_LEVELS, Planes
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.system.threads import Worker
from vqattack.video.clips import ClipFormat
from vqattack.video.job import OpenJob
from vqattack.video.read.source import Frame
from vqattack.video.write.sink import Delivered

Publishing = Callable[[Summary, Path | None], AbstractContextManager[None]]


def run_filter(
    opened: OpenJob,
    attacker: Attacker,
    panel: Panel | None = None,
    progress: OnProgress = ignore,
    *,
    on_note: Callable[[str], None] = ignore,
    references: References | None = None,
    publishing: Publishing = lambda *_: nullcontext(),
) -> Summary:
    """Do a job. `publishing` surrounds the renaming of the finished, temporary file."""
    stream = _Filter(opened, attacker, panel, progress, references)
    with opened.sink as sink:
        for note in sink.notes:
            on_note(note)
        stream.pump()
        summary = stream.summary()
        opened.job.check_target()  # Something else may have written it in the meantime.
        with publishing(summary, sink.destination.partial):
            sink.publish()
    progress(Progress(summary.frames, summary.frames))
    return summary


class _Filter:
    def __init__(
        self,
        opened: OpenJob,
        attacker: Attacker,
        panel: Panel | None,
        progress: OnProgress,
        references: References | None,
    ) -> None:
        self._opened, self._attacker, self._progress = opened, attacker, progress
        self._started, self._done = time.perf_counter(), 0.0
        self._checkpoints = attacker.checkpoints | (panel.checkpoints if panel else {})
        clip = clip_of(opened.source)
        self._run = attacker.start(clip, self._tick, references)
        self._meter = Meter(self._run, clip, ClipFormat(opened.sink.traits, clip.rate), panel)
        self._limit = int(self._run.preset.eps * 255 + 1e-6) + ROUNDING_LEVELS
        self._writing: deque[Future[list[Delivered]]] = deque()

    def pump(self) -> None:
        sink, held = self._opened.sink, deque[Frame]()

        def planes() -> Iterator[Planes]:
            for frame in self._opened.frames:
                held.append(frame)
                yield frame.picture.planes

        encoder = Worker()
        try:
            for done, changed in enumerate(attacked(self._run, planes()), 1):
                write = partial(sink.write, held.popleft(), changed, self._limit)
                self._writing.append(encoder.submit(write))
                self._tick(done)
            self._writing.append(encoder.submit(sink.finish))
            self._measure(leave=0)
        finally:
            sink.in_use = not encoder.stop()

    def _tick(self, done: float) -> None:
        """Called at every step of the attack, so that a failed output stops it at once."""
        self._opened.sink.check_reader()
        self._measure(leave=self._opened.depth)
        self._done = max(self._done, done)
        self._progress(Progress(self._done, self._opened.source.expected_frames))

    def _measure(self, leave: int) -> None:
        """Measure what has been written, waiting until at most `leave` frames are queued."""
        while self._writing and (len(self._writing) > leave or self._writing[0].done()):
            for delivered in self._writing.popleft().result():
                self._meter.add(delivered)

    def summary(self) -> Summary:
        opened, meter, run = self._opened, self._meter, self._run
        change, gains = opened.sink.change.result(), meter.gains()
        seconds = time.perf_counter() - self._started
        return Summary(
            input=str(opened.job.source),
            output=str(opened.job.target),
            frames=meter.frames,
            width=opened.source.layout.width,
            height=opened.source.layout.height,
            preset=run.preset.name,
            eps=run.preset.eps,
            threat_model=threat_model(run.preset),
            queries=run.oracle.used if run.oracle else None,
            encoder=opened.sink.plan.encoder.name,
            lossless=opened.sink.lossless,
            within_budget=change.max_change <= self._limit,
            max_change=change.max_change,
            psnr=change.psnr,
            flicker=change.flicker,
            cosines=meter.cosines(),
            gains=gains,
            seconds=seconds,
            fps=meter.frames / seconds,
            device=str(run.budget.device),
            notes=opened.sink.notes,
            checkpoints=self._checkpoints,
            settings=self._attacker.settings.describe(),
            version=VERSION,
        )
