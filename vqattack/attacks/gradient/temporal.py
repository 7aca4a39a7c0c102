"""The temporal loss (eq. 5), which keeps δ from flickering."""

import torch
from torch import Tensor


def add_temporal_gradient(
    gradient: Tensor, delta: Tensor, previous: Tensor | None, weight: float
) -> None:
    """Add the gradient of the summed ‖δ(i+1) - δ(i)‖₂, times `weight`, to `gradient`.

    `previous`, the last finished frame's δ, is a fixed neighbour of the window's first.
    """
    if previous is not None:
        gradient[:1].add_(_unit(delta[:1] - previous), alpha=weight)
    if len(delta) > 1:
        pull = _unit(delta[1:] - delta[:-1])
        gradient[1:].add_(pull, alpha=weight)
        gradient[:-1].sub_(pull, alpha=weight)


def _unit(differences: Tensor) -> Tensor:
    rows = torch.linalg.vector_norm(differences, dim=3, keepdim=True)
    norm = torch.linalg.vector_norm(rows, dim=(1, 2), keepdim=True)
    # Equal neighbours, as at the start, pull nowhere.
    return differences.div_(norm.clamp_min(1e-6))
