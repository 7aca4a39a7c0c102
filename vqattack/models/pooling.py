"""Statistics of feature maps over the picture."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def means(features: Tensor) -> Tensor:
    return features.mean((2, 3), dtype=torch.float32)


def means_and_spreads(features: Tensor) -> Tensor:
    """Return each channel's spatial mean, then its unbiased standard deviation, in float32."""
    places = features.flatten(2).transpose(1, 2).float()
    mean = places.mean(1, keepdim=True)
    variance = (places - mean).square().sum(1) / max(places.shape[1] - 1, 1)
    # A dead channel has no spread, where the root's slope is infinite.
    return torch.cat([mean[:, 0], (variance + 1e-12).sqrt()], dim=1)


class Pooled(nn.Module):
    """The pooled statistics of some of a network's stages, side by side."""

    def __init__(
        self, trunk: Any, taps: Sequence[str], statistic: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.trunk, self.taps, self.statistic = trunk, taps, statistic

    def forward(self, rgb: Tensor) -> Tensor:
        stages = self.trunk.walk(rgb)
        return torch.cat([self.statistic(x) for name, x in stages if name in self.taps], dim=1)
