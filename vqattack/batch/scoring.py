"""Scoring many videos on the shared runner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vqattack.batch.discovery import Video
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Failure, Handler, OnActivity, Work, Workers
from vqattack.config.settings import Runtime
from vqattack.errors import UsageError
from vqattack.metrics.names import FULL_REFERENCE, MetricSpec, metric_name
from vqattack.system.progress import OnProgress
from vqattack.video.options import Reading

if TYPE_CHECKING:
    from vqattack.metrics.panel import Score


@dataclass(frozen=True)
class ScoreJob:
    metrics: Sequence[MetricSpec]
    runtime: Runtime
    reading: Reading
    reference: Path | None = None
    """The original, or a folder that mirrors the inputs' tree."""

    def __post_init__(self) -> None:
        for name in map(metric_name, self.metrics):
            if name in FULL_REFERENCE and self.reference is None:
                raise UsageError(f"{name} compares with the original; give it as --ref")

    def reference_for(self, video: Video) -> Path | None:
        if self.reference is None or not self.reference.is_dir():
            return self.reference
        same = self.reference / video.name
        if same.exists() or not same.parent.is_dir():
            return same
        # An attacked copy may have become .mkv.
        others = [path for path in same.parent.iterdir() if path.stem == same.stem]
        return others[0] if len(others) == 1 else same


def _start(job: ScoreJob, device: str | None) -> Handler:
    from vqattack.metrics.panel import Panel  # Only workers need torch.
    from vqattack.metrics.scoring import score_video

    panel = Panel(job.metrics, job.runtime.on(device))

    def handle(task: Video, upcoming: Video | None, progress: OnProgress) -> "list[Score]":
        return score_video(panel, Path(task.path), job.reading, job.reference_for(task), progress)

    return handle


def score_all(
    videos: Sequence[Video], job: ScoreJob, workers: Workers, watch: OnActivity
) -> Iterator[tuple[Video, "list[Score] | Failure"]]:
    """Yield each video with its scores, as they finish."""
    with open_pool(Work(partial(_start, job)), workers) as pool:
        yield from pool.map(videos, watch)
