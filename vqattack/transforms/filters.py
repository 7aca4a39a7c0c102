"""Small image filters, on (frames, channels, height, width)."""

import math

from torch import Tensor
from torch.nn import functional as F

_BUSY_LEVELS = 12


def luma(rgb: Tensor) -> Tensor:
    """By BT.601's weights."""
    red, green, blue = rgb.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def gaussian(frames: Tensor, sigma: float, radius: int) -> Tensor:
    """Gaussian blur without padding, so each side loses `radius` pixels."""
    bell = [math.exp(-(place**2) / (2 * sigma**2)) for place in range(-radius, radius + 1)]
    first, *rest = (height / sum(bell) for height in bell)
    for axis in (3, 2):  # Sums of shifted frames: on few channels, twice as fast as a convolution.
        length = frames.shape[axis] - 2 * radius
        total = frames.narrow(axis, 0, length) * first
        for shift, weight in enumerate(rest, 1):
            total.add_(frames.narrow(axis, shift, length), alpha=weight)
        frames = total
    return frames


def blur(frames: Tensor, sigma: float) -> Tensor:
    """Gaussian blur with the edges repeated, so that it works at any size."""
    radius = max(int(3 * sigma), 1)
    return gaussian(F.pad(frames, (radius,) * 4, mode="replicate"), sigma, radius)


def texture_mask(rgb: Tensor) -> Tensor:
    """Return 1 where detail would hide a change, falling to 0 where the picture is flat."""
    grey = rgb.mean(1, keepdim=True)
    activity = blur((grey - blur(grey, 2)).abs(), 2)
    return (activity * 2 * 255 / _BUSY_LEVELS).clamp(max=1)
