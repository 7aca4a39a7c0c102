"""A preset with its models loaded, ready to turn frames into attacked frames."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from vqattack.attacks.budget import Budget
from vqattack.attacks.method import Run
from vqattack.attacks.windows import stream
from vqattack.config.settings import Settings
from vqattack.config.threat import threat_model
from vqattack.metrics.base import Metric
from vqattack.metrics.loading import load_metric
from vqattack.metrics.panel import Panel
from vqattack.models.cache import Models
from vqattack.models.identity import Identity
from vqattack.models.imports import Spec, users_code
from vqattack.models.table import is_row
from vqattack.planes import Planes
from vqattack.system.hardware import own_state
from vqattack.video.clips import ClipFormat
from vqattack.video.traits import Traits


class Attacker:
    def __init__(self, settings: Settings, models: Models | None = None) -> None:
        """Load what the attack needs, unless `models` has it already."""
        self.settings, self.preset = settings, settings.preset
        self.method = self.preset.method
        self.models = models or Models(settings.runtime)
        self.checkpoints = settings.checkpoints()
        with own_state(self.models.device), self._guarded():
            self.method.load(self.start(ClipFormat(Traits.of_rgb(1, 1, 8))))

    def start(self, form: ClipFormat, **details: Any) -> Run:
        """Prepare for one video. Nothing carries over from any other."""
        with own_state(self.models.device):
            budget = Budget(form.traits.layout, self.preset.eps, self.models.device)
        random = torch.Generator().manual_seed(self.settings.seed)
        return Run(
            budget, self.models, random, format=form, defence=self.settings.defence, **details
        )

    def attacked(self, run: Run, frames: Iterable[Planes]) -> Iterator[Planes]:
        """Yield the attacked planes of each frame, a window behind the input."""
        if run.budget.reach == 0:
            run.log.queries = None if self.method.queried is None else 0
            yield from frames
            return
        with self._guarded():
            length = self.preset.window or self.method.window(run)
            yield from stream(self.method.perturb, run, frames, length, self.preset.overlap)

    def panel(self, metrics: Sequence[Spec]) -> Panel:
        """Return metrics behind the defence, built on the attack's own models."""
        return Panel.load(metrics, self.models, self.settings.defence)

    def threat_model(self, metric: Metric | None = None) -> str:
        return threat_model(self.method, metric.identity if metric else None, self.identify)

    def identify(self, spec: Spec) -> Identity:
        return (
            self.models.identity(spec) if is_row(spec) else load_metric(spec, self.models).identity
        )

    def _guarded(self) -> Any:
        return users_code(self.preset.name) if self.preset.is_users_own else nullcontext()
