"""Step rules. Both move parameters that live in [-1, 1] by about `rate` at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vqattack.attacks.gradient.methods import Gradient


def rate_at(settings: Gradient, iteration: int, iterations: int) -> float:
    if settings.schedule == "spread":
        return 1 / iterations
    return settings.rate * (1 - iteration / iterations if settings.schedule == "falling" else 1)


class Adam:
    def __init__(self, parameters: Sequence[Tensor], momentum: float) -> None:
        self._parameters = parameters
        self._adam = torch.optim.Adam(parameters, betas=(float(momentum), 0.999), fused=True)

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._adam.zero_grad()


class Sign:
    """MI-FGSM's step; with no momentum, I-FGSM's."""

    def __init__(self, parameters: Sequence[Tensor], momentum: float) -> None:
        self._parameters, self._momentum = parameters, momentum
        self._velocities = [torch.zeros_like(parameter) for parameter in parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        for parameter, velocity, gradient in zip(
            self._parameters, self._velocities, gradients, strict=True
        ):
            parameter.sub_(velocity.mul_(self._momentum).add_(gradient).sign(), alpha=rate)


STEPS: dict[str, type[Adam | Sign]] = {"adam": Adam, "sign": Sign}
