"""Searching for the quality direction that one metric rewards, from its scores alone.

Each query tries a direction on one frame. A ridge regression from the change in the surrogates'
features to the score then says where to look next.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.gradient.objectives import Direction, Objective

EXPLORATION = (2.5, 0.8)
"""The length of the random part of a direction, at the first query and at the last."""
RIDGE, PRIOR = 0.2, 0.4


class DirectionSearch:
    """All directed surrogates' features as one vector, in which each surrogate counts alike."""

    def __init__(self, objectives: Sequence[Objective], clean: Tensor) -> None:
        self._objectives = [each for each in objectives if isinstance(each, Direction)]
        self._units = [(each.spread * each.spread.sum()).sqrt() for each in self._objectives]
        pairs = zip(self._objectives, self._units, strict=True)
        self.prior = _unit(torch.cat([_unit(each.direction * unit) for each, unit in pairs]).cpu())
        self.belief, self._clean = self.prior, self._features(clean)
        self._changes: list[Tensor] = []
        self._scores: list[float] = []

    def aim(self, direction: Tensor) -> None:
        """Make the surrogates follow a direction."""
        parts = direction.split([len(unit) for unit in self._units])
        for objective, unit, part in zip(self._objectives, self._units, parts, strict=True):
            objective.direction = _unit(part.to(unit) / unit)

    def propose(self, progress: float, random: torch.Generator) -> Tensor:
        """Return a random direction near the belief, away from what is already measured."""
        if not self._changes:
            return self.belief
        wander, tried = torch.randn(len(self.belief), generator=random), torch.stack(self._changes)
        length = EXPLORATION[0] + (EXPLORATION[1] - EXPLORATION[0]) * progress
        return self.belief + length * _unit(wander - _ridge(tried, tried @ wander))

    def learn(self, attacked: Tensor, score: float) -> None:
        self._changes.append(self._features(attacked) - self._clean)
        self._scores.append(score)
        scores = torch.tensor(self._scores, dtype=torch.float64)
        self.belief = _believed(self.prior, torch.stack(self._changes), scores)

    @torch.no_grad()
    def _features(self, rgb: Tensor) -> Tensor:
        pairs = zip(self._objectives, self._units, strict=True)
        return torch.cat([each.network(rgb)[0] / unit for each, unit in pairs]).cpu()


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
