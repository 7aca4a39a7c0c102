"""The white box: sign steps along a metric's own gradient, on the very frames that it will see."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from vqattack.attacks.budget import Shares
from vqattack.attacks.delivery import as_metrics_see, delivered
from vqattack.attacks.gradient.methods import WhiteBox
from vqattack.attacks.gradient.steps import Sign
from vqattack.attacks.method import Changes, Run, Windows
from vqattack.attacks.windows import Window, upload
from vqattack.errors import NoGradientError
from vqattack.metrics.base import VideoInfo
from vqattack.metrics.panel import sampled_frames

FIRST_RATE, MOMENTUM, RANDOM_MOMENTUM = 0.6, 0.5, 0.8
CHROMA_RATE = 0.5
"""Against luma's, since whatever chroma takes of the budget is lost to luma."""
SETTLED_STEPS, SETTLED_SHARE, RANDOM_SETTLED_SHARE = 3, 0.004, 0.02
NOT_FINITE = "part of its gradient is not finite"


class Climber:
    def __init__(self, run: Run, settings: WhiteBox) -> None:
        assert settings.metric is not None
        self._run, self._settings, self._metric = run, settings, run.metric(settings.metric)
        (self._objective,) = settings.objectives(run)
        self._is_random: bool | None = None
        self._had_gradient = False

    def attack(self, windows: Windows) -> Changes:
        run = self._run
        assert run.format is not None
        length = None if run.footage is None else run.footage.__len__
        frames = sampled_frames(
            self._metric, VideoInfo(run.format, length=length, sampled=run.sampled)
        )
        if frames is None:
            yield from ((window, run.budget.spend(self._climb(window))) for window in windows)
        else:
            yield from self._on_samples(windows, frames)
        if not self._had_gradient:
            raise NoGradientError(f"{self._metric.name} has no gradient: it is zero everywhere")

    def _on_samples(self, windows: Windows, frames: list[int]) -> Changes:
        """Attack the sampled frames together, as the metric takes them, and leave the rest."""
        wanted, solved = set(frames), self._solved(frames)
        for window in windows:
            shares = self._run.budget.shares(len(window), colour=self._settings.chroma > 0)
            for place in range(len(window)):
                if window.start + place in wanted:
                    for share, part in zip(shares, next(solved), strict=True):
                        share[place] = part
            yield window, self._run.budget.spend(shares)

    def _solved(self, frames: list[int]) -> Iterator[tuple[Tensor, ...]]:
        run, budget = self._run, self._run.budget
        assert run.footage is not None
        read, together = run.footage.read(frames), self._metric.frames_together or len(frames)
        for first in frames[::together]:
            window = Window(first, upload(list(islice(read, together)), budget.device), budget)
            yield from zip(*self._climb(window), strict=True)

    def _climb(self, window: Window) -> Shares:
        run, settings = self._run, self._settings
        reference = self._objective.reference(as_metrics_see(run, window.on_host()))
        shares = run.budget.shares(len(window), colour=settings.chroma > 0)
        best = [share.clone() for share in shares]
        loss, slopes = self._measure(window, shares, reference)
        if self._is_random is None:
            self._is_random = self._measure(window, shares, reference)[0] != loss
        # A random metric's gradient is averaged over more steps, and no one score can be trusted.
        steps = settings.iters * (2 if self._is_random else 1)
        momentum = RANDOM_MOMENTUM if self._is_random else MOMENTUM
        margin = RANDOM_SETTLED_SHARE if self._is_random else SETTLED_SHARE
        losses, rules = [loss], [Sign([share], momentum) for share in shares]
        for step in range(steps):
            if step == 0 and not slopes[0].any():  # The clean frame may be a peak or a plateau.
                slopes = [run.signs(*slope.shape) for slope in slopes]
            rate = FIRST_RATE * (1 - step / steps) / (2 if self._is_random else 1)
            limits = ((rate, 1), (rate * CHROMA_RATE, settings.chroma))
            for share, rule, slope, (size, most) in zip(
                shares, rules, slopes, limits, strict=False
            ):
                rule.step([slope], size)
                share.clamp_(-most, most)
            loss, slopes = self._measure(window, shares, reference)
            if self._is_random or loss < min(losses):
                best = [share.clone() for share in shares]
            losses.append(loss)
            run.tick(window.start + len(window) * step / steps)
            if _has_settled(losses, margin) and (loss < losses[0] or not slopes[0].any()):
                break
        return best

    def _measure(
        self, window: Window, shares: Shares, reference: Tensor | None
    ) -> tuple[float, list[Tensor]]:
        """Return the loss as delivered, and its slope. Rounding and codecs count as slope 1."""
        run, budget = self._run, self._run.budget
        variables = [share.detach().requires_grad_() for share in shares]
        frames = delivered(run, window, budget.spend(shares), self._settings.survive)
        loss, gradient = self._objective.gradient(as_metrics_see(run, frames), reference)
        if shares[0].any() and not gradient.isfinite().all():
            run.log.doubts.add(NOT_FINITE)
        gradient = budget.layout.orientation.stored(gradient.nan_to_num_(0, 0, 0))
        largest = gradient.abs().amax((1, 2, 3), keepdim=True)
        self._had_gradient |= bool(largest.any())
        # In two stages, since the gradient of a saturated score can be too small to average.
        gradient = gradient / largest.where(largest > 0, 1)
        gradient /= gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-12)
        change = budget.render(budget.spend(variables))
        slopes = torch.autograd.grad(change, variables, gradient.sum_to_size(change.shape))
        return float(loss.nan_to_num(math.inf, math.inf, -math.inf)), list(slopes)


def _has_settled(losses: list[float], margin: float) -> bool:
    recent = losses[-SETTLED_STEPS:]
    spread, gain = max(recent) - min(recent), losses[0] - min(losses)
    return len(losses) > SETTLED_STEPS and spread <= margin * gain
