"""The budget: no RGB sample moves by more than ε, though δ lives in the video's own planes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vqattack.attacks.method import Delta
from vqattack.planes import Layout

Shares = list[Tensor]
"""δ as shares of the budget, each in [-1, 1]: see `Budget.spend`."""


class Budget:
    """Converts between planes and RGB for one layout, and keeps changes within `eps`."""

    def __init__(self, layout: Layout, eps: float, device: torch.device) -> None:
        self.layout, self.eps, self.device = layout, eps, device
        unit = 1 << (layout.depth - 8)
        self._black = 0 if layout.full_range else 16 * unit
        self._main_codes = layout.peak if layout.full_range else 219 * unit
        self._chroma_codes = layout.peak if layout.full_range else 224 * unit
        # One limited-range step is 1.164 levels, and a budget of one level must do something.
        coarse = layout.depth == 8 and not layout.full_range
        self._limit = eps + (0.5 / 255 if coarse else 1e-7)
        self.steps = math.floor(self._limit * self._main_codes)
        """The largest change in whole codes."""
        self.reach = self.steps / self._main_codes
        """The same, on the scale of RGB."""
        self.grey = self._black + self._main_codes / 2

        red, blue = layout.luma_weights
        green = 1 - red - blue
        to_blue, to_red = 2 * (1 - blue), 2 * (1 - red)
        rows = [[0, to_red], [-blue * to_blue / green, -red * to_red / green], [to_blue, 0]]
        self._from_cb, self._from_cr = torch.tensor(rows, device=device).T.reshape(2, 3, 1, 1)
        self._luma_weights = torch.tensor([red, green, blue], device=device).view(3, 1, 1)
        self._gains = torch.tensor([to_blue, to_red], device=device).view(2, 1, 1)
        self._chroma_steps = (self._limit * self._chroma_codes / self._gains).floor()

    def unlimited(self) -> "Budget":
        return Budget(self.layout, 4, self.device)

    def brightness(self, planes: Sequence[Tensor]) -> Tensor:
        """Return luma in [0, 1], as a new (frames, 1, height, width)."""
        if self.layout.colour == "rgb":
            return self.luma(self.to_rgb(planes))
        return planes[0][:, None].float().sub_(self._black).div_(self._main_codes)

    def to_rgb(self, planes: Sequence[Tensor]) -> Tensor:
        """Return (frames, 3, height, width), unclipped: planes often stray outside [0, 1]."""
        if self.layout.colour != "yuv":
            return (torch.stack(list(planes), 1) / self.layout.peak).expand(-1, 3, -1, -1)
        middle = 1 << (self.layout.depth - 1)
        chroma = (torch.stack(list(planes[1:]), 1).float() - middle) / self._chroma_codes
        return self.render(Delta(self.brightness(planes), chroma))

    def render(self, delta: Delta) -> Tensor:
        """Return a change in RGB; it has one channel where all three move alike."""
        if delta.chroma is None:
            return delta.main
        return self._spread(self._effect(delta.chroma)).add_(delta.main)

    def luma(self, rgb: Tensor) -> Tensor:
        return (rgb * self._luma_weights).sum(1, keepdim=True)

    def from_rgb(self, change: Tensor) -> Delta:
        """Return the change in planes that comes nearest to one in RGB."""
        if change.shape[1] == 1 or self.layout.colour == "rgb":
            return Delta(change)
        luma = self.luma(change)
        if self.layout.colour == "grey":
            return Delta(luma)
        return Delta(luma, self.gather((change[:, [2, 0]] - luma) / self._gains))

    def from_shown(self, change: Tensor) -> Delta:
        """Do `from_rgb` for a change to the upright picture."""
        return self.from_rgb(self.layout.orientation.stored(change))

    def shares(self, frames: int, *, colour: bool) -> Shares:
        """Return zeroed parameters for `spend`."""
        layout = self.layout
        channels = 3 if colour and layout.colour == "rgb" else 1
        main = torch.zeros(frames, channels, layout.height, layout.width, device=self.device)
        if colour and layout.colour == "yuv":
            return [main, self.gather(main).repeat(1, 2, 1, 1)]
        return [main]

    def spend(self, shares: Sequence[Tensor]) -> Delta:
        """Turn parameters in [-1, 1] into a change that is within budget, differentiably.

        Chroma takes its share first; luma's share is of the room that chroma leaves.
        """
        if len(shares) == 1:
            return Delta(shares[0] * self.reach)
        chroma = shares[1] * (self._chroma_steps / self._chroma_codes)
        low, high = self._room(chroma, self.reach)
        middle, half = self._spread(torch.cat([high + low, high - low], 1) / 2).split(1, dim=1)
        return Delta(torch.addcmul(middle, half, shares[0]), chroma)

    def apply(self, planes: Sequence[Tensor], delta: Delta) -> list[Tensor]:
        """Add any change to planes, cut down to the budget and rounded. All attacks end here."""
        peak, codes = self.layout.peak, self._main_codes
        count = 3 if self.layout.colour == "rgb" else 1
        change = delta.main
        if change.is_floating_point():
            change = (change * codes).nan_to_num_(0).round_()
        change, colours = change.expand(len(planes[0]), -1, -1, -1), list(planes[count:])
        if delta.chroma is None:
            most = min(self.steps, 127) if change.dtype == torch.int8 else self.steps
            change = change.clamp(-most, most)
        else:
            before = torch.stack(colours, 1).float()
            wanted = (delta.chroma.nan_to_num(0) * self._chroma_codes).round()
            after = (before + wanted.clamp(-self._chroma_steps, self._chroma_steps)).clamp(0, peak)
            low, high = self._room((after - before) / self._chroma_codes, self._limit)
            low, high = (low * codes).ceil().clamp(max=0), (high * codes).floor().clamp(min=0)
            change = change.clamp(self._spread(low), self._spread(high))
            colours = list(after.unbind(1))
        wide = torch.int16 if planes[0].dtype == torch.uint8 else torch.int32
        changes = change.to(wide).expand(-1, count, -1, -1).unbind(1)
        main = [
            p.to(wide, copy=True).add_(c).clamp_(0, peak)
            for p, c in zip(planes, changes, strict=False)
        ]
        return [plane.to(planes[0].dtype) for plane in (*main, *colours)]

    def gather(self, pixels: Tensor) -> Tensor:
        """Average pixels down to chroma's resolution."""
        return F.avg_pool2d(pixels, self.layout.subsampling, ceil_mode=True)

    def _spread(self, samples: Tensor) -> Tensor:
        layout = self.layout
        if layout.subsampling == (1, 1):
            return samples
        spread = F.interpolate(samples, scale_factor=layout.subsampling)
        odd = spread.shape[2:] != (layout.height, layout.width)
        return spread[:, :, : layout.height, : layout.width] if odd else spread

    def _effect(self, chroma: Tensor) -> Tensor:
        cb, cr = chroma.split(1, dim=1)
        return cb * self._from_cb + cr * self._from_cr

    def _room(self, chroma: Tensor, limit: float) -> tuple[Tensor, Tensor]:
        """Return the interval, which holds 0, that is left for luma beside a chroma change."""
        effect = self._effect(chroma)
        worst = torch.cat([effect.amax(1, keepdim=True), -effect.amin(1, keepdim=True)], 1)
        if reach := self.layout.chroma_reach:
            worst = F.max_pool2d(worst, 2 * reach + 1, 1, reach)
        up, down = worst.split(1, dim=1)
        return down - limit, limit - up
