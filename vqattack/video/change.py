"""How far one video lies from another, in the 8-bit RGB that metrics read."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


def decibels(mean_square: float) -> float:
    """Return the PSNR of a mean squared error in 8-bit levels."""
    return 10 * math.log10(255**2 / mean_square) if mean_square else math.inf


@dataclass(frozen=True)
class Change:
    max_change: int
    """The largest change of any sample, in levels."""
    psnr: float
    """In decibels; infinite for identical frames."""
    flicker: float | None
    """The RMS of δ's change between frames, in levels; None for a single frame."""


class ChangeMeter:
    def __init__(self) -> None:
        self._frames = 0
        self._largest = self._squares = self._steps = 0.0
        self._previous: Tensor | None = None

    def add(self, clean: Tensor, attacked: Tensor) -> None:
        delta = attacked.float().sub_(clean)
        low, high = torch.aminmax(delta)
        step = delta[:0].sum() if self._previous is None else self._previous.sub_(delta).square_()
        largest, square, steps = torch.stack(
            [high.maximum(-low), delta.square().mean(), step.mean()]
        ).tolist()
        self._largest = max(self._largest, largest)
        self._squares, self._steps = self._squares + square, self._steps + steps
        self._frames, self._previous = self._frames + 1, delta

    def result(self) -> Change:
        flicker = math.sqrt(self._steps / (self._frames - 1)) if self._frames > 1 else None
        return Change(int(self._largest), decibels(self._squares / self._frames), flicker)
