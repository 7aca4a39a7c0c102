"""The models whose gradients guide an attack. Importing this needs no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vqattack.attacks.method import Goal, Method, Run
from vqattack.errors import UsageError, unknown
from vqattack.metrics.names import FULL_REFERENCE, LEARNED
from vqattack.models import table
from vqattack.models.identity import Identity
from vqattack.models.imports import Spec, name_of
from vqattack.system.schema import as_list, check_fields, check_value, within

if TYPE_CHECKING:
    from vqattack.attacks.gradient.objectives import Objective

DEGRADATIONS = ("blur", "motion", "jpeg", "noise", "contrast", "dark")
_SHIPPED = Path(table.__file__).with_name("directions.safetensors")


@dataclass(frozen=True)
class Surrogate:
    """A model whose gradient guides the attack.

    Attributes:
        model: A name from `vqattack models`, `timm:NAME`, any metric, or a callable.
        objective: Lower the `cosine` with the clean features, follow a `quality` direction, or
            move the model's `score`.
        tap: The layer at which the model is cut; several, for `quality`.
        weight: Against the temporal loss, and the other surrogates in a sum.
        degradations: For `quality`, the mix that the direction points away from.
        directions: For `quality`, a file from `vqattack fit` in place of the shipped one.
        suppress: For `quality`, the weight of the channels that must fall, against those that
            must rise. Networks agree more on the first.
    """

    model: Spec
    objective: Literal["cosine", "quality", "score"] = "cosine"
    tap: Sequence[str] | str = ()
    weight: float = within(0.001, 1000, 1.0)
    degradations: Mapping[str, float] = field(
        default_factory=lambda: {"blur": 1, "jpeg": 1, "noise": 0.5}
    )
    directions: str | None = None
    suppress: float = within(0, 100, 1.0)

    def __post_init__(self) -> None:
        check_fields(self)
        if not callable(self.model):
            check_value("model", self.model, str, None)
        if not isinstance(self.degradations, Mapping) or not self.degradations:
            raise UsageError("degradations must be a table, such as { blur = 1, jpeg = 1 }")
        for name, weight in self.degradations.items():
            if name not in DEGRADATIONS:
                raise unknown("degradation", name, DEGRADATIONS)
            check_value(name, weight, float, (-100, 100))
        self._check_taps()

    def _check_taps(self) -> None:
        given = as_list(self.tap)
        if self.model in FULL_REFERENCE and self.objective != "score":
            raise UsageError(f'{self.name} gives only a score; give it objective = "score"')
        if (row := self.row) is None:
            if given or self.objective == "quality":
                raise UsageError(f"{self.name} has no taps; its whole output is used")
            return
        if not row.taps:
            raise UsageError(f"{self.name} has no gradient, so it cannot be a surrogate")
        for tap in (*given, *self.taps):
            if tap not in row.taps:
                raise unknown(f"tap of {self.name}", str(tap), row.taps)
        if self.objective == "quality" and not all(tap.startswith("layer") for tap in self.taps):
            raise UsageError(f"the quality objective needs a network's stages, not {self.label}")
        if self.objective != "quality" and len(given) > 1:
            raise UsageError(f"{self.name} can have only one tap with this objective")
        if self.objective == "cosine" and self.taps == ("score",):
            raise UsageError(f'a score has no cosine; give {self.name} objective = "score"')

    @property
    def name(self) -> str:
        return name_of(self.model)

    @property
    def row(self) -> table.Model | None:
        """Its row of the model table, unless it is a user's own or has no weights."""
        if not isinstance(self.model, str) or self.model in FULL_REFERENCE:
            return None
        return (
            table.model(self.model) if table.is_row(self.model) or ":" not in self.model else None
        )

    @property
    def is_metric(self) -> bool:
        """Whether it is something that `score` takes, and not one of the paper's image models."""
        return self.objective == "score" and (self.row is None or self.model in LEARNED)

    @property
    def taps(self) -> tuple[str, ...]:
        if self.objective == "score":
            return ("score",)
        return tuple(as_list(self.tap)) or (self.row.taps[:1] if self.row else ())

    @property
    def label(self) -> str:
        return " ".join((self.name, *self.taps))

    @property
    def directions_file(self) -> Path:
        return Path(self.directions or _SHIPPED)

    def describe(self) -> dict[str, Any]:
        keys = vars(self) | {"model": self.name, "tap": list(self.taps)}
        unused = [] if self.objective == "quality" else ["degradations", "directions"]
        unused += ["suppress"] * (self.suppress == 1)  # So that earlier results still stand.
        return {key: value for key, value in keys.items() if key not in unused}


@dataclass(frozen=True, kw_only=True)
class Guided(Method):
    """The settings of an attack that has surrogates."""

    goal: Goal = "raise"
    surrogates: Sequence[Surrogate] = ()
    smooth_relu: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        if not self.surrogates:
            raise UsageError("this attack needs at least one entry in [[surrogates]]")

    def objectives(self, run: Run) -> "list[Objective]":
        from vqattack.attacks.gradient.building import build_objectives

        return build_objectives(run, self)

    def load(self, run: Run) -> None:
        self.objectives(run)

    @property
    def models(self) -> Sequence[Spec]:
        return [surrogate.model for surrogate in self.surrogates]

    def known_metrics(self, identify: Callable[[Spec], Identity]) -> Sequence[Identity]:
        return [identify(each.model) for each in self.surrogates if each.is_metric]

    @property
    def files(self) -> dict[str, Path]:
        directed = [each for each in self.surrogates if each.objective == "quality"]
        return {f"{each.name} directions": each.directions_file for each in directed}

    @property
    def knows_defence(self) -> bool:
        return super().knows_defence or any(each.is_metric for each in self.surrogates)
