"""Metrics that compare a video with its original: PSNR, SSIM and VMAF."""

from contextlib import closing
from statistics import fmean

import numpy as np
import torch

from vqattack.errors import MetricError
from vqattack.metrics.base import Metric, Scoring, Subject, View
from vqattack.video.change import decibels
from vqattack.video.vmaf import Vmaf

_SSIM_WINDOW = 11


def _original(view: View) -> View:
    assert view.reference is not None
    return view.reference


class Psnr(Metric):
    """Of the mean squared error over all frames, in 8-bit RGB."""

    name, needs_reference = "psnr", True

    def watch(self, subject: Subject) -> Scoring:
        errors = []
        while (view := (yield)) is not None:
            errors.append(float((view.levels.float() - _original(view).levels).square().mean()))
        return decibels(fmean(errors)), [decibels(error) for error in errors]


class Ssim(Metric):
    """Wang and others' definition, on the BT.601 luma of RGB, without downscaling."""

    name, needs_reference = "ssim", True

    def watch(self, subject: Subject) -> Scoring:
        from skimage.metrics import structural_similarity

        if min(subject.clip.traits.layout.shown_size) < _SSIM_WINDOW:
            raise MetricError(f"SSIM needs frames of at least {_SSIM_WINDOW} pixels a side")
        values = []
        while (view := (yield)) is not None:
            pair = [self._luma(frame) for frame in (view, _original(view))]
            value = structural_similarity(
                *pair, data_range=255, gaussian_weights=True, use_sample_covariance=False
            )
            values.append(float(value))
        return fmean(values), values

    @staticmethod
    def _luma(view: View) -> np.ndarray:
        red, green, blue = view.levels
        return (0.299 * red + 0.587 * green + 0.114 * blue).cpu().numpy()


class VmafMetric(Metric):
    needs_reference = True

    def __init__(self, name: str, model: str) -> None:
        self.name, self._model = name, model

    def watch(self, subject: Subject) -> Scoring:
        assert subject.reference is not None
        with closing(Vmaf(self._model, subject.clip, torch.get_num_threads())) as meter:
            while (view := (yield)) is not None:
                meter.add(view.picture.planes, _original(view).picture.planes)
            values = meter.finish()
        return fmean(values), values
