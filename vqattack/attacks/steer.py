"""Turning the quality directions towards what one metric rewards, from its scores alone.

Each query tries a direction on one frame. A ridge regression from the change in the surrogates'
features to the score then says where to look next.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.budget import Delta, Shares
from vqattack.attacks.gradient import gradient_attack, optimise, starting_shares
from vqattack.attacks.objectives import Direction
from vqattack.attacks.windows import Run, Window

EXPLORATION = (2.5, 0.8)
"""The length of the random part of a direction, at the first query and at the last."""
STEPS, RATE = 6, 0.5
"""For each query, from the best δ so far: large steps, so that a new direction shows."""
RIDGE, PRIOR = 0.2, 0.4


def steered_attack(run: Run, windows: Iterable[Window]) -> Iterator[tuple[Window, Delta]]:
    """The gradient attack; given a metric to query, it first steers on the opening window."""
    windows, seed = iter(windows), None
    if run.oracle is not None and (first := next(windows, None)) is not None:
        seed, windows = _steer(run, first), chain([first], windows)
    yield from gradient_attack(run, windows, seed)


class _Space:
    """All directed surrogates' features as one vector, in which each surrogate counts alike."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._objectives = [each for each in run.objectives if isinstance(each, Direction)]
        self._units = [(each.spread * each.spread.sum()).sqrt() for each in self._objectives]
        pairs = zip(self._objectives, self._units, strict=True)
        self.prior = _unit(torch.cat([_unit(each.direction * unit) for each, unit in pairs]).cpu())

    def aim(self, direction: Tensor) -> None:
        parts = direction.split([len(unit) for unit in self._units])
        for objective, unit, part in zip(self._objectives, self._units, parts, strict=True):
            objective.direction = _unit(part.to(unit) / unit)

    @torch.no_grad()
    def features(self, rgb: Tensor) -> Tensor:
        seen = self._run.budget.layout.orientation.upright(rgb.clamp(0, 1))
        pairs = zip(self._objectives, self._units, strict=True)
        return torch.cat([each.network(seen)[0] / unit for each, unit in pairs]).cpu()


def _unit(vector: Tensor) -> Tensor:
    return F.normalize(vector, dim=0)


def _ridge(samples: Tensor, targets: Tensor) -> Tensor:
    gram = samples @ samples.T
    damping = (RIDGE * gram.diagonal().mean() + 1e-12) * torch.eye(len(gram))
    return samples.T @ torch.linalg.solve(gram + damping, targets)


def _believed(prior: Tensor, changes: Tensor, scores: Tensor) -> Tensor:
    """Return the likeliest direction. The metric's units cancel: only differences count."""
    changes, scores = changes - changes.mean(0), scores - scores.mean()
    if len(scores) < 4 or not scores.std() > 0:
        return prior
    scores = (scores / scores.std()).float()
    # The prior is given the slope at which it would explain that share of the scores' spread.
    slope = PRIOR / (changes @ prior).std().clamp_min(1e-9)
    return _unit(slope * prior + _ridge(changes, scores - slope * changes @ prior))


def _steer(run: Run, window: Window) -> Shares:
    """Spend every query on the window's middle frame, held still. Return its best δ."""
    budget, space, queries = run.budget, _Space(run), run.preset.query_cap or 0
    frame = window[len(window) // 2 :][:1]
    held = Window(0, [plane.expand(len(window), -1, -1) for plane in frame.planes], budget)
    probe = replace(
        run, preset=replace(run.preset, rate=RATE), codec=None, tick=lambda _: run.tick(0)
    )
    clean, belief = space.features(frame.rgb), space.prior
    best = starting_shares(run, 1, None)
    changes: list[Tensor] = []
    scores: list[float] = []
    for query in range(queries):
        direction = belief
        if changes:
            # Random, but away from what earlier queries have already measured.
            wander, tried = torch.randn(len(belief), generator=run.random), torch.stack(changes)
            length = EXPLORATION[0] + (EXPLORATION[1] - EXPLORATION[0]) * query / queries
            direction = belief + length * _unit(wander - _ridge(tried, tried @ wander))
        space.aim(direction)
        shares = optimise(probe, frame, starting_shares(run, 1, best), STEPS)
        delta = budget.spend(shares)
        score = run.ask(held, delta)
        best = shares if score > max(scores, default=-torch.inf) else best
        changes.append(space.features(frame.rgb + budget.render(delta)) - clean)
        scores.append(score)
        belief = _believed(
            space.prior, torch.stack(changes), torch.tensor(scores, dtype=torch.float64)
        )
    space.aim(belief)
    return best
