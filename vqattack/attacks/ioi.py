"""IOI (Shumitskaya et al. 2024): one sign step, kept in weak frequencies and busy regions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vqattack.attacks.gradient.surrogates import Guided
from vqattack.attacks.method import Changes, Run, Windows
from vqattack.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

STEP, KEPT = 0.1, 0.07


@dataclass(frozen=True, kw_only=True)
class Ioi(Guided):
    def __post_init__(self) -> None:
        super().__post_init__()
        if any(surrogate.objective != "score" for surrogate in self.surrogates):
            raise UsageError('the ioi attack needs surrogates with objective = "score"')

    def perturb(self, run: Run, windows: Windows) -> Changes:
        import torch

        objectives, reach = self.objectives(run), run.budget.reach
        for window in windows:
            clean, shown = window.rgb.clamp(0, 1), window.shown
            slopes = [o.weight * o.gradient(shown, o.reference(shown))[1] for o in objectives]
            slope = run.budget.layout.orientation.stored(torch.stack(slopes).sum(0))
            step = (clean - STEP * slope.sign()).clamp(0, 1) - clean
            magnitudes = torch.fft.fft2(clean).abs()
            rank = int((1 - KEPT) * clean[0, 0].numel()) + 1
            threshold = magnitudes.flatten(2).kthvalue(rank, dim=2).values[..., None, None]
            detail = torch.fft.ifft2(torch.fft.fft2(step) * (magnitudes < threshold)).real
            yield window, run.budget.from_rgb((_weights(clean) * detail).clamp(-reach, reach))


def _weights(clean: "Tensor") -> "Tensor":
    from torch.nn import functional as F

    if min(clean.shape[2:]) < 3:
        return clean * 0
    mean = F.avg_pool2d(clean, 3, 1)
    variance = F.avg_pool2d(clean.square(), 3, 1) - mean.square()
    # Below a tenth of a level, the variance is only float32's rounding.
    deviation = F.threshold(variance, (0.1 / 255) ** 2, 0).sqrt()
    weights = F.pad(deviation / mean.clamp_min(1e-6), (1, 1, 1, 1))
    weights /= weights.amax((1, 2, 3), keepdim=True).clamp_min(1e-12)
    return F.threshold(weights, 0.01, 0).sqrt()
