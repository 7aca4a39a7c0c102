"""The steps by which a filter learns to do in one pass what an optimiser does in many."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.gradient.objectives import Objective
from vqattack.config.recipe import Recipe
from vqattack.models.filter import Filter
from vqattack.pipeline.training.material import Material
from vqattack.pipeline.training.stand_in import compressed
from vqattack.transforms.base import Transform
from vqattack.transforms.defences import random_crop
from vqattack.transforms.filters import blur, luma

_MOVE, _OFFSET = 2, 8
"""In pixels: how far the picture moves to imitate the next frame, and how far grids shift."""
_WARM_UP_STEPS = 20


class Trainer:
    """It draws on the global generators, which its caller seeds for each step."""

    def __init__(
        self,
        objectives: Sequence[Objective],
        material: Material,
        recipe: Recipe,
        survive: Transform | None,
        soften: float,
        device: torch.device,
    ) -> None:
        self._objectives, self._material, self._recipe = objectives, material, recipe
        self._survive, self._soften, self._device = survive, soften, device
        self.network = network = Filter().to(device)
        self.had_gradient = False
        # Muon learns several times as fast as Adam here, but takes only matrices.
        kernels = [network.first, network.middle, network.last]
        others = [{"params": [network.linear, network.biases]}, {"params": [network.texture]}]
        self._optimisers: list[Any] = [
            torch.optim.Muon(kernels, weight_decay=0, momentum=0.9, nesterov=False),
            torch.optim.Adam(others, betas=(0.9, 0.99)),
        ]

    def state(self) -> list[Any]:
        return [each.state_dict() for each in (self.network, *self._optimisers)]

    def restore(self, state: list[Any]) -> None:
        for each, own in zip((self.network, *self._optimisers), state, strict=True):
            each.load_state_dict(own)

    def step(self, step: int, steps: int) -> None:
        recipe, network = self._recipe, self.network
        eps = random.uniform(recipe.lowest, recipe.highest) / 255
        wide = self._material.draw(recipe.crop and recipe.crop + _OFFSET + 2 * _MOVE).to(
            self._device
        )
        rgb = wide[..., _MOVE:-_MOVE, _MOVE:-_MOVE]
        share = network.shares(luma(rgb)[:, 0], eps)[:, None]
        # At a random offset, so that nothing depends on a surrogate's or a codec's grid.
        size = [max(side - _OFFSET, 8) // 8 * 8 for side in rgb.shape[2:]]
        clean, seen = random_crop(torch.cat([rgb, share], 1), size).split([3, 1], 1)
        (objective,) = random.choices(self._objectives, [each.weight for each in self._objectives])
        loss = (self._slope(objective, (clean + eps * seen).detach(), clean.detach()) * seen).mean()
        if recipe.steady:
            moved = network.shares(luma(random_crop(wide, list(rgb.shape[2:])))[:, 0], eps)
            loss = loss + recipe.steady * (moved - share[:, 0]).square().mean()
        network.zero_grad()
        loss.backward()
        pace = min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / steps))
        groups = [group for each in self._optimisers for group in each.param_groups]
        for group, rate in zip(groups, (recipe.rate, recipe.linear, recipe.texture), strict=True):
            group["lr"] = pace * (rate or 0)
        for optimiser in self._optimisers:
            optimiser.step()

    def _slope(self, objective: Objective, attacked: Tensor, clean: Tensor) -> Tensor:
        """Return an objective's gradient in luma, with a mean size of 1 for each frame."""
        recipe, seen = self._recipe, attacked.requires_grad_()
        price: Tensor | float = 0
        if recipe.bits:
            decoded, bits = compressed(luma(seen))
            seen, price = seen + decoded - luma(seen), recipe.bits * bits.log().sum()
        if self._survive:  # Halfway, since the codec's noise costs as much as it teaches.
            seen = (seen + F.interpolate(self._survive(seen.clamp(0, 1)), seen.shape[2:])) / 2
        if recipe.shrink < 1 and random.random() < 0.75:  # Coarse patterns survive more.
            factor = random.uniform(recipe.shrink, 1)
            size = [8 * max(round(side * factor / 8), 1) for side in seen.shape[2:]]
            seen, clean = (
                F.interpolate(x, size, mode="bilinear", antialias=True) for x in (seen, clean)
            )
        _, gradient = objective.gradient(seen.detach().clamp(0, 1), objective.reference(clean))
        (gradient,) = torch.autograd.grad(
            (seen * gradient.nan_to_num_(0, 0, 0)).sum() + price, attacked
        )
        gradient = gradient.sum(1, keepdim=True).nan_to_num_(0, 0, 0)
        gradient = blur(gradient, self._soften) if self._soften else gradient
        self.had_gradient = self.had_gradient or bool(gradient.any())
        return gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
