"""What a run did, measured on the frames that were written."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from vqattack.attacks.objectives import Cosine
from vqattack.attacks.windows import Run
from vqattack.config.threat import threat_model
from vqattack.metrics.base import Subject, View
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import Gain
from vqattack.system.hardware import own_state
from vqattack.video.clips import ClipFormat
from vqattack.video.write.sink import Delivered

COSINE_STEP = 5
"""Cosines cost two passes of each network, so they are measured on every fifth frame."""


@dataclass(frozen=True)
class Summary:
    """The result of attacking one video. docs/usage.md explains each field."""

    input: str
    output: str
    frames: int
    width: int
    height: int
    preset: str
    eps: float
    threat_model: str
    queries: int | None
    encoder: str
    lossless: bool
    within_budget: bool
    max_change: int
    psnr: float
    flicker: float | None
    cosines: dict[str, float]
    gains: list[Gain]
    seconds: float
    fps: float
    device: str
    notes: list[str]
    checkpoints: dict[str, dict[str, str]]
    settings: dict[str, Any]
    version: str


class Meter:
    """Measures delivered frames against the clean ones, as they go by."""

    def __init__(
        self, run: Run, clean: ClipFormat, written: ClipFormat, panel: Panel | None
    ) -> None:
        self.frames = 0
        self._run, self._clips = run, (clean, written)
        self._cosines: dict[Cosine, Tensor] = {}
        self._sittings = [panel.sit(Subject(clip, clean)) for clip in self._clips] if panel else []

    def add(self, delivered: Delivered) -> None:
        device, pair = self._run.budget.device, (delivered.clean, delivered.attacked)
        # Both as stored in the input, so that a lost rotation is not taken for a change of colour.
        clean, attacked = (View(picture, self._clips[0], device) for picture in pair)
        with own_state(device):
            for objective in self._run.objectives:
                if isinstance(objective, Cosine) and self.frames % COSINE_STEP == 0:
                    cosine = objective.between(clean.rgb, attacked.rgb)
                    self._cosines[objective] = self._cosines.get(objective, 0) + cosine
        for sitting, picture in zip(self._sittings, pair, strict=False):
            sitting.add(picture, delivered.clean)
        self.frames += 1

    def cosines(self) -> dict[str, float]:
        measured = math.ceil(self.frames / COSINE_STEP)
        return {each.label: float(total) / measured for each, total in self._cosines.items()}

    def gains(self) -> list[Gain]:
        return [
            Gain.between(before, after, threat_model(self._run.preset, before.metric))
            for before, after in zip(*(sitting.finish() for sitting in self._sittings), strict=True)
        ]
