"""VSFA, MDTVSFA and TiVQA, which share one ResNet-50 and one pass through it."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor, nn

from vqattack.errors import MetricError
from vqattack.metrics.base import Metric, Scoring, VideoInfo
from vqattack.metrics.texture import grey, texture
from vqattack.models.cache import Models
from vqattack.models.pooling import Pooled, means_and_spreads
from vqattack.models.table import TARGET_BACKBONE

_STRIDE = 32


class Learned(Metric):
    takes_batches = True

    def __init__(self, name: str, models: Models) -> None:
        self.name, self.identity, self._models = name, models.identity(name), models
        self._head: Any = models.network(name)
        self._backbone = Pooled(
            models.network(TARGET_BACKBONE, "layer4"), ["layer4"], means_and_spreads
        )

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        if self.name == "tivqa":  # Its texture image has no slope.
            return super().differentiable(rate)
        backbone = self._models.for_gradients(self._backbone, smooth=smooth)
        return nn.Sequential(self._models.compiled(backbone), self._head)

    def watch(self, video: VideoInfo) -> Scoring:
        if max(video.format.traits.layout.shown_size) <= _STRIDE:
            raise MetricError(f"{self.name} needs frames of more than {_STRIDE} pixels on a side")
        hidden, quality = None, []
        while (view := (yield)) is not None:
            if TARGET_BACKBONE not in view.shared:
                view.shared[TARGET_BACKBONE] = self._backbone(view.rgb)
            features = view.shared[TARGET_BACKBONE]
            if self.name == "tivqa":
                codes = texture(grey(view.levels)).expand(1, 3, -1, -1) / 255
                features = torch.cat([features, self._backbone(codes)], dim=1)
            value, hidden = self._head.advance(features[None], hidden)
            quality.append(value)
        each = torch.cat(quality, 1)  # Read only now, so that a GPU is not waited for.
        return float(self._head.score(each)), each[0].tolist()
