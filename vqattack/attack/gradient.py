"""Algorithm 1 of IC2VQA, which is also the loop of every other gradient attack."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attack.budget import Delta
from vqattack.attack.filters import texture_mask
from vqattack.attack.objectives import Objective
from vqattack.attack.steps import STEPS, Adam, rate_at
from vqattack.attack.temporal import add_temporal_gradient
from vqattack.attack.windows import Run, Window, download, upload

Shares = list[Tensor]
"""δ as shares of the budget, each in [-1, 1]: see `Budget.spend`."""


def gradient_attack(
    run: Run, windows: Iterable[Window], seed: Shares | None = None
) -> Iterator[tuple[Window, Delta]]:
    """Attack each window in turn. `seed` is a first guess at one frame's δ."""
    preset, last = run.preset, None
    for window in windows:
        if last is None and preset.warm_up:  # Steps on one frame, for all to start from.
            quiet = replace(run, tick=lambda _: run.tick(0))
            seed = optimise(quiet, window[:1], starting_shares(run, 1, seed), preset.warm_up)
        shares = optimise(run, window, starting_shares(run, len(window), seed), preset.iters, last)
        last = [share[-1:].clone() for share in shares]
        seed = last if preset.start == "previous" else None
        yield window, run.budget.spend(shares)


def optimise(
    run: Run, window: Window, shares: Shares, iterations: int, previous: Shares | None = None
) -> Shares:
    """Improve a window's δ. `previous` is that of the finished frame before it."""
    preset, budget = run.preset, run.budget
    losses = _Losses(run, window, previous)
    turns = [[each] for each in run.objectives] if preset.combine == "turns" else [run.objectives]
    # A step rule for each turn, or the surrogate with the steepest gradient drowns the rest.
    rules = [STEPS[preset.step](shares, preset.momentum) for _ in turns]
    bounds = _bounds(run, window, shares)

    for iteration in range(iterations):
        rate = rate_at(preset, iteration, iterations)
        for objectives, rule in zip(turns, rules, strict=True):
            variables = [share.detach().requires_grad_() for share in shares]
            delta = budget.render(budget.spend(variables))
            gradient = losses.gradient(objectives, delta.detach(), shares)
            rule.step(torch.autograd.grad(delta, variables, gradient), rate)
            for share, (low, high) in zip(shares, bounds, strict=True):
                share.clamp_(low, high)
            run.tick(window.start + len(window) * iteration / iterations)
    return shares


def starting_shares(run: Run, frames: int, inherited: Shares | None) -> Shares:
    if inherited is not None:
        return [share.repeat(frames, 1, 1, 1) for share in inherited]
    shares = run.budget.shares(frames, colour=run.preset.chroma > 0)
    if run.preset.start == "flat" and run.budget.reach:
        shares[0].fill_(min(1 / 255 / run.budget.reach, 1))
    return shares


def _bounds(run: Run, window: Window, shares: Shares) -> list[tuple[Tensor, Tensor]]:
    main = shares[0].new_ones(())
    if run.preset.hide:
        main = 1 - run.preset.hide * (1 - texture_mask(window.rgb.clamp(0, 1)))
    colour = (run.budget.gather(main) if main.dim() else main) * run.preset.chroma
    return [(-bound, bound) for bound in (main, colour)[: len(shares)]]


class _Losses:
    """The gradient in δ of everything that one window's attack lowers."""

    def __init__(self, run: Run, window: Window, previous: Shares | None) -> None:
        self._run, self._window = run, window
        budget = run.budget
        self._previous = None if previous is None else budget.render(budget.spend(previous))
        self._references = {each: self._reference(each) for each in run.objectives}
        # Eq. 4's weights, which only the weighted sum moves.
        self._alphas = torch.ones(len(run.objectives), device=budget.device)
        self._alpha_rule = Adam([self._alphas], 0.9) if run.preset.combine == "weighted" else None

    def _reference(self, objective: Objective) -> Tensor | None:
        shared, window = self._run.references, self._window
        key = (objective.label, window.start, len(window))
        if shared is not None and key in shared:
            return shared[key]
        reference = objective.reference(
            window.budget.layout.orientation.upright(window.rgb.clamp(0, 1))
        )
        if shared is not None and reference is not None:
            shared[key] = reference
        return reference

    def gradient(self, objectives: Sequence[Objective], delta: Tensor, shares: Shares) -> Tensor:
        preset, samples = self._run.preset, delta[0].numel()
        unclipped = self._delivered(delta, shares)
        rgb = unclipped.clamp(0, 1)
        total, losses = None, []
        for index, objective in enumerate(objectives):
            loss, gradient = self._surrogate_gradient(objective, rgb)
            # Either way it is of order 1 at any frame size, far above Adam's epsilon.
            if preset.step == "sign":
                gradient /= gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
            gradient *= objective.weight * (1 if preset.step == "sign" else samples)
            if self._alpha_rule:
                gradient *= self._alphas[index]
            total = gradient if total is None else total.add_(gradient)
            losses.append(loss)
        assert total is not None
        total = total.mul_(unclipped.eq_(rgb)).sum_to_size(delta.shape)
        if self._alpha_rule:
            slope = torch.stack(losses) + (self._alphas - 1).sign()
            self._alpha_rule.step([slope], preset.rate * preset.eps)
        if preset.temporal != "none":
            # Dividing eq. 5's norm by the root of the sample count makes it an RMS.
            scale = samples**0.5 if preset.temporal == "rms" else samples
            add_temporal_gradient(total, delta, self._previous, preset.temporal_weight * scale)
        return total

    def _delivered(self, delta: Tensor, shares: Shares) -> Tensor:
        """Return the frames that a metric would get. A codec counts as having a slope of 1."""
        run, budget = self._run, self._run.budget
        if run.codec is None:
            return self._window.rgb + delta
        attacked = download(self._window.with_change(budget.spend(shares)), budget.layout)()
        return budget.to_rgb(upload(run.codec(attacked), budget.device)).contiguous()

    def _surrogate_gradient(self, objective: Objective, rgb: Tensor) -> tuple[Tensor, Tensor]:
        orientation, reference = self._run.budget.layout.orientation, self._references[objective]
        seen, shift = orientation.upright(rgb), self._run.preset.shift
        if reference is not None or not 0 < 4 * shift <= min(seen.shape[2:]):
            loss, gradient = objective.gradient(seen, reference)
        else:  # A random crop, so that δ does not depend on one network's grid of strides.
            top, left = torch.randint(
                shift + 1, (2,), generator=self._run.random, device="cpu"
            ).tolist()
            margins = (left, shift - left, top, shift - top)
            loss, gradient = objective.gradient(F.pad(seen, [-m for m in margins]), None)
            gradient = F.pad(gradient, margins)
        return loss, orientation.stored(gradient.nan_to_num_(0, 0, 0))
