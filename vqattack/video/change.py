"""How far one video lies from another, in the 8-bit RGB that metrics read."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vqattack.planes import Rgb

_BAND_SAMPLES = 1 << 18
_EXACT_IN_FLOAT32 = 1 << 24


def decibels(mean_square: float) -> float:
    """Return the PSNR of a mean squared error in 8-bit levels."""
    return 10 * math.log10(255**2 / mean_square) if mean_square else math.inf


def _bands(frame: np.ndarray) -> list[slice]:
    """Cut a frame into runs of rows that are small enough to stay in the processor's cache."""
    rows = max(_BAND_SAMPLES // frame[0].size, 1)
    return [slice(start, start + rows) for start in range(0, len(frame), rows)]


def distance(a: Rgb, b: Rgb) -> Rgb:
    """Return how far apart each pair of samples is."""
    larger = np.maximum(a, b)
    larger -= np.minimum(a, b)
    return larger


def amplified(clean: Rgb, attacked: Rgb) -> tuple[Rgb, int]:
    """Return a picture of the difference around mid-grey, and by how much it is amplified."""
    difference = attacked.astype(np.int16) - clean
    factor = max(127 // max(int(np.abs(difference).max()), 1), 1)
    return (128 + factor * difference).clip(0, 255).astype(np.uint8), factor


class Difference(NamedTuple):
    """One frame's δ, in levels."""

    rows: npt.NDArray[np.signedinteger]
    largest: int

    @classmethod
    def between(cls, clean: Rgb, attacked: Rgb) -> "Difference":
        rows, largest = np.empty(clean.shape, np.uint8), 0
        for band in _bands(clean):
            largest = max(largest, int(distance(clean[band], attacked[band]).max()))
            np.subtract(attacked[band], clean[band], out=rows[band])
        # A small difference that wrapped round reads right as a signed byte.
        signed = rows.view(np.int8) if largest < 128 else attacked.astype(np.int16) - clean
        return cls(signed.reshape(len(clean), -1), largest)


@dataclass(frozen=True)
class Change:
    max_change: int
    """The largest change of any sample, in levels."""
    psnr: float
    """In decibels; infinite for identical frames."""
    flicker: float | None
    """The RMS of δ's change between frames, in levels; None for a single frame."""


class ChangeMeter:
    """Sums in whole numbers, so that its figures are the same on every machine."""

    def __init__(self) -> None:
        self._frames = self._largest = self.squares = self._steps = self._last_squares = 0
        self._last: Difference | None = None

    def add(self, clean: Rgb, attacked: Rgb) -> None:
        self.add_difference(Difference.between(clean, attacked))

    def add_difference(self, delta: Difference) -> None:
        self._largest = max(self._largest, delta.largest)
        # Floats multiply fastest, and are exact while a row's sum is small enough.
        fits = delta.rows.shape[1] * self._largest**2 <= _EXACT_IN_FLOAT32
        kind = np.float32 if fits else np.float64
        squares = products = 0
        for band in _bands(delta.rows):
            rows = delta.rows[band].astype(kind)
            squares += _dot(rows, rows)
            if self._last:
                products += _dot(rows, self._last.rows[band].astype(kind))
        if self._last:
            self._steps += squares - 2 * products + self._last_squares  # The sum of (a - b)².
        self._frames, self.squares = self._frames + 1, self.squares + squares
        self._last, self._last_squares = delta, squares

    def result(self) -> Change:
        assert self._last
        size, steps = self._last.rows.size, self._frames - 1
        flicker = math.sqrt(self._steps / (steps * size)) if steps else None
        return Change(self._largest, decibels(self.squares / (self._frames * size)), flicker)


def mean_square(clean: Rgb, attacked: Rgb) -> float:
    meter = ChangeMeter()
    meter.add(clean, attacked)
    return meter.squares / clean.size


def _dot(a: np.ndarray, b: np.ndarray) -> int:
    return int(np.vecdot(a, b).sum(dtype=np.float64))
