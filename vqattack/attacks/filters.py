"""Small image filters, on (frames, channels, height, width)."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BUSY_LEVELS = 12


def blur(frames: Tensor, sigma: float) -> Tensor:
    """Gaussian blur with the edges repeated, so that it works at any size."""
    radius, channels = int(3 * sigma), frames.shape[1]
    places = torch.arange(-radius, radius + 1, device=frames.device)
    taps = (-(places**2) / (2 * sigma**2)).softmax(0).expand(channels, 1, 1, -1)
    padded = F.pad(frames, (radius,) * 4, mode="replicate")
    return F.conv2d(F.conv2d(padded, taps, groups=channels), taps.mT, groups=channels)


def texture_mask(rgb: Tensor) -> Tensor:
    """Return 1 where detail would hide a change, falling to 0 where the picture is flat."""
    grey = rgb.mean(1, keepdim=True)
    activity = blur((grey - blur(grey, 2)).abs(), 2)
    return (activity * 2 * 255 / _BUSY_LEVELS).clamp(max=1)
