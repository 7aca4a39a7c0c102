"""Measuring what the written frames do to surrogates and metrics."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import Tensor

from vqattack.attacks.method import Run
from vqattack.metrics.base import VideoInfo, View
from vqattack.metrics.panel import Panel, Scorer
from vqattack.metrics.results import Gain
from vqattack.pipeline.attacker import Attacker
from vqattack.system.hardware import own_state
from vqattack.video.clips import ClipFormat
from vqattack.video.read.forms import Matcher, in_one_form
from vqattack.video.traits import Traits
from vqattack.video.write.sink import Delivered

COSINE_STEP = 5
"""Cosines cost two passes of each network, so they are measured on every fifth frame."""


class Effects:
    """Measures what delivered frames do to the surrogates and the metrics, as they go by."""

    def __init__(self, attacker: Attacker, run: Run, written: Traits, panel: Panel) -> None:
        assert run.format is not None
        self.frames, self._attacker, self._panel, self._source = 0, attacker, panel, run.format
        with own_state(panel.device):  # An audit shares its features, and reports no cosines.
            cosines = attacker.method.cosines(run) if run.clean_features is None else ()
            self._cosines: dict[Any, Tensor | float] = dict.fromkeys(cosines, 0)
        # As stored in the input, so that a lost rotation is not taken for a change of colour.
        clean = self._source.traits
        layout = replace(written.layout, orientation=clean.layout.orientation)
        self._written = ClipFormat(replace(written, layout=layout))
        converted = panel.metrics and not in_one_form(self._written.traits, clean)
        self._matcher = Matcher(self._written.traits, clean) if converted else None
        form = replace(self._source, traits=self._matcher.form) if self._matcher else self._source
        video = VideoInfo(form, True, length=None if run.footage is None else run.footage.__len__)
        with ExitStack() as stack:
            self._scorers = [stack.enter_context(Scorer(panel, video)) for _ in range(2)]
            self.close = stack.pop_all().close

    def add(self, delivered: Delivered) -> None:
        clean, attacked, device = delivered.clean, delivered.attacked, self._panel.device
        if self._cosines and self.frames % COSINE_STEP == 0:
            with own_state(device):
                pair = [View(picture, self._source, device).rgb for picture in (clean, attacked)]
                for objective in self._cosines:
                    self._cosines[objective] += objective.between(*pair)
        if self._matcher:
            frames = self._written.frame(attacked.planes), self._source.frame(clean.planes)
            attacked, clean = self._matcher.pictures(*frames)
        if self._panel.metrics:
            for scorer, picture in zip(self._scorers, (clean, attacked), strict=True):
                scorer.add(picture, clean)
        self.frames += 1

    def cosines(self) -> dict[str, float]:
        measured = math.ceil(self.frames / COSINE_STEP)
        return {each.label: float(total) / measured for each, total in self._cosines.items()}

    def gains(self) -> list[Gain]:
        before, after = (scorer.finish() for scorer in self._scorers)
        labels = map(self._attacker.threat_model, self._panel.metrics.values())
        return list(map(Gain.between, before, after, labels))
