"""Metrics that users bring: a Python callable, one of pyiqa's, or an external command."""

import math
import shlex
import shutil
import subprocess
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil
import torch
from torch import Tensor

from vqattack.errors import MetricError, UsageError, reason
from vqattack.metrics.base import Metric, Scoring, Subject
from vqattack.models.foreign import LOWER, Foreign
from vqattack.system.hardware import seeded
from vqattack.video.clips import ClipWriter

COMMAND = "cmd:"


class FromCallable(Metric):
    def __init__(self, name: str, function: Foreign) -> None:
        self.name, self._function = name, function
        self.lower_is_better = function.lower_is_better
        self.needs_reference = function.needs_reference

    def watch(self, subject: Subject) -> Scoring:
        return self._each_frame() if self._function.per_frame else self._whole_clip()

    def _each_frame(self) -> Scoring:
        values: list[float] = []
        while (view := (yield)) is not None:
            views = [view, view.reference] if self.needs_reference else [view]
            # Copies, since other metrics read the same tensor and this one may write to it.
            values.append(self._call(len(values), *(v.rgb.clone() for v in views if v)))
        return fmean(values), values

    def _whole_clip(self) -> Scoring:
        frames, room = [], psutil.virtual_memory().available / 2
        while (view := (yield)) is not None:
            frames.append(view.levels)
            if len(frames) * view.levels.numel() * 5 > room:  # A byte now, and four as a float.
                raise MetricError(
                    f"{self.name} takes the whole clip, and {len(frames)} frames fill half of the "
                    "free memory; use --frames, or declare it per_frame"
                )
        clip = torch.empty(len(frames), *frames[0].shape, device=frames[0].device)
        for slot, frame in zip(clip, frames, strict=True):
            slot.copy_(frame)
        return self._call(0, clip.div_(255)), None

    def _call(self, seed: int, *clips: Tensor) -> float:
        with seeded(seed, clips[0].device):  # Some metrics sample crops at random.
            result = self._function(*clips)
        if result.numel() != 1:
            raise MetricError(
                f"{self.name} returned {result.numel()} values, not one score; "
                "if it scores single frames, give it the attribute per_frame = True"
            )
        if math.isnan(score := float(result)):
            raise MetricError(f"{self.name} returned NaN")
        return score


class FromCommand(Metric):
    """Runs a program, without a shell, on a video's path and reads the number it prints last."""

    def __init__(self, spec: str) -> None:
        self.name, self.lower_is_better = spec, spec.startswith(LOWER)
        try:
            words = shlex.split(spec.removeprefix(LOWER).removeprefix(COMMAND))
        except ValueError as error:
            raise UsageError(f"cannot read the command in '{spec}': {reason(error)}") from None
        if not words or shutil.which(words[0]) is None:
            raise UsageError(f"the program in '{spec}' was not found, or is not executable")
        self._words = words if any("{}" in word for word in words) else [*words, "{}"]

    def watch(self, subject: Subject) -> Scoring:
        if subject.path is not None:
            while (yield) is not None:
                pass
            return self._run(subject.path), None
        with TemporaryDirectory(prefix="vqattack-") as folder:
            path = Path(folder) / "clip.mkv"
            writer = ClipWriter(subject.clip, path)
            while (view := (yield)) is not None:
                writer.add(view.picture.planes)
            writer.close()
            return self._run(path), None

    def _run(self, path: Path) -> float:
        # An absolute path cannot be taken for an option.
        words = [word.replace("{}", str(path.absolute())) for word in self._words]
        try:
            done = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
            )
        except OSError as error:
            raise MetricError(f"cannot run {words[0]}: {reason(error)}") from error
        if done.returncode:
            last = "".join(done.stderr.strip().splitlines()[-1:])
            raise MetricError(f"{self.name} exited with {done.returncode}: {last}")
        last = "".join(done.stdout.strip().splitlines()[-1:])
        try:
            score = float(last)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise MetricError(f"the last line from {self.name} is not a number: '{last[:60]}'")
        return score
