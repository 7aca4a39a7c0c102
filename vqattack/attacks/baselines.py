"""Published attacks to compare with. They work in RGB; the budget then fits them to the planes."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.budget import Delta
from vqattack.attacks.controls import random_signs
from vqattack.attacks.windows import Run, Window

SQUARE_AREA, SQUARE_HALVINGS = 0.05, (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
CELL = 56
IOI_STEP, IOI_KEPT = 0.1, 0.07


def _below(run: Run, limit: int) -> int:
    return int(torch.randint(max(limit, 1), (), generator=run.random, device="cpu"))


def _can_ask(run: Run) -> bool:
    return run.oracle is not None and not run.oracle.spent


def square(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """Square Attack (Andriushchenko et al. 2020), with one δ and `iters` queries to a window."""
    budget, steps = run.budget, run.preset.iters
    height, width = budget.layout.height, budget.layout.width
    signs = random_signs(run, 1, 3, 1, width).repeat(1, 1, height, 1)

    def change(pattern: Tensor) -> Delta:
        return budget.from_rgb(pattern * budget.reach)

    for window in windows:
        best = run.ask(window, change(signs)) if _can_ask(run) else math.inf
        for step in range(steps - 1):
            if not _can_ask(run):
                break
            area = SQUARE_AREA / 2 ** bisect_left(SQUARE_HALVINGS, 10_000 * step // steps)
            side = max(min(round(math.sqrt(area * height * width)), height - 1, width - 1), 1)
            top, left = _below(run, height - side), _below(run, width - side)
            trial = signs.clone()
            while torch.equal(trial, signs):
                trial[..., top : top + side, left : left + side] = random_signs(run, 3, 1, 1)
            if (score := run.ask(window, change(trial))) > best:
                best, signs = score, trial
            run.tick(window.start + len(window) * step / steps)
        yield window, change(signs)


def attackvqa(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """AttackVQA's black-box search (Zhang et al. 2023), with `iters` as its query setting N."""
    for window in windows:
        changes = [_search_cells(run, window[index : index + 1]) for index in range(len(window))]
        yield window, run.budget.from_rgb(torch.cat(changes))


def _search_cells(run: Run, frame: Window) -> Tensor:
    budget, change = run.budget, torch.zeros_like(frame.rgb)
    rows, columns = budget.layout.height // CELL, budget.layout.width // CELL
    cells = torch.randperm(3 * rows * columns, generator=run.random, device="cpu")
    if not len(cells) or not _can_ask(run):
        return change
    best = run.ask(frame, budget.from_rgb(change))
    for group in cells.split(max(len(cells) // run.preset.iters, 1)):
        pattern, patch = random_signs(run, CELL, CELL) * budget.reach, torch.zeros_like(change)
        for cell in group.tolist():
            channel, place = divmod(cell, rows * columns)
            top, left = (CELL * index for index in divmod(place, columns))
            patch[0, channel, top : top + CELL, left : left + CELL] = pattern
        for trial in (change - patch, change + patch):
            if not _can_ask(run):
                return change
            if (score := run.ask(frame, budget.from_rgb(trial))) > best:
                best, change = score, trial
                break
        run.tick(frame.start)
    return change


def ioi(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """IOI (Shumitskaya et al. 2024): one sign step, kept in weak frequencies and busy regions."""
    orientation = run.budget.layout.orientation
    for window in windows:
        clean = window.rgb.clamp(0, 1)
        seen = orientation.upright(clean)
        slopes = [
            each.weight * each.gradient(seen, each.reference(seen))[1] for each in run.objectives
        ]
        slope = orientation.stored(torch.stack(slopes).sum(0))
        step = (clean - IOI_STEP * slope.sign()).clamp(0, 1) - clean
        magnitudes = torch.fft.fft2(clean).abs()
        rank = int((1 - IOI_KEPT) * clean[0, 0].numel()) + 1
        threshold = magnitudes.flatten(2).kthvalue(rank, dim=2).values[..., None, None]
        detail = torch.fft.ifft2(torch.fft.fft2(step) * (magnitudes < threshold)).real
        change = (_ioi_weights(clean) * detail).clamp(-run.budget.reach, run.budget.reach)
        yield window, run.budget.from_rgb(change)


def _ioi_weights(clean: Tensor) -> Tensor:
    if min(clean.shape[2:]) < 3:
        return torch.zeros_like(clean)
    mean = F.avg_pool2d(clean, 3, 1)
    variance = F.avg_pool2d(clean.square(), 3, 1) - mean.square()
    # Below a tenth of a level, the variance is only float32's rounding.
    deviation = F.threshold(variance, (0.1 / 255) ** 2, 0).sqrt()
    weights = F.pad(deviation / mean.clamp_min(1e-6), (1, 1, 1, 1))
    weights /= weights.amax((1, 2, 3), keepdim=True).clamp_min(1e-12)
    return F.threshold(weights, 0.01, 0).sqrt()
