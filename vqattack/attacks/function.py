"""A user's attack in its simplest form: a function from a clip and a budget to a clip."""

from collections.abc import Callable
from typing import Any

from vqattack.attacks.method import Changes, Method, Run, Windows
from vqattack.errors import MetricError
from vqattack.models.imports import name_of


class FromFunction(Method):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        vars(self)["threat_model"] = getattr(function, "threat_model", None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FromFunction) and self.function == other.function

    def perturb(self, run: Run, windows: Windows) -> Changes:
        import torch

        from vqattack.system.hardware import seeded

        for window in windows:
            clean = window.shown.contiguous()
            with seeded(run.below(1 << 62), clean.device):
                attacked = torch.as_tensor(self.function(clean.clone(), run.budget.eps)).detach()
            if attacked.shape != clean.shape or not attacked.is_floating_point():
                raise MetricError(
                    f"{name_of(self.function)} must return floats in the shape {tuple(clean.shape)}"
                    f", not {attacked.dtype} in {tuple(attacked.shape)}"
                )
            if attacked.isnan().any():
                raise MetricError(f"{name_of(self.function)} returned NaN")
            change = (attacked.to(clean) - clean).clamp(-run.budget.reach, run.budget.reach)
            yield window, run.budget.from_shown(change)
