"""The gradient of everything that one window's attack lowers."""

from collections.abc import Sequence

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
        budget, variables = self._run.budget, [share.detach().requires_grad_() for share in shares]
        delta = budget.render(budget.spend(variables))
        return torch.autograd.grad(
            delta, variables, self._in_rgb(objectives, delta.detach(), shares)
        )

    def _in_rgb(self, objectives: Sequence[Objective], delta: Tensor, shares: Shares) -> Tensor:
        settings, samples = self._settings, delta[0].numel()
        unclipped = self._delivered(delta, shares)
        rgb = unclipped.clamp(0, 1)
        total, losses = None, []
        for index, objective in enumerate(objectives):
            loss, gradient = self._surrogate_gradient(objective, rgb)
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
        if self._alpha_rule:
            slope = torch.stack(losses) + (self._alphas - 1).sign()
            self._alpha_rule.step([slope], settings.rate * self._run.budget.eps)
        if settings.temporal != "none":
            # Dividing eq. 5's norm by the root of the sample count makes it an RMS.
            scale = samples**0.5 if settings.temporal == "rms" else samples
            add_temporal_gradient(total, delta, self._previous, settings.temporal_weight * scale)
        return total

    def _delivered(self, delta: Tensor, shares: Shares) -> Tensor:
        """Return the frames at which to take the gradient. A codec counts as having slope 1."""
        run, budget, lossless = self._run, self._run.budget, self._window.rgb + delta
        if self._settings.survive is None:
            return lossless
        from vqattack.attacks.delivery import delivered  # The loop alone needs no PyAV.

        decoded = delivered(run, self._window, budget.spend(shares), self._settings.survive)
        # Halfway: at the decoded frames themselves, the codec's noise costs as much as it teaches.
        return lossless.lerp_(budget.to_rgb(upload(decoded, budget.device)), 0.5)

    def _surrogate_gradient(self, objective: Objective, rgb: Tensor) -> tuple[Tensor, Tensor]:
        orientation, reference = self._run.budget.layout.orientation, self._references[objective]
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
