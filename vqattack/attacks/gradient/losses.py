"""The gradient of everything that one window's attack lowers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.budget import Shares
from vqattack.attacks.gradient.methods import Gradient
from vqattack.attacks.gradient.objectives import Cosine, Objective
from vqattack.attacks.gradient.steps import Adam
from vqattack.attacks.gradient.temporal import add_temporal_gradient
from vqattack.attacks.method import Run
from vqattack.attacks.windows import Window, upload
from vqattack.models.compiling import compiled, traced
from vqattack.transforms.filters import blur


class Losses:
    def __init__(
        self,
        run: Run,
        settings: Gradient,
        objectives: Sequence[Objective],
        window: Window,
        previous: Shares | None,
    ) -> None:
        self._run, self._settings, self._window = run, settings, window
        budget = run.budget
        self._previous = None if previous is None else budget.render(budget.spend(previous))
        self._references = {each: self._reference(each) for each in objectives}
        # Eq. 4's weights, which only the weighted sum moves.
        self._alphas = torch.ones(len(objectives), device=budget.device)
        self._alpha_rule = Adam([self._alphas], 0.9) if settings.combine == "weighted" else None

    def _reference(self, objective: Objective) -> Tensor | None:
        shared, window = self._run.clean_features, self._window
        if shared is None or not isinstance(objective, Cosine):
            return objective.reference(window.shown)
        key = (objective.network, window.start, len(window))
        features = shared[key] if key in shared else objective.reference(window.shown)
        shared[key] = features
        return features

    def gradient(self, objectives: Sequence[Objective], shares: Shares) -> Sequence[Tensor]:
        """Return the gradient in `shares` of some surrogates' losses plus the temporal loss."""
        models, budget, inputs = self._run.models, self._run.budget, self.inputs(objectives, shares)
        step = partial(self.step, objectives)
        if not (models.compiles and self._settings.is_one_graph):
            return step(*inputs)
        key = (budget.layout, budget.eps, len(self._window), self._previous is None)
        graph = models.once(
            lambda: compiled(traced(step, *inputs)),
            "step",
            (repr(self._settings), *(each.label for each in objectives), *key),
        )
        return graph(*inputs)

    def inputs(self, objectives: Sequence[Objective], shares: Shares) -> tuple[Any, ...]:
        """Return every tensor that `step` reads and that changes from one window to the next."""
        references = [self._references[each] for each in objectives]
        return shares, self._window.rgb, references, self._previous

    def step(
        self,
        objectives: Sequence[Objective],
        shares: Shares,
        clean: Tensor,
        references: Sequence[Tensor | None],
        previous: Tensor | None,
    ) -> Sequence[Tensor]:
        budget, variables = self._run.budget, [share.detach().requires_grad_() for share in shares]
        rendered = budget.render(budget.spend(variables))
        settings, delta = self._settings, rendered.detach()
        total = self._in_rgb(objectives, references, self._delivered(clean + delta, shares), delta)
        if settings.temporal != "none":
            # Dividing eq. 5's norm by the root of the sample count makes it an RMS.
            scale = delta[0].numel() ** (0.5 if settings.temporal == "rms" else 1)
            add_temporal_gradient(total, delta, previous, settings.temporal_weight * scale)
        return torch.autograd.grad(rendered, variables, total)

    def _in_rgb(
        self,
        objectives: Sequence[Objective],
        references: Sequence[Tensor | None],
        unclipped: Tensor,
        delta: Tensor,
    ) -> Tensor:
        settings, samples, rgb = self._settings, delta[0].numel(), unclipped.clamp(0, 1)
        total, losses = None, []
        for index, objective in enumerate(objectives):
            loss, gradient = self._surrogate_gradient(objective, rgb, references[index])
            # Either way it is of order 1 at any frame size, far above Adam's epsilon.
            if settings.step == "sign":
                gradient /= gradient.abs().mean((1, 2, 3), keepdim=True).clamp_min(1e-30)
            gradient *= objective.weight * (1 if settings.step == "sign" else samples)
            if self._alpha_rule:
                gradient *= self._alphas[index]
            total = gradient if total is None else total.add_(gradient)
            losses.append(loss)
        assert total is not None
        total = total.mul_(unclipped.eq_(rgb)).sum_to_size(delta.shape)
        if settings.soften:  # The finest grain is what natural-scene statistics take for noise.
            total = blur(total, settings.soften)
        if self._alpha_rule:
            slope = torch.stack(losses) + (self._alphas - 1).sign()
            self._alpha_rule.step([slope], settings.rate * self._run.budget.eps)
        return total

    def _delivered(self, lossless: Tensor, shares: Shares) -> Tensor:
        """Return the frames at which to take the gradient. A codec counts as having slope 1."""
        run, budget = self._run, self._run.budget
        if self._settings.survive is None:
            return lossless
        from vqattack.attacks.delivery import delivered  # The loop alone needs no PyAV.

        decoded = delivered(run, self._window, budget.spend(shares), self._settings.survive)
        # Halfway: at the decoded frames themselves, the codec's noise costs as much as it teaches.
        return lossless.lerp_(budget.to_rgb(upload(decoded, budget.device)), 0.5)

    def _surrogate_gradient(
        self, objective: Objective, rgb: Tensor, reference: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        orientation = self._run.budget.layout.orientation
        seen, shift = orientation.upright(rgb), self._settings.shift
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
