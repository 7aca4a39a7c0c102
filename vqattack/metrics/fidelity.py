"""Metrics that compare a video with its original: PSNR, SSIM and VMAF."""

from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from statistics import fmean

import torch
from torch import Tensor

from vqattack.errors import MetricError
from vqattack.metrics.base import Metric, Scoring, VideoInfo
from vqattack.metrics.names import VMAF_MODELS
from vqattack.models.cache import Models
from vqattack.models.identity import Identity
from vqattack.transforms.filters import gaussian, luma
from vqattack.video.change import decibels, mean_square
from vqattack.video.vmaf import Vmaf

_SSIM_SIGMA, _SSIM_RADIUS, _BAND = 1.5, 5, 96


class _Fidelity(Metric):
    needs_reference = takes_batches = True

    def __init__(self, name: str, models: Models) -> None:
        self.name, self.identity, self._models = name, Identity.of(name), models


class Psnr(_Fidelity):
    """Of the mean squared error over all frames, in 8-bit RGB."""

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        return lambda rgb, clean: -10 * ((rgb - clean).square().mean((1, 2, 3)) + 1e-12).log10()

    def watch(self, video: VideoInfo) -> Scoring:
        errors = []
        while (view := (yield)) is not None:
            errors.append(mean_square(view.picture.rgb, view.original.picture.rgb))
        return decibels(fmean(errors)), [decibels(error) for error in errors]


def ssim(rgb: Tensor, reference: Tensor) -> Tensor:
    """Wang and others' definition, on BT.601 luma and without downscaling, for each frame."""
    x, y, margin = luma(rgb), luma(reference), 2 * _SSIM_RADIUS
    # In bands of rows that stay in the processor's cache.
    bands = [slice(top, top + _BAND + margin) for top in range(0, x.shape[2] - margin, _BAND)]
    return torch.cat([_ssim_map(x[:, :, band], y[:, :, band]) for band in bands], 1).mean((1, 2))


def _ssim_map(x: Tensor, y: Tensor) -> Tensor:
    # The sum and the difference need four filtered maps where x and y need five. Centring the
    # sum keeps its variance clear of float32's rounding.
    both = torch.cat([x + y - 1, x - y], 1)
    means, squares = gaussian(torch.cat([both, both.square()], 1), _SSIM_SIGMA, _SSIM_RADIUS).split(
        2, 1
    )
    (total, gap), (total_variance, gap_variance) = (
        means.unbind(1),
        (squares - means.square()).unbind(1),
    )
    total, gap = (total + 1).square() + 2 * 0.01**2, gap.square()
    total_variance = total_variance + 2 * 0.03**2
    likeness = (total - gap) * (total_variance - gap_variance)
    return likeness / ((total + gap) * (total_variance + gap_variance))


class Ssim(_Fidelity):
    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        return ssim

    def watch(self, video: VideoInfo) -> Scoring:
        if min(video.format.traits.layout.shown_size) <= 2 * _SSIM_RADIUS:
            raise MetricError(f"SSIM needs frames of at least {2 * _SSIM_RADIUS + 1} pixels a side")
        values = []
        while (view := (yield)) is not None:
            values.append(float(ssim(view.rgb, view.original.rgb)))
        return fmean(values), values


class VmafMetric(_Fidelity):
    """Scores come from libvmaf, and gradients from vmaf-torch."""

    def __init__(self, name: str, models: Models) -> None:
        super().__init__(name, models)
        self.identity = Identity(frozenset([name]), frozenset(["VMAF's features"]))

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        from vmaf_torch import VMAF

        # Motion is the reference's alone. Unclipped, the score keeps a slope above 100.
        options = {"enable_motion": False, "NEG": self.name == "vmaf-neg"}
        model = self._models.once(
            lambda: VMAF(**options).to(self._models.device), "vmaf", self.name
        )
        return lambda rgb, clean: model(16 + 219 * luma(clean), 16 + 219 * luma(rgb))[:, 0]

    def watch(self, video: VideoInfo) -> Scoring:
        with closing(Vmaf(VMAF_MODELS[self.name], video.format, torch.get_num_threads())) as meter:
            while (view := (yield)) is not None:
                meter.add(view.picture.planes, view.original.picture.planes)
            values = meter.finish()
        return fmean(values), values
