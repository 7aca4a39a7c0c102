"""What a gradient attack lowers: a surrogate network, and a loss on its output."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from vqattack.errors import MetricError, NoGradientError, is_out_of_memory, reason

Network = Callable[..., Tensor]
Result = TypeVar("Result")


class Objective:
    """Runs a network over frames, at most `batch` at a time."""

    weight = 1.0

    def __init__(self, label: str, network: Network, batch: int, *, separable: bool = True) -> None:
        """A network that is not `separable` takes a batch as one clip, so that cannot shrink."""
        self.label, self.network, self.batch, self.separable = label, network, batch, separable

    def reference(self, clean: Tensor) -> Tensor | None:
        """Return whatever the loss needs to know about the clean frames."""
        return None

    def slope(
        self, output: Tensor, reference: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        """Return each frame's loss, and its gradient in the output times `scale`."""
        raise NotImplementedError

    def scale(self, rgb: Tensor, reference: Tensor | None) -> float:
        """Return a factor that lifts the backward pass clear of float16's underflow."""
        return rgb.shape[2] * rgb.shape[3] / 16

    def output(self, rgb: Tensor, reference: Tensor | None) -> Tensor:
        return self.network(rgb)

    def gradient(self, rgb: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the mean loss, and the gradient of each frame's loss in its pixels."""
        scale, gradient = self.scale(rgb, reference), torch.empty_like(rgb)

        def differentiate(part: slice) -> Tensor:
            frames = rgb[part].detach().requires_grad_()
            known = None if reference is None else reference[part]
            output = self.output(frames, known)
            loss, slope = self.slope(output.detach(), known, scale)
            torch.div(self._backward(output, frames, slope), scale, out=gradient[part])
            return loss.flatten()

        losses = [loss for _, loss in self._in_batches(len(rgb), differentiate)]
        return torch.cat(losses).mean(), gradient

    def _backward(self, output: Tensor, frames: Tensor, slope: Tensor) -> Tensor:
        cause = "it leaves torch, detaches its input or runs under no_grad"
        try:
            if output.requires_grad:
                (found,) = torch.autograd.grad(output, frames, slope, allow_unused=True)
                if found is not None:
                    return found
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            cause = reason(error)
        raise NoGradientError(f"{self.label} has no gradient: {cause}")

    def _in_batches(
        self, count: int, run: Callable[[slice], Result]
    ) -> Iterator[tuple[slice, Result]]:
        start = 0
        while start < count:
            part = slice(start, min(start + self.batch, count))
            try:
                result = run(part)
            except torch.OutOfMemoryError:
                if part.stop - start == 1 or not self.separable:
                    raise
                self.batch = (part.stop - start) // 2
                continue
            yield part, result
            start = part.stop


def _lengths(features: Tensor) -> Tensor:
    # In two stages, since one float32 sum over millions of values drifts.
    rows = torch.linalg.vector_norm(features, dim=1, dtype=torch.float32)
    return rows.reshape(len(features), -1).square().sum(1).sqrt().clamp_min(1e-12)


def cosine_and_slope(features: Tensor, clean: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Eq. 3 for each frame, with its gradient in closed form. `clean` has an RMS of 1."""
    axes, length = tuple(range(1, features.dim())), _lengths(features)
    lengths = length * clean[0].numel() ** 0.5
    cosine = (features * clean).sum(axes, dtype=torch.float32) / lengths
    towards, back = (
        factor.view(-1, *[1] * len(axes)).to(features.dtype)
        for factor in (scale / lengths, -scale * cosine / length**2)
    )
    return cosine, (clean * towards).addcmul_(features, back)


class Cosine(Objective):
    """IC2VQA's cross-layer loss: the likeness of attacked and clean features."""

    kernel = staticmethod(cosine_and_slope)

    @torch.no_grad()
    def reference(self, clean: Tensor) -> Tensor:
        result = None
        for part, features in self._in_batches(len(clean), lambda part: self.network(clean[part])):
            if features.dim() < 2 or len(features) != part.stop - part.start:
                raise MetricError(f"{self.label} must return a tensor of features for each frame")
            if result is None:
                last = torch.channels_last if features.dim() == 4 else torch.contiguous_format
                like = features[:1].expand(len(clean), *features.shape[1:])
                result = torch.empty_like(like, memory_format=last)
            factor = features[0].numel() ** 0.5 / _lengths(features)
            torch.mul(features, factor.view(-1, *[1] * (features.dim() - 1)), out=result[part])
        assert result is not None
        return result

    def scale(self, rgb: Tensor, reference: Tensor | None) -> float:
        assert reference is not None
        return float(reference[0].numel())

    def slope(
        self, output: Tensor, reference: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        assert reference is not None
        return self.kernel(output, reference, scale)

    def between(self, clean: Tensor, attacked: Tensor) -> Tensor:
        """Return the cosine for each of some frames."""
        product = self.reference(clean).float().mul_(self.reference(attacked))
        return product.mean(tuple(range(1, product.dim())))


class Direction(Objective):
    """Moves a network's channel means along a fitted direction, such as away from degradation."""

    direction: Tensor
    spread: Tensor
    """How much each mean varies among ordinary frames."""

    def slope(
        self, output: Tensor, reference: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        return -output @ self.direction, (-scale * self.direction).expand_as(output)


class Score(Objective):
    """Raises or lowers a differentiable metric itself."""

    sign = 1
    needs_reference = False

    def reference(self, clean: Tensor) -> Tensor | None:
        return clean if self.needs_reference else None

    def output(self, rgb: Tensor, reference: Tensor | None) -> Tensor:
        return self.network(rgb) if reference is None else self.network(rgb, reference)

    def slope(
        self, output: Tensor, reference: Tensor | None, scale: float
    ) -> tuple[Tensor, Tensor]:
        return -self.sign * output, torch.full_like(output, -self.sign * scale)
