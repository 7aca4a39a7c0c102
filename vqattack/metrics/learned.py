"""VSFA, MDTVSFA and TiVQA, which share one ResNet-50 and one pass through it."""

import torch
from torch import nn

from vqattack.errors import MetricError
from vqattack.metrics.base import Metric, Scoring, Subject
from vqattack.metrics.texture import grey, texture
from vqattack.models.heads import Head

_STRIDE = 32


class Learned(Metric):
    def __init__(self, name: str, backbone: nn.Module, head: Head) -> None:
        self.name, self._backbone, self._head = name, backbone, head

    def watch(self, subject: Subject) -> Scoring:
        if max(subject.clip.traits.layout.shown_size) <= _STRIDE:
            raise MetricError(f"{self.name} needs frames of more than {_STRIDE} pixels on a side")
        hidden, quality = None, []
        while (view := (yield)) is not None:
            if "backbone" not in view.shared:
                view.shared["backbone"] = self._backbone(view.rgb)
            features = view.shared["backbone"]
            if self.name == "tivqa":
                codes = texture(grey(view.levels)).expand(1, 3, -1, -1) / 255
                features = torch.cat([features, self._backbone(codes)], dim=1)
            value, hidden = self._head.advance(features[None], hidden)
            quality.append(float(value))
        return float(self._head.score(features.new_tensor([quality]))), quality
