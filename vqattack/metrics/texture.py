"""TiVQA's texture image: local binary patterns with ten neighbours at a radius of four."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

NEIGHBOURS, RADIUS = 10, 4


def grey(levels: Tensor) -> Tensor:
    """OpenCV's conversion, with red and blue swapped as they were when TiVQA was trained."""
    red, green, blue = levels.int()
    return (3735 * red + 19235 * green + 9798 * blue + 16384) >> 15


def _sample(padded: Tensor, offset: float, axis: int) -> Tensor:
    """Interpolate along one axis exactly as scikit-image does, since ties decide bits."""
    length = padded.shape[axis] - 2 * RADIUS
    places = torch.arange(length, dtype=torch.float64, device=padded.device) + offset
    share = (places - places.floor()).unsqueeze(1 - axis)
    before = padded.narrow(axis, RADIUS + math.floor(offset), length)
    after = padded.narrow(axis, RADIUS + math.ceil(offset), length)
    return (1 - share) * before + share * after


def texture(image: Tensor) -> Tensor:
    """Return a grey image's codes modulo 256: TiVQA's cast to 8 bits loses the last two."""
    centre = (image.cpu() if image.is_mps else image).double()  # MPS has no float64.
    padded = F.pad(centre, (RADIUS,) * 4)
    codes = torch.zeros_like(centre, dtype=torch.uint8)
    for bit in range(8):
        angle = 2 * math.pi * bit / NEIGHBOURS
        down, right = round(-RADIUS * math.sin(angle), 5), round(RADIUS * math.cos(angle), 5)
        codes |= (_sample(_sample(padded, right, 1), down, 0) >= centre).byte() << bit
    return codes.to(image.device)
