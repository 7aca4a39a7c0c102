"""Algorithm 1 of IC2VQA, which is also the loop of the directed attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vqattack.attacks.budget import Shares
from vqattack.attacks.gradient.losses import Losses
from vqattack.attacks.gradient.methods import Gradient
from vqattack.attacks.gradient.objectives import Objective
from vqattack.attacks.gradient.steps import STEPS, rate_at
from vqattack.attacks.method import Changes, Run, Windows
from vqattack.attacks.windows import Window
from vqattack.transforms.filters import texture_mask


@dataclass(frozen=True)
class Optimiser:
    run: Run
    settings: Gradient
    objectives: Sequence[Objective]

    def attack(self, windows: Windows, guess: Shares | None = None) -> Changes:
        """Attack each window in turn. `guess` is a first guess at one frame's δ."""
        settings, overlap = self.settings, self.settings.overlap
        previous = settings.start == "previous"
        finished: Shares | None = None
        carried: Shares = []
        for window in windows:
            if finished is None and settings.warm_up:  # Steps on one frame, for all to start from.
                guess = self.aside().optimise(window[:1], self.start(1, guess), settings.warm_up)
            shares = self.start(len(window), guess)
            for share, kept in zip(shares, carried, strict=False):
                share[:overlap] = kept
            shares = self.optimise(window, shares, settings.iters, finished)
            done = max(len(window) - overlap, 1)
            finished = [share[done - 1 : done].clone() for share in shares]
            carried = [share[done:].clone() for share in shares] if overlap else []
            # Fading, since what no longer fits the picture is only noise.
            guess = [s[-1:] * settings.carry for s in shares] if previous else None
            yield window, self.run.budget.spend(shares)

    def aside(self, **changes: object) -> "Optimiser":
        """Return an optimiser for work that is no progress through the video."""
        run = replace(self.run, tick=lambda _: self.run.tick(0), clean_features=None)
        return Optimiser(run, replace(self.settings, **changes), self.objectives)  # type: ignore[arg-type]

    def optimise(
        self, window: Window, shares: Shares, iterations: int, previous: Shares | None = None
    ) -> Shares:
        """Improve a window's δ. `previous` is that of the finished frame before it."""
        settings, objectives = self.settings, self.objectives
        losses = Losses(self.run, settings, objectives, window, previous)
        turns = [[each] for each in objectives] if settings.combine == "turns" else [objectives]
        # A step rule for each turn, or the surrogate with the steepest gradient drowns the rest.
        rules = [STEPS[settings.step](shares, settings.momentum) for _ in turns]
        bounds = self.bounds(window)[: len(shares)]

        for iteration in range(iterations):
            rate = rate_at(settings, iteration, iterations)
            for turn, rule in zip(turns, rules, strict=True):
                rule.step(losses.gradient(turn, shares), rate)
                for share, bound in zip(shares, bounds, strict=True):
                    share.clamp_(-bound, bound)  # type: ignore[arg-type]
                self.run.tick(window.start + len(window) * iteration / iterations)
        return shares

    def start(self, frames: int, guess: Shares | None = None) -> Shares:
        if guess is not None:
            return [share.repeat(frames, 1, 1, 1) for share in guess]
        budget = self.run.budget
        shares = budget.shares(frames, colour=self.settings.chroma > 0)
        if self.settings.start == "flat" and budget.reach:
            shares[0].fill_(min(1 / 255 / budget.reach, 1))
        return shares

    def bounds(self, window: Window) -> list[Tensor | float]:
        """Return how much of the budget luma and chroma may take."""
        hide, chroma = self.settings.hide, self.settings.chroma
        if not hide:
            return [1.0, chroma]
        main = 1 - hide * (1 - texture_mask(torch.clamp(window.rgb, 0, 1)))
        return [main, self.run.budget.gather(main) * chroma]
