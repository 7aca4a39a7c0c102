"""The public functions. Each checks its arguments before it imports torch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vqattack.audit.grid import make_grid
from vqattack.audit.run import Audit, AuditRun
from vqattack.batch.scoring import ScoreJob
from vqattack.batch.work import Workers
from vqattack.config.presets import DEFAULT, Preset, load_preset
from vqattack.config.settings import Runtime, Settings
from vqattack.errors import UsageError
from vqattack.metrics import names
from vqattack.metrics.names import MetricSpec, metric_name
from vqattack.system.files import check_target, write_whole
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.video.options import Encoding, Reading

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from vqattack.metrics.panel import Score
    from vqattack.metrics.scoring import Comparison
    from vqattack.pipeline.attacker import Attacker
    from vqattack.pipeline.summary import Summary

__all__ = ["Attack", "Progress", "compare", "run_audit", "score"]

Location = str | os.PathLike[str]
Frames = TypeVar("Frames", "Tensor", "np.ndarray[Any, Any]")

_PICTURE_KINDS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class Attack:
    """A preset, ready to attack any number of videos. Its models load once, on first use.

    Any key of a preset can be given to override it, as in `Attack("inflate", eps="4/255")`.
    """

    def __init__(
        self,
        preset: str | Path | Preset = DEFAULT,
        *,
        seed: int = 0,
        runtime: Runtime | None = None,
        **changes: Any,
    ) -> None:
        self.settings = Settings(load_preset(preset).changed(**changes), seed, runtime or Runtime())
        if steer := self.settings.preset.steer:
            metric_name(steer)

    @cached_property
    def _attacker(self) -> "Attacker":
        from vqattack.pipeline.attacker import Attacker

        return Attacker(self.settings)

    def file(
        self,
        source: Location,
        target: Location,
        *,
        metrics: MetricSpec | Sequence[MetricSpec] = (),
        reading: Reading | None = None,
        encoding: Encoding | None = None,
        overwrite: bool = False,
        progress: OnProgress = ignore,
        on_note: Callable[[str], None] = ignore,
        stdout: int = 1,
    ) -> "Summary":
        """Attack a video, and measure what was written.

        `on_note` hears, before the work, what the output will lack. `-` is descriptor `stdout`.
        """
        from vqattack.video.job import Job, OpenJob

        wanted = _listed(metrics)
        for metric in wanted:
            metric_name(metric)
        job = Job(
            Path(source),
            Path(target),
            reading or Reading(),
            encoding or Encoding(),
            overwrite,
            stdout,
        )
        with closing(OpenJob(job, self.settings.comment())) as opened:
            from vqattack.metrics.panel import Panel
            from vqattack.pipeline.filter import run_filter

            panel = Panel(wanted, self.settings.runtime) if wanted else None
            return run_filter(opened, self._attacker, panel, progress, on_note=on_note)

    def frames(self, frames: Frames, *, progress: OnProgress = ignore) -> Frames:
        """Attack a clip of RGB frames, (N, 3, H, W) or (N, H, W, 3), as uint8 or in [0, 1]."""
        from vqattack.pipeline.arrays import attack_clip

        return attack_clip(self._attacker, frames, progress)

    def stream(
        self, frames: Iterable[Frames], *, progress: OnProgress = ignore
    ) -> Iterator[Frames]:
        """Attack frames as they come, for as long as they come, one window behind."""
        from vqattack.pipeline.arrays import attack_arrays

        return attack_arrays(self._attacker, frames, progress)


def score(
    video: Location,
    metrics: MetricSpec | Sequence[MetricSpec] = names.DEFAULT,
    *,
    reference: Location | None = None,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    progress: OnProgress = ignore,
) -> "list[Score]":
    """Score a video with each metric, in one decode."""
    original = None if reference is None else Path(reference)
    job = ScoreJob(_listed(metrics), runtime or Runtime(), reading or Reading(), original)
    from vqattack.metrics.panel import Panel
    from vqattack.metrics.scoring import score_video

    return score_video(
        Panel(job.metrics, job.runtime), Path(video), job.reading, original, progress
    )


def compare(
    clean: Location,
    attacked: Location,
    metrics: MetricSpec | Sequence[MetricSpec] = names.DEFAULT,
    *,
    picture: Location | None = None,
    overwrite: bool = False,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    progress: OnProgress = ignore,
) -> "Comparison":
    """Return each metric's gain and the visible price; `picture` shows a frame of each video."""
    videos, wanted = (Path(clean), Path(attacked)), _listed(metrics)
    for metric in wanted:
        metric_name(metric)
    if picture is not None:
        if Path(picture).suffix.lower() not in _PICTURE_KINDS:
            raise UsageError(f"the picture must be a .png or .jpg file, not {picture}")
        for video in videos:
            check_target(Path(picture), [video], overwrite=overwrite)
    from vqattack.metrics.illustration import Snapshot
    from vqattack.metrics.panel import Panel
    from vqattack.metrics.scoring import compare_videos

    panel, snapshot = Panel(wanted, runtime or Runtime()), Snapshot() if picture else None
    result = compare_videos(panel, *videos, reading or Reading(), progress, on_frames=snapshot)
    if picture and snapshot:
        kind = _PICTURE_KINDS[Path(picture).suffix.lower()]
        write_whole(Path(picture), snapshot.draw(result.gains, kind))
    return result


def run_audit(
    clips: Location | Sequence[Location],
    folder: Location,
    metrics: MetricSpec | Sequence[MetricSpec] = (),
    *,
    attacks: str | Path | Preset | Sequence[str | Path | Preset] = (),
    eps: str | float | Sequence[str | float] = (),
    iters: int | Sequence[int] = (),
    codecs: str | Sequence[str] = (),
    protocol: str = "quick",
    size: int | None = None,
    seed: int = 0,
    opinions: Location | None = None,
    keep: bool = False,
    afresh: bool = False,
    shard: str | None = None,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    workers: Workers | None = None,
    progress: OnProgress = ignore,
    on_estimate: Callable[[float], None] | None = None,
) -> Audit:
    """Run a grid of attacks on some clips, resuming what `folder` holds, and write its report.

    `on_estimate` is told the likely seconds before the work starts, and may raise to stop it.
    """
    grid = make_grid(
        protocol=protocol,
        attacks=_listed(attacks),
        eps=_listed(eps),
        iters=_listed(iters),
        codecs=_listed(codecs),
        metrics=_listed(metrics),
        reading=reading or Reading(),
        size=size,
        seed=seed,
        runtime=runtime or Runtime(),
    )
    audit = AuditRun(
        [Path(clip) for clip in _listed(clips)],
        Path(folder),
        grid,
        opinions=None if opinions is None else Path(opinions),
        keep=keep,
        afresh=afresh,
        shard=shard,
    )
    return audit.run(workers or Workers(), progress, on_estimate)
