"""Scoring many videos on the shared runner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vqattack.batch.discovery import Video, counterpart
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Failure, Handler, OnActivity, Work, Workers
from vqattack.errors import UsageError
from vqattack.metrics.names import FULL_REFERENCE, parse_metric
from vqattack.metrics.results import Score
from vqattack.models.imports import Spec
from vqattack.models.runtime import Runtime
from vqattack.system.progress import OnProgress
from vqattack.transforms.names import parse_transform
from vqattack.video.options import Reading


@dataclass(frozen=True)
class ScoreJob:
    metrics: Sequence[Spec]
    runtime: Runtime
    reading: Reading
    reference: Path | None = None
    """The original, or a folder that mirrors the inputs' tree."""
    defence: Spec | None = None
    scale: bool = False

    def __post_init__(self) -> None:
        if self.defence is not None:
            parse_transform(self.defence)
        if self.scale and self.reference is None:
            raise UsageError("--scale resizes to the original's size; give that as --ref")
        for name, *_ in map(parse_metric, self.metrics):
            if name in FULL_REFERENCE and self.reference is None:
                raise UsageError(f"{name} compares with the original; give it as --ref")

    def reference_for(self, video: Video) -> Path | None:
        if self.reference is None or not self.reference.is_dir():
            return self.reference
        return counterpart(video, self.reference)


def start_scoring(job: ScoreJob, device: str | None) -> Handler:
    from vqattack.metrics.panel import Panel  # Only workers need torch.
    from vqattack.metrics.scoring import score_video
    from vqattack.models.cache import Models

    panel = Panel.load(job.metrics, Models(job.runtime.on(device)), job.defence)

    def handle(task: Video, upcoming: Video | None, progress: OnProgress) -> list[Score]:
        path, reference = Path(task.path), job.reference_for(task)
        return score_video(panel, path, job.reading, reference, progress, scale=job.scale)

    return handle


def score_all(
    videos: Sequence[Video], job: ScoreJob, workers: Workers, watch: OnActivity
) -> Iterator[tuple[Video, list[Score] | Failure]]:
    """Yield each video with its scores, as they finish."""
    with open_pool(Work(partial(start_scoring, job)), workers) as pool:
        yield from pool.map(videos, watch)
