"""The one interface of codecs and defences."""

import torch
from torch import Tensor
from torch.nn import functional as F


class Transform:
    """Changes (frames, 3, height, width) RGB in [0, 1]. Global generators are seeded for it."""

    exact_gradient = True
    """Whether `forward` can be differentiated. If not, attacks take its slope to be 1."""
    frames_together = 1

    def forward(self, rgb: Tensor) -> Tensor:
        raise NotImplementedError

    def checksums(self) -> list[str]:
        """Identify code that may change between runs."""
        return []

    def __call__(self, rgb: Tensor) -> Tensor:
        return torch.cat([self._differentiably(part) for part in rgb.split(self.frames_together)])

    def _differentiably(self, rgb: Tensor) -> Tensor:
        changed = self.forward(rgb if self.exact_gradient else rgb.detach()).clamp(0, 1)
        if changed.requires_grad or not rgb.requires_grad:
            return changed
        if changed.shape != rgb.shape:
            rgb = F.interpolate(rgb, changed.shape[2:], mode="bilinear", antialias=True)
        return changed + (rgb - rgb.detach())


def to_levels(rgb: Tensor) -> Tensor:
    """Round RGB in [0, 1] to 8 bits, on the CPU."""
    return (rgb * 255).round().byte().cpu()
