"""Algorithm 1 of IC2VQA, which is also the loop of every other gradient attack."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torch import Tensor

from vqattack.attacks.budget import Delta, Shares
from vqattack.attacks.filters import texture_mask
from vqattack.attacks.losses import Losses
from vqattack.attacks.steps import STEPS, rate_at
from vqattack.attacks.windows import Run, Window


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
    preset, losses = run.preset, Losses(run, window, previous)
    turns = [[each] for each in run.objectives] if preset.combine == "turns" else [run.objectives]
    # A step rule for each turn, or the surrogate with the steepest gradient drowns the rest.
    rules = [STEPS[preset.step](shares, preset.momentum) for _ in turns]
    bounds = _bounds(run, window, shares)

    for iteration in range(iterations):
        rate = rate_at(preset, iteration, iterations)
        for objectives, rule in zip(turns, rules, strict=True):
            rule.step(losses.gradient(objectives, shares), rate)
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
