"""The gradient of everything that one window's attack lowers."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.budget import Shares
from vqattack.attacks.objectives import Objective
from vqattack.attacks.steps import Adam
from vqattack.attacks.temporal import add_temporal_gradient
from vqattack.attacks.windows import Run, Window, download, upload


class Losses:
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

    def gradient(self, objectives: Sequence[Objective], shares: Shares) -> Sequence[Tensor]:
        """Return the gradient in `shares` of some surrogates' losses plus the temporal loss."""
        budget, variables = self._run.budget, [share.detach().requires_grad_() for share in shares]
        delta = budget.render(budget.spend(variables))
        return torch.autograd.grad(
            delta, variables, self._in_rgb(objectives, delta.detach(), shares)
        )

    def _in_rgb(self, objectives: Sequence[Objective], delta: Tensor, shares: Shares) -> Tensor:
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
        """Return the frames at which to take the gradient. A codec counts as having slope 1."""
        run, budget, lossless = self._run, self._run.budget, self._window.rgb + delta
        if run.codec is None:
            return lossless
        attacked = download(self._window.with_change(budget.spend(shares)), budget.layout)()
        # Halfway: at the decoded frames themselves, the codec's noise costs as much as it teaches.
        return lossless.lerp_(budget.to_rgb(upload(run.codec(attacked), budget.device)), 0.5)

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
