"""A differentiable stand-in for a codec, by which a filter pays for the bits that it adds."""

import math
import random

import torch
from torch import Tensor
from torch.nn import functional as F

STEPS = (20 / 219, 80 / 219)
"""Quantiser steps for luma in [0, 1], about those of x264 at QP 30 to 42."""


def compressed(luma: Tensor) -> tuple[Tensor, Tensor]:
    """Fade the 8x8 DCT coefficients that are small beside a random step.

    Return the result, and for each frame a proxy for its bits. Sides must be whole blocks.
    """
    places = torch.arange(8.0, device=luma.device)
    cosines = F.normalize(torch.cos(math.pi * (places + 0.5) * places[:, None] / 8), dim=1)
    basis, step = torch.kron(cosines, cosines), math.exp(random.uniform(*map(math.log, STEPS)))
    mean, detail = (F.pixel_unshuffle(luma, 8).permute(0, 2, 3, 1) @ basis.T).split([1, 63], -1)
    energy = (detail / step).square()
    kept = torch.cat([mean, detail * energy / (energy + 0.3)], -1) @ basis
    return F.pixel_shuffle(kept.permute(0, 3, 1, 2), 8), energy.log1p().mean((1, 2, 3)) + 0.002
