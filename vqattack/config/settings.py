"""Everything that decides a run's result, apart from its input."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from vqattack.config.identity import code_identity
from vqattack.config.presets import Preset, format_eps
from vqattack.errors import UsageError
from vqattack.metrics.names import parse_metric
from vqattack.models.imports import Spec, name_of
from vqattack.models.runtime import Runtime
from vqattack.models.table import is_row
from vqattack.system.files import sha256
from vqattack.transforms.names import parse_transform

try:
    VERSION = version("vqattack")
except PackageNotFoundError:  # A bare checkout, as on a machine that only runs the benchmark.
    VERSION = "unknown"


@dataclass(frozen=True)
class Settings:
    preset: Preset
    seed: int = 0
    runtime: Runtime = field(default_factory=Runtime)
    defence: Spec | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise UsageError(f"the seed must be a whole number from 0 up, not {self.seed}")
        if self.defence is not None:
            parse_transform(self.defence)

    def aimed(self, metrics: Sequence[Spec]) -> "Settings":
        """Return settings whose attack, if it needs a metric and names none, aims at the first."""
        method = self.preset.method
        if self.defence is not None and not metrics and not method.knows_defence:
            raise UsageError("--defence stands in front of a metric; give --metric")
        if not method.wants_target or method.target is not None:
            return self
        if not metrics:
            name, key = self.preset.name, method.target_key
            raise UsageError(f"{name} must be aimed at a metric: give --{key}")
        return replace(self, preset=self.preset.aimed_at(metrics[0]))

    @property
    def models(self) -> list[Spec]:
        """The surrogates and the queried metric."""
        method = self.preset.method
        return [*method.models, *([] if method.queried is None else [method.queried])]

    @property
    def files(self) -> list[Path]:
        """The files that a run reads beside its input, which no output may replace."""
        return [*self.preset.method.files.values(), *self.runtime.weights.values()]

    def checkpoints(self) -> dict[str, dict[str, str]]:
        found = self.runtime.checkpoints(map(source_of, self.models))
        for name, path in self.preset.method.files.items():
            if path.is_file():
                found[name] = {"file": path.name, "sha256": sha256(path)}
        return found

    def describe(self) -> dict[str, Any]:
        return {
            "preset": self.preset.describe(),
            "seed": self.seed,
            "precision": self.runtime.precision,
            "defence": self.defence and name_of(self.defence),
        }

    def identity(self) -> list[Any]:
        """Return what must be unchanged, beside weights and behaviour, for a result to stand."""
        preset, method = self.preset, self.preset.method
        code = [spec for spec in method.models if not is_row(spec)] + [method.queried or ""]
        code += [] if self.defence is None else [self.defence]
        code += [preset.attack] if preset.is_users_own else []
        choices = preset.choices()
        choices.pop("file", None)  # Its content counts, and not its place.
        return [choices, self.seed, self.runtime.precision, [code_identity(each) for each in code]]

    def comment(self) -> str:
        """Return the tag that marks an output as perturbed."""
        preset = self.preset
        keys = ("iters", "window", "overlap", "hide", "survive")
        values = {key: getattr(preset, key) for key in keys if preset.takes(key)}
        values["queries"] = getattr(preset.method, "query_cap", None)
        values = {"preset": preset.name, "eps": format_eps(preset.eps)} | values
        tag = {key: value for key, value in values.items() if value} | {"seed": self.seed}
        return f"Perturbed by vqattack {VERSION}: {json.dumps(tag)}"


def source_of(spec: Spec) -> Spec:
    """Return a surrogate or metric without the prefixes that declare things about it."""
    return spec if is_row(spec) else parse_metric(spec).source
