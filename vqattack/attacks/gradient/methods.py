"""The settings of the gradient attack and of the white box. Importing this needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from vqattack.attacks.gradient.surrogates import Guided
from vqattack.attacks.method import Changes, Goal, Method, Run, Windows, frames_within
from vqattack.attacks.queries import Querying
from vqattack.errors import UsageError
from vqattack.metrics.names import parse_metric
from vqattack.models.imports import Spec
from vqattack.system.schema import check_fields, within
from vqattack.transforms.names import parse_transform

if TYPE_CHECKING:
    from vqattack.attacks.gradient.objectives import Cosine, Objective

STEERING_QUERIES, MOST_STEERING_QUERIES = 50, 2000


@dataclass(frozen=True, kw_only=True)
class Gradient(Guided, Querying):
    """IC2VQA's loop, on any objectives. docs/presets.md explains each key."""

    overlap: int = within(0, 1023, 0)
    combine: Literal["turns", "sum", "weighted"] = "turns"
    step: Literal["adam", "sign"] = "adam"
    rate: float = within(0.001, 2, 0.25)
    schedule: Literal["constant", "spread", "falling"] = "constant"
    momentum: float = within(0, 0.999, 0.9)
    start: Literal["flat", "zero", "previous"] = "flat"
    carry: float = within(0, 1, 1.0)
    warm_up: int = within(0, 10_000, 0)
    temporal: Literal["rms", "printed", "none"] = "rms"
    temporal_weight: float = within(0, 1000, 1.0)
    chroma: float = within(0, 1, 1.0)
    shift: int = within(0, 64, 0)
    soften: float = within(0, 8, 0.0)
    hide: float = within(0, 1, 0.0)

    def __post_init__(self) -> None:
        Guided.__post_init__(self)
        Querying.__post_init__(self)
        if self.steer is not None and all(s.objective != "quality" for s in self.surrogates):
            raise UsageError("--steer needs a preset with a quality direction, such as inflate")
        if (self.queries or 0) > MOST_STEERING_QUERIES:
            raise UsageError(f"steering can use at most {MOST_STEERING_QUERIES} queries")

    def perturb(self, run: Run, windows: Windows) -> Changes:
        from vqattack.attacks.gradient.loop import Optimiser

        optimiser = Optimiser(run, self, self.objectives(run))
        if self.steer is None:
            return optimiser.attack(windows)
        from vqattack.attacks.gradient.steer import steered  # The loop alone needs no PyAV.

        return steered(optimiser, windows)

    def window(self, run: Run) -> int:
        metrics = [run.metric(each.model) for each in self.surrogates if each.is_metric]
        runs = [metric.frames_together or 1 for metric in metrics]
        return max(super().window(run), self.overlap + 1, *runs)

    def load(self, run: Run) -> None:
        Guided.load(self, run)
        Querying.load(self, run)

    @property
    def is_one_graph(self) -> bool:
        """Whether a step can be traced: it draws nothing, keeps no state and runs only our code."""
        ours = all(each.row and not each.is_metric for each in self.surrogates)
        fixed = self.steer is None and self.combine != "weighted"  # Steering turns the directions.
        return ours and fixed and not self.shift and self.survive is None

    def cosines(self, run: Run) -> "Sequence[Cosine]":
        from vqattack.attacks.gradient.objectives import Cosine

        return [each for each in self.objectives(run) if isinstance(each, Cosine)]

    @property
    def wants_target(self) -> bool:
        return self.steer is not None

    @property
    def query_cap(self) -> int | None:
        return None if self.steer is None else self.queries or STEERING_QUERIES

    @property
    def idle_keys(self) -> Sequence[str]:
        undirected = all(each.objective == "cosine" for each in self.surrogates)
        idle = ["goal", "shift"] * undirected + ["rate"] * (self.schedule == "spread")
        return idle + ["carry"] * (self.start != "previous")


@dataclass(frozen=True, kw_only=True)
class WhiteBox(Method):
    """Follows one metric's own gradient, whatever its scale, and keeps the best iterate."""

    target_key = "metric"

    metric: Spec | None = None
    goal: Goal = "raise"
    iters: int = within(1, 10_000, 20)
    chroma: float = within(0, 1, 1.0)
    survive: str | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.metric is not None:
            parse_metric(self.metric)
        if self.survive is not None:
            parse_transform(self.survive)

    def objectives(self, run: Run) -> "list[Objective]":
        from vqattack.attacks.gradient.building import metric_objective

        assert self.metric is not None
        return [metric_objective(run, self.metric, self.goal, smooth=True)]

    def perturb(self, run: Run, windows: Windows) -> Changes:
        from vqattack.attacks.gradient.white_box import Climber

        return Climber(run, self).attack(windows)

    def window(self, run: Run) -> int:
        assert self.metric is not None
        together = run.metric(self.metric).frames_together
        # A metric that takes the whole window keeps the activations of all of its frames.
        usual = max(frames_within(2 * 1920 * 1080, run.budget.layout, 8), 2)
        return together if together and together > 1 else usual

    def load(self, run: Run) -> None:
        self.objectives(run)

    @property
    def models(self) -> Sequence[Spec]:
        return [] if self.metric is None else [self.metric]
