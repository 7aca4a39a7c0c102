"""Several metrics watching one decode of a video."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from vqattack.errors import MetricError, UsageError
from vqattack.metrics.base import Metric, Scoring, VideoInfo, View, finish
from vqattack.metrics.loading import load_metric
from vqattack.metrics.names import by_name
from vqattack.metrics.results import Score
from vqattack.models.cache import Models
from vqattack.models.imports import Spec, users_code
from vqattack.planes import Picture
from vqattack.system.hardware import exact_arithmetic, own_state


@dataclass(frozen=True)
class Panel:
    """Loaded metrics by name, ready for any number of videos."""

    metrics: Mapping[str, Metric]
    device: torch.device

    @classmethod
    def load(cls, specs: Sequence[Spec], models: Models, defence: Spec | None = None) -> "Panel":
        named = by_name(specs).items()
        return cls(
            {name: load_metric(spec, models, defence) for name, spec in named}, models.device
        )


def sampled_frames(metric: Metric, video: VideoInfo) -> list[int] | None:
    """Return, in order, the frames that a metric looks at; None for all."""
    if metric.sample is None or video.sampled:
        return None
    if video.length is None:
        raise MetricError(f"{metric.name} samples its frames, so it needs a file and not a stream")
    length = video.length()
    with users_code(metric.name):
        frames = sorted({int(frame) for frame in metric.sample(length, float(video.format.rate))})
    if not frames or frames[0] < 0 or frames[-1] >= length:
        raise MetricError(f"{metric.name} must sample some of the frames 0 to {length - 1}")
    return frames


class Scorer:
    """The scoring of one video, fed a frame at a time."""

    def __init__(self, panel: Panel, video: VideoInfo) -> None:
        self._panel, self._video, self.frames = panel, video, 0
        self._scorings: list[tuple[Scoring, set[int] | None]] = []
        for name, metric in panel.metrics.items():
            if metric.needs_reference and not video.has_reference:
                raise UsageError(f"{name} compares with the original; give it as --ref")
            wanted = sampled_frames(metric, video)
            next(scoring := metric.watch(video))
            self._scorings.append((scoring, None if wanted is None else set(wanted)))

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        with own_state(self._panel.device), torch.no_grad(), exact_arithmetic():
            yield

    def add(self, picture: Picture, reference: Picture | None = None) -> None:
        view = View(picture, self._video.format, self._panel.device)
        if reference is not None and self._video.has_reference:
            view.reference = View(reference, self._video.format, self._panel.device)
        with self._exactly():
            for scoring, wanted in self._scorings:
                if wanted is None or self.frames in wanted:
                    scoring.send(view)
        self.frames += 1

    def finish(self) -> list[Score]:
        with self._exactly():
            results = [finish(scoring) for scoring, _ in self._scorings]
        return [
            Score(name, score, self.frames, metric.lower_is_better, values)
            for (name, metric), (score, values) in zip(
                self._panel.metrics.items(), results, strict=True
            )
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for scoring, _ in self._scorings:  # So that they remove their temporary files.
            scoring.close()


def score_pictures(
    panel: Panel, video: VideoInfo, pictures: Sequence[Picture], references: Sequence[Picture]
) -> list[Score]:
    """Score frames that are in memory."""
    with Scorer(panel, video) as scorer:
        for pair in zip(pictures, references, strict=True):
            scorer.add(*pair)
        return scorer.finish()
