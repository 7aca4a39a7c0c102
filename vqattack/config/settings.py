"""Everything that decides a run's result, apart from its input."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

from vqattack.config.presets import Preset, format_eps
from vqattack.errors import UsageError, unknown
from vqattack.models.table import DIRECTIONS, model, rows_behind
from vqattack.models.weights import locate
from vqattack.system.files import sha256
from vqattack.system.serial import code_identity

try:
    VERSION = version("vqattack")
except PackageNotFoundError:  # A bare checkout, as on a machine that only runs the benchmark.
    VERSION = "unknown"

Precision = Literal["auto", "full", "half"]


@dataclass(frozen=True)
class Runtime:
    """Where models come from and how they run."""

    device: str = "auto"
    precision: Precision = "auto"
    compile: bool = False
    weights: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.precision not in ("auto", "full", "half"):
            raise unknown("precision", self.precision, ("auto", "full", "half"))
        for name in self.weights:
            model(name)

    def on(self, device: str | None) -> "Runtime":
        return replace(self, device=device or self.device)

    def checkpoints(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Find or download the weights behind some models and metrics, and describe them."""
        rows = dict.fromkeys(row for name in names for row in rows_behind(name))
        return {row: locate(row, self.weights).describe() for row in rows}


@dataclass(frozen=True)
class Settings:
    preset: Preset
    seed: int = 0
    runtime: Runtime = field(default_factory=Runtime)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise UsageError(f"the seed must be a whole number from 0 up, not {self.seed}")

    def checkpoints(self) -> dict[str, dict[str, str]]:
        # CLIP last: its download is long, and pointless if another file cannot be had.
        found = self.runtime.checkpoints(sorted(self.preset.models, key=lambda n: n == "clip"))
        for surrogate in self.preset.surrogates:
            path = Path(surrogate.directions or DIRECTIONS)
            if surrogate.objective == "quality" and path.is_file():
                found[f"{surrogate.name} directions"] = {"file": path.name, "sha256": sha256(path)}
        return found

    def describe(self) -> dict[str, Any]:
        return {
            "preset": self.preset.describe(),
            "seed": self.seed,
            "precision": self.runtime.precision,
        }

    def identity(self) -> list[Any]:
        """Return what must be unchanged, beside the weights, for an earlier result to stand."""
        preset = self.preset
        code = [s.model for s in preset.surrogates if not s.built_in] + [preset.steer or ""]
        # Without the defaults, so that a key added in a later release outdates nothing.
        keys = preset.describe(defaults=False)
        return [keys, self.seed, self.runtime.precision, [code_identity(spec) for spec in code]]

    def comment(self) -> str:
        """Return the tag that marks an output as perturbed."""
        preset = self.preset
        values: dict[str, Any] = {
            "preset": preset.name,
            "eps": format_eps(preset.eps),
            "iters": preset.iters,
        }
        extras = {"window": preset.window, "hide": preset.hide, "survive": preset.survive}
        values |= {k: v for k, v in (extras | {"queries": preset.query_cap}).items() if v}
        return f"Perturbed by vqattack {VERSION}: {json.dumps(values | {'seed': self.seed})}"
