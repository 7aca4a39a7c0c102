"""Changes that know no model. An attack that does no better than these has shown nothing."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from vqattack.attacks.budget import Delta
from vqattack.attacks.filters import blur
from vqattack.attacks.windows import Run, Window

UNSHARP_SIGMA = 1.5


def random_signs(run: Run, *shape: int) -> Tensor:
    """Return ±1. They are drawn on the CPU, so that a seed means the same on every device."""
    bits = torch.randint(2, shape, generator=run.random, dtype=torch.uint8, device="cpu")
    return bits.to(run.budget.device) * 2.0 - 1


def noise(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """Random ±ε in luma."""
    layout = run.budget.layout
    for window in windows:
        signs = random_signs(run, len(window), 1, layout.height, layout.width)
        yield window, Delta(signs * run.budget.reach)


def sharpen(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """An unsharp mask of amount 1 on luma, which the budget then clips."""
    for window in windows:
        luma = run.budget.luma(window.rgb)
        yield window, Delta(luma - blur(luma, UNSHARP_SIGMA))
