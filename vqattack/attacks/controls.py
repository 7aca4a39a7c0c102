"""Changes that know no model. An attack that does no better than these has shown nothing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vqattack.attacks.method import Changes, Delta, Method, Run, Windows, frames_within
from vqattack.system.schema import within

if TYPE_CHECKING:
    from torch import Tensor

UNSHARP_SIGMA = 1.5


class Noise(Method):
    """Random ±ε in luma."""

    threat_model = "control"

    def perturb(self, run: Run, windows: Windows) -> Changes:
        layout = run.budget.layout
        for window in windows:
            signs = run.signs(len(window), 1, layout.height, layout.width)
            yield window, Delta(signs.mul_(run.budget.reach))


class _LumaFilter(Method):
    """An ordinary filter on luma in [0, 1], which the budget then clips."""

    threat_model = "control"

    def change(self, luma: "Tensor") -> "Tensor":
        raise NotImplementedError

    def window(self, run: Run) -> int:
        return frames_within(960 * 540, run.budget.layout, 4)

    def perturb(self, run: Run, windows: Windows) -> Changes:
        for window in windows:
            yield window, Delta(self.change(run.budget.brightness(window.planes)))


@dataclass(frozen=True, kw_only=True)
class Sharpen(_LumaFilter):
    """An unsharp mask."""

    amount: float = within(-1, 16, 1.0)

    def change(self, luma: "Tensor") -> "Tensor":
        from vqattack.transforms.filters import blur

        return blur(luma, UNSHARP_SIGMA).sub_(luma).mul_(-self.amount)


@dataclass(frozen=True, kw_only=True)
class Contrast(_LumaFilter):
    """Stretches luma about mid-grey, by this factor."""

    amount: float = within(0, 4, 1.06)

    def change(self, luma: "Tensor") -> "Tensor":
        return luma.sub_(0.5).mul_(self.amount - 1)


@dataclass(frozen=True, kw_only=True)
class Gamma(_LumaFilter):
    """Raises luma to the power of one over this, as ffmpeg's `eq` does."""

    amount: float = within(0.25, 4, 1.1)

    def change(self, luma: "Tensor") -> "Tensor":
        luma = luma.clamp_(0, 1)
        return luma.pow(1 / self.amount).sub_(luma)
