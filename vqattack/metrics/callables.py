"""Metrics that users bring as Python callables, and pyiqa's."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction
from statistics import fmean

import torch
from torch import Tensor

from vqattack.errors import MetricError, UsageError
from vqattack.metrics.base import Metric, Scoring, VideoInfo
from vqattack.models.user import UserModel
from vqattack.system.hardware import seeded

_SEEDS_PER_VIDEO = 1 << 24


class FromCallable(Metric):
    def __init__(self, model: UserModel) -> None:
        self.name, self.identity, self._model = model.name, model.identity, model
        self.lower_is_better = bool(model.declared("lower_is_better"))
        self.needs_reference = model.needs_reference
        together = 1 if model.declared("per_frame") else model.declared("frames_together")
        if together is not None and (not isinstance(together, int) or together < 1):
            raise UsageError(f"{self.name}: frames_together must be 1 or more, not {together!r}")
        self.frames_together, self.sample = together, model.declared("sample_frames")

    def checksums(self) -> list[str]:
        return self._model.checksums()

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        return lambda *clips: self._score(list(clips), rate)

    def watch(self, video: VideoInfo) -> Scoring:
        together, values = self.frames_together, list[float]()
        held = deque[list[Tensor]](maxlen=together)
        waiting, room = 0, math.inf
        while (view := (yield)) is not None:
            held.append([view.levels, *([view.original.levels] if self.needs_reference else [])])
            waiting += 1
            if waiting == together:
                values.append(self._value(held, video, len(values)))
                waiting = 0
            elif len(held) == 1:  # A byte for each sample now, and four as a float.
                room = _free_bytes(view.device) / 2 / (5 * sum(x.numel() for x in held[0]))
            elif len(held) > room:
                raise MetricError(
                    f"{self.name} takes the whole clip, and {len(held)} frames fill half of the "
                    "free memory; use --frames, or declare per_frame or sample_frames"
                )
        if waiting:  # A last, short run reaches back into the one before.
            values.append(self._value(held, video, len(values)))
        return fmean(values), values if together == 1 else None

    def _value(self, frames: Sequence[list[Tensor]], video: VideoInfo, call: int) -> float:
        clips = [
            torch.stack(side).contiguous().float().div_(255) for side in zip(*frames, strict=True)
        ]
        with seeded(video.seed * _SEEDS_PER_VIDEO + call, clips[0].device):
            result = self._score(clips, video.format.rate)
        if result.numel() != 1:
            raise MetricError(
                f"{self.name} returned {result.numel()} values, not one score; "
                "if it scores single frames, give it the attribute per_frame = True"
            )
        if math.isnan(score := float(result)):
            raise MetricError(f"{self.name} returned NaN")
        return score

    def _score(self, clips: list[Tensor], rate: Fraction) -> Tensor:
        if (missing := (self.frames_together or 0) - len(clips[0])) > 0:
            clips = [torch.cat([clip, clip[-1:].expand(missing, -1, -1, -1)]) for clip in clips]
        return self._model(*clips, rate=rate)


def _free_bytes(device: torch.device) -> int:
    import psutil

    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return int(psutil.virtual_memory().available)
