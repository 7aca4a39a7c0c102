"""Asking a metric for scores, as an outsider would, and counting."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vqattack.attacks.method import Delta, Goal, Method, Run
from vqattack.errors import UsageError
from vqattack.metrics.names import parse_metric
from vqattack.models.imports import Spec
from vqattack.system.schema import check_fields, within
from vqattack.transforms.names import parse_transform

if TYPE_CHECKING:
    from vqattack.attacks.windows import Window


@dataclass(frozen=True, kw_only=True)
class Querying(Method):
    """The settings of an attack that may ask a metric for scores."""

    target_key = "steer"

    goal: Goal = "raise"
    iters: int = within(1, 10_000, 10)
    survive: str | None = None
    steer: Spec | None = None
    queries: int | None = within(1, 10**9, None)

    def __post_init__(self) -> None:
        check_fields(self)
        if self.survive is not None:
            parse_transform(self.survive)
        if self.steer is not None:
            parse_metric(self.steer)
        elif self.queries:
            raise UsageError("--queries needs --steer")

    @property
    def queried(self) -> Spec | None:
        return self.steer

    @property
    def query_cap(self) -> int | None:
        """The most queries for one video."""
        return self.queries

    def load(self, run: Run) -> None:
        if self.steer is not None:
            run.metric(self.steer)


class Queries:
    """Scores attacked frames, signed so that more is nearer to the attack's goal."""

    def __init__(self, run: Run, settings: Querying) -> None:
        assert settings.steer is not None
        self.metric, self._run, self._settings = run.metric(settings.steer), run, settings
        self._sign = 1 if (settings.goal == "raise") != self.metric.lower_is_better else -1
        run.log.queries = 0

    @property
    def left(self) -> float:
        return (self._settings.query_cap or float("inf")) - (self._run.log.queries or 0)

    def __call__(self, window: "Window", delta: Delta) -> float:
        from vqattack.attacks.delivery import delivered, pictures
        from vqattack.metrics.base import VideoInfo
        from vqattack.metrics.panel import Panel, score_pictures

        run = self._run
        assert self.left > 0
        assert run.format is not None
        run.log.queries = (run.log.queries or 0) + 1
        # A random metric is never asked with the seed that will score the result.
        video = VideoInfo(run.format, True, seed=1 << 16, sampled=True)
        attacked = pictures(run.format, delivered(run, window, delta, self._settings.survive))
        panel = Panel({self.metric.name: self.metric}, run.budget.device)
        (result,) = score_pictures(panel, video, attacked, pictures(run.format, window.on_host()))
        return self._sign * result.score
