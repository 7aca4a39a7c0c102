"""Steering a directed attack by one metric's scores.

The queries go first to mixing the attack's own change with cheap looks, then to turning its
direction, and last to checking the result on other frames.
"""

from dataclasses import replace
from itertools import chain, cycle
from typing import NamedTuple

import torch
from torch import Tensor

from vqattack.attacks.budget import Shares
from vqattack.attacks.gradient.directions import DirectionSearch
from vqattack.attacks.gradient.loop import Optimiser
from vqattack.attacks.looks import looks, mixed
from vqattack.attacks.method import Changes, Delta, Windows
from vqattack.attacks.queries import Queries
from vqattack.attacks.windows import Window, upload
from vqattack.video.read.footage import is_flat

STEPS, RATE = 6, 0.5
"""For each new direction, from the best δ so far: large steps, so that it shows."""
MIXING_SHARE, LOOK_WEIGHT = 0.35, 0.7
FEWEST_TO_CHECK = 12


class _Recipe(NamedTuple):
    direction: Tensor
    weights: list[float]
    """Of the attack's own change, then of each look."""
    guess: Shares | None


def steered(optimiser: Optimiser, windows: Windows) -> Changes:
    run, budget, windows = optimiser.run, optimiser.run.budget, iter(windows)
    steering = _Steering(optimiser)
    if run.footage is not None:
        frames = list(run.footage.read(run.footage.typical(3, runs=3)))
        yield from steering.attack(Window(0, upload(frames, budget.device), budget), windows)
        return
    for window in windows:  # A stream cannot look ahead, so wait for a picture to learn from.
        if not is_flat(window[len(window) // 2 :].on_host()[0], budget.layout):
            yield from steering.attack(window, chain([window], windows))
            return
        yield from optimiser.attack([window])


class _Steering:
    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser, self._budget = optimiser, optimiser.run.budget
        self._probe = optimiser.aside(rate=RATE, survive=None)
        self._ask, self._looks = Queries(optimiser.run, optimiser.settings), looks(optimiser.run)
        self._own = [1.0] + [0.0] * len(self._looks)

    def attack(self, sample: Window, windows: Windows) -> Changes:
        """Learn from the middle frame of `sample`, check on its first and last, then attack."""
        frame = sample[len(sample) // 2 :][:1]
        self._search = DirectionSearch(self._optimiser.objectives, frame.shown)
        unsteered = _Recipe(self._search.prior, self._own, None)
        checks = 3 if self._ask.left >= FEWEST_TO_CHECK else 0
        recipes = self._learn(frame, int(self._ask.left) - checks)
        if checks:
            others = sample[:: max(len(sample) - 1, 1)]
            recipes = [max([unsteered, *recipes], key=lambda each: self._check(others, each))]
        direction, weights, guess = recipes[0]
        self._search.aim(direction)
        if not weights[0]:
            return ((window, self._mix(window, None, weights)) for window in windows)
        changes = self._optimiser.attack(windows, guess)
        return ((window, self._mix(window, own, weights)) for window, own in changes)

    def _learn(self, frame: Window, queries: int) -> list[_Recipe]:
        """Return the likeliest recipe, and the best that was seen."""
        search, probe, budget = self._search, self._probe, self._budget
        shares = probe.optimise(frame, probe.start(1), STEPS)
        best = _Recipe(search.prior, self._own, shares)
        record = self._score(frame, budget.spend(shares))
        if queries >= FEWEST_TO_CHECK - 3:
            best, record = self._mixing(frame, best, record, round(queries * MIXING_SHARE))
        queries -= self._optimiser.run.log.queries or 0
        if not best.weights[0]:  # The metric has no taste for what the surrogates make.
            best, _ = self._mixing(frame, best, record, queries, LOOK_WEIGHT / 2)
            return [best, best]
        for query in range(queries):
            search.aim(direction := search.propose(query / queries, probe.run.random))
            shares = probe.optimise(frame, probe.start(1, best.guess), STEPS)
            delta = self._mix(frame, budget.spend(shares), best.weights)
            score = self._score(frame, delta)
            search.learn(replace(frame, planes=frame.with_change(delta)).shown, score)
            if score > record:
                best, record = _Recipe(direction, best.weights, shares), score
        return [best._replace(direction=search.belief), best]

    def _mixing(
        self, frame: Window, best: _Recipe, record: float, queries: int, step: float = LOOK_WEIGHT
    ) -> tuple[_Recipe, float]:
        """Change one weight at a time, either way, and keep what helps."""
        assert best.guess is not None
        own, count = self._budget.spend(best.guess), len(best.weights)
        order = cycle([*range(1, count), 0])
        while queries > 0:
            index = next(order)
            tries = (-1.0, -2.0) if index == 0 else (step, -step)
            step *= 0.7 if index == 0 else 1
            for change in tries[:queries]:
                weights = [w + change * (n == index) for n, w in enumerate(best.weights)]
                queries -= 1
                if (score := self._score(frame, self._mix(frame, own, weights))) > record:
                    best, record = best._replace(weights=weights), score
                    break
            self._probe.run.tick(0)
        return best, record

    def _check(self, frames: Window, recipe: _Recipe) -> float:
        self._search.aim(recipe.direction)
        own = None
        if recipe.weights[0]:
            ((_, own),) = self._optimiser.aside(overlap=0).attack([frames], recipe.guess)
        return self._score(frames, self._mix(frames, own, recipe.weights))

    def _mix(self, window: Window, own: Delta | None, weights: list[float]) -> Delta:
        if own is not None and weights == self._own:
            return own
        budget = self._budget
        changes = [None if own is None else budget.render(own) / budget.reach]
        changes += [
            look(window) if w else None for look, w in zip(self._looks, weights[1:], strict=True)
        ]
        if not any(weights):
            return Delta(torch.zeros_like(window.rgb[:, :1]))
        bound = self._optimiser.bounds(window)[0]
        return budget.from_rgb(mixed(changes, weights) * (bound * budget.reach))

    def _score(self, frames: Window, delta: Delta) -> float:
        """Ask about some frames, each held still for as long as the metric may need."""
        run = self._optimiser.run
        hold = -(-(self._ask.metric.frames_together or 4) // len(frames))
        parts = [
            part if part is None or len(part) == 1 else part.repeat_interleave(hold, 0)
            for part in delta
        ]
        held = Window(0, [plane.repeat_interleave(hold, 0) for plane in frames.planes], run.budget)
        return self._ask(held, Delta(*parts))  # type: ignore[arg-type]
