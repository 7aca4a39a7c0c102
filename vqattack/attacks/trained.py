"""A filter that was trained once, and attacks in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqattack.attacks.method import Changes, Delta, Goal, Method, Run, Windows, frames_within
from vqattack.models.filter_file import read_record
from vqattack.models.identity import Identity
from vqattack.models.imports import Spec
from vqattack.system.schema import check_fields

if TYPE_CHECKING:
    from torch import Tensor

    from vqattack.attacks.windows import Window
    from vqattack.models.filter import Filter

_CPU_PIXELS, _GPU_PIXELS, _LONGEST_WINDOW = 960 * 540, 4 * 1920 * 1080, 4


def shipped_folder() -> Path:
    """Return where the built-in presets and their filters are: in the wheel, or in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_presets" if (package / "_presets").is_dir() else package.parent / "presets"


@dataclass(frozen=True, kw_only=True)
class Trained(Method):
    file: str

    def __post_init__(self) -> None:
        check_fields(self)
        _ = self.record

    @cached_property
    def record(self) -> dict[str, Any]:
        return read_record(Path(self.file))

    @property
    def goal(self) -> Goal:
        return "lower" if self.record["objective"].get("goal") == "lower" else "raise"

    def network(self, run: Run) -> "Filter":
        from vqattack.models.filter import load_filter

        models = run.models
        return models.once(
            lambda: load_filter(Path(self.file)).to(models.device), "filter", self.file
        )

    def load(self, run: Run) -> None:
        self.network(run)

    def window(self, run: Run) -> int:
        pixels = _CPU_PIXELS if run.budget.device.type == "cpu" else _GPU_PIXELS
        return frames_within(pixels, run.budget.layout, _LONGEST_WINDOW)

    def perturb(self, run: Run, windows: Windows) -> Changes:
        for window in windows:
            yield window, Delta(self.change(run, window))

    def change(self, run: Run, window: "Window") -> "Tensor":
        """Return a window's change in whole codes."""
        budget, turn = run.budget, run.budget.layout.orientation
        luma = window.planes[0]
        if budget.layout.colour == "rgb":
            luma = budget.brightness(window.planes)[:, 0] * budget.layout.peak
        codes = self.network(run).codes(turn.upright(luma).contiguous(), budget.grey, budget.steps)
        return turn.stored(codes)[:, None]

    @property
    def files(self) -> dict[str, Path]:
        return {f"{Path(self.file).stem} filter": Path(self.file)}

    @property
    def learned_from(self) -> Sequence[Identity]:
        return [Identity.restored(each) for each in self.record["learned_from"]]

    def known_metrics(self, identify: Callable[[Spec], Identity]) -> Sequence[Identity]:
        return [Identity.restored(each) for each in self.record["metrics"]]
