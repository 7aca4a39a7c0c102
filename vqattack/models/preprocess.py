"""What models do to a frame before their first layer. All of it stays in float32."""

from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor, nn

Statistics = tuple[tuple[float, float, float], tuple[float, float, float]]
Kernel = Literal["bilinear", "bicubic"]

IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP: Statistics = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
INCEPTION: Statistics = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
UNCHANGED: Statistics = ((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))


class Normalise(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        mean, std = torch.tensor(statistics).view(2, 3, 1, 1)
        self.register_buffer("shift", -mean / std)
        self.register_buffer("scale", 1 / std)

    def forward(self, rgb: Tensor) -> Tensor:
        return (rgb * self.scale).add_(self.shift)


@lru_cache(maxsize=16)
def _resampler(
    length: int, resized: int, kept: int, kernel: Kernel, device: torch.device
) -> tuple[Tensor, int]:
    """Return the matrix that resizes one axis and crops its centre, and its first input index."""
    with torch.inference_mode(False):
        scale = length / resized
        rows = torch.arange(kept, dtype=torch.float64) + round((resized - kept) / 2)
        x = ((rows[:, None] + 0.5) * scale - torch.arange(length) - 0.5).abs() / max(scale, 1)
        if kernel == "bilinear":
            weights = (1 - x).clamp_min(0)
        else:  # Keys' cubic with a = -0.5, as in Pillow and antialiased torchvision.
            far = (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
            weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
        used = weights.any(0).nonzero()
        first, last = int(used[0]), int(used[-1])
        weights = weights[:, first : last + 1]
        return (weights / weights.sum(1, keepdim=True)).float().to(device), first


class ResizeAndCrop(nn.Module):
    """Resize the shorter side to `side` and crop the centre, as two small matrix products."""

    def __init__(self, side: int, kernel: Kernel) -> None:
        super().__init__()
        self.side, self.kernel = side, kernel

    def forward(self, rgb: Tensor) -> Tensor:
        shorter = min(rgb.shape[2:])
        (down, top), (across, left) = (
            _resampler(n, int(self.side * n / shorter), self.side, self.kernel, rgb.device)
            for n in rgb.shape[2:]
        )
        seen = rgb[:, :, top : top + down.shape[1], left : left + across.shape[1]]
        return down @ (seen @ across.T)
