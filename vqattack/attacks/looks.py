"""A few cheap ways to change a picture, to which almost any metric responds."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from vqattack.attacks.method import Run
from vqattack.attacks.trained import Trained, shipped_folder
from vqattack.attacks.windows import Window
from vqattack.transforms.filters import blur

Look = Callable[[Window], Tensor]
"""Gives a change in RGB, as shares of the budget. Its opposite is a look too."""


def looks(run: Run) -> list[Look]:
    """Return the looks, the likeliest to help first."""
    budget, layout = run.budget, run.budget.layout
    grain = run.signs(1, 1, layout.height, layout.width)

    def luma(window: Window) -> Tensor:
        return budget.brightness(window.planes)

    def detail(sigma: float, gain: float) -> Look:
        return lambda window: (luma(window) - blur(luma(window), sigma)) * (gain / budget.reach)

    def contrast(window: Window) -> Tensor:
        spread, mean = torch.std_mean(luma(window), (1, 2, 3), correction=0, keepdim=True)
        return (luma(window) - mean) / spread.clamp_min(0.02)

    def saturation(window: Window) -> Tensor:
        return (window.rgb - luma(window)) * (0.4 / budget.reach)

    def warmth(window: Window) -> Tensor:
        return window.rgb.new_tensor([1, 0, -1]).view(1, 3, 1, 1)

    def trained(name: str) -> Look:
        method = Trained(file=str(shipped_folder() / f"{name}.safetensors"))
        return lambda window: method.change(run, window) / budget.steps

    return [
        trained("instant"),
        trained("vmaf-boost"),
        detail(1, 1),  # Its opposite removes noise.
        detail(4, 1),
        contrast,
        lambda window: torch.ones_like(grain),
        lambda window: grain / 2,
        *([saturation, warmth] if layout.colour != "grey" else []),
    ]


def mixed(changes: Sequence[Tensor | None], weights: Sequence[float]) -> Tensor:
    """Return a weighted sum of changes, clipped to the budget. Those of no weight may be None."""
    parts = [
        w * c.clamp(-1, 1) for c, w in zip(changes, weights, strict=True) if w and c is not None
    ]
    return torch.stack(torch.broadcast_tensors(*parts)).sum(0).clamp_(-1, 1)
