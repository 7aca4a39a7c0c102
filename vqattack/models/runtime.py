"""Where models come from and how they run. Importing this is cheap."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from vqattack.errors import unknown
from vqattack.models.table import model, rows_behind
from vqattack.models.weights import locate


@dataclass(frozen=True)
class Runtime:
    """Where models come from and how they run.

    Attributes:
        device: `auto`, `cpu`, `cuda`, `cuda:1` or `mps`.
        precision: Of the surrogates: `full`, `half`, or `auto` for half on CUDA only.
        compile: Whether to use `torch.compile`, which pays on long GPU runs.
        weights: Files to use in place of the published ones, by model name.
    """

    device: str = "auto"
    precision: Literal["auto", "full", "half"] = "auto"
    compile: bool = False
    weights: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.precision not in ("auto", "full", "half"):
            raise unknown("precision", self.precision, ("auto", "full", "half"))
        object.__setattr__(self, "weights", {model(n).name: p for n, p in self.weights.items()})

    def on(self, device: str | None) -> "Runtime":
        return replace(self, device=device or self.device)

    def checkpoints(self, specs: Iterable[object]) -> dict[str, dict[str, str]]:
        """Find or download the weights behind some models and metrics, and describe them."""
        rows = dict.fromkeys(row for spec in specs for row in rows_behind(spec))
        # CLIP last: its download is long, and pointless if another file cannot be had.
        ordered = sorted(rows, key=lambda row: row == "clip")
        return {row: locate(row, self.weights).describe() for row in ordered}
