"""Several metrics watching one decode of a video."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from vqattack.config.settings import Runtime
from vqattack.errors import UsageError
from vqattack.metrics.base import Metric, Subject, View
from vqattack.metrics.custom import COMMAND, FromCallable, FromCommand
from vqattack.metrics.fidelity import Psnr, Ssim, VmafMetric
from vqattack.metrics.learned import Learned
from vqattack.metrics.names import LEARNED, VMAF_MODELS, MetricSpec, metric_name
from vqattack.models.foreign import LOWER, load_foreign
from vqattack.models.networks import load_head, load_pooled
from vqattack.models.table import TARGET_BACKBONE
from vqattack.planes import Picture
from vqattack.system.hardware import choose_device, own_state


@dataclass(frozen=True)
class Score:
    """One metric's verdict on one video."""

    metric: str
    score: float
    frames: int
    lower_is_better: bool
    per_frame: list[float] | None


class Panel:
    """Loaded metrics, ready for any number of videos."""

    def __init__(self, specs: Sequence[MetricSpec], runtime: Runtime) -> None:
        self.device, self._runtime = choose_device(runtime.device), runtime
        unique = list(dict.fromkeys(specs))
        names = [metric_name(spec) for spec in unique]
        if len(set(names)) < len(names):
            raise UsageError(f"two metrics share a name: {', '.join(names)}")
        self.checkpoints = runtime.checkpoints(spec for spec in unique if isinstance(spec, str))
        with own_state(self.device):
            self.metrics = [self._load(spec) for spec in unique]

    @cached_property
    def _backbone(self) -> nn.Module:
        return load_pooled(TARGET_BACKBONE, ["layer4"], self._runtime.weights).to(self.device)

    def _load(self, spec: MetricSpec) -> Metric:
        name = metric_name(spec)
        if spec in LEARNED:
            head = load_head(name, self._runtime.weights).to(self.device)
            return Learned(name, self._backbone, head)
        if spec in ("psnr", "ssim"):
            return Psnr() if spec == "psnr" else Ssim()
        if isinstance(spec, str) and spec in VMAF_MODELS:
            return VmafMetric(name, VMAF_MODELS[name])
        if name.removeprefix(LOWER).startswith(COMMAND):
            return FromCommand(name)
        return FromCallable(name, load_foreign(spec, self.device))

    def only(self, names: Sequence[str]) -> "Panel":
        """Return a panel of some of these metrics, without loading them again."""
        panel = copy(self)
        panel.metrics = [metric for metric in self.metrics if metric.name in names]
        return panel

    def sit(self, subject: Subject, metrics: Iterable[Metric] | None = None) -> "Sitting":
        """Start scoring a video, with all of the metrics or some."""
        return Sitting(list(self.metrics if metrics is None else metrics), subject, self.device)


class Sitting:
    """The scoring of one video, fed a frame at a time."""

    def __init__(self, metrics: list[Metric], subject: Subject, device: torch.device) -> None:
        self._metrics, self._subject, self._device = metrics, subject, device
        self._frames = 0
        self._scorings = [metric.watch(subject) for metric in metrics]
        for metric, scoring in zip(metrics, self._scorings, strict=True):
            if metric.needs_reference and subject.reference is None:
                raise UsageError(f"{metric.name} compares with the original; give it as --ref")
            next(scoring)

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        # cuDNN would otherwise round to TF32 and pick its algorithms by timing them.
        flags = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with own_state(self._device), torch.no_grad(), flags:
            yield

    def add(self, picture: Picture, reference: Picture | None = None) -> None:
        view = View(picture, self._subject.clip, self._device)
        if reference is not None and self._subject.reference is not None:
            view.reference = View(reference, self._subject.reference, self._device)
        with self._exactly():
            for scoring in self._scorings:
                scoring.send(view)
        self._frames += 1

    def finish(self) -> list[Score]:
        scores = []
        for metric, scoring in zip(self._metrics, self._scorings, strict=True):
            try:
                with self._exactly():
                    scoring.send(None)
            except StopIteration as end:
                score, values = end.value
                scores.append(
                    Score(metric.name, score, self._frames, metric.lower_is_better, values)
                )
        return scores
