"""Any metric behind a defence."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from itertools import count

import torch
from torch import Tensor

from vqattack.metrics.base import Metric, Scoring, VideoInfo, View, finish
from vqattack.planes import Picture
from vqattack.system.hardware import seeded
from vqattack.transforms.base import Transform, to_levels
from vqattack.video.clips import ClipFormat
from vqattack.video.traits import Traits


def through(transform: Transform, clips: tuple[Tensor, ...] | list[Tensor]) -> list[Tensor]:
    """Transform a clip and its reference alike, with the same random choices."""
    seed, changed = int(torch.randint(1 << 62, ())), []
    for clip in clips:
        with seeded(seed, clip.device):
            changed.append(transform(clip))
    return changed


class Defended(Metric):
    def __init__(self, metric: Metric, defence: Transform) -> None:
        self._metric, self._defence = metric, defence
        self.name, self.identity, self.sample = metric.name, metric.identity, metric.sample
        self.lower_is_better, self.needs_reference = metric.lower_is_better, metric.needs_reference
        self.frames_together, self.takes_batches = metric.frames_together, metric.takes_batches

    def checksums(self) -> list[str]:
        return self._metric.checksums() + self._defence.checksums()

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        score = self._metric.differentiable(rate, smooth=smooth)
        return lambda *clips: score(*through(self._defence, clips))

    def watch(self, video: VideoInfo) -> Scoring:
        scoring, group, seeds = None, list[View](), count(-1 - (video.seed << 24), -1)
        with ExitStack() as stack:
            while True:
                view = yield
                group += [view] if view else []
                if group and (view is None or len(group) == self._defence.frames_together):
                    for defended in self._defended(group, next(seeds) % (1 << 62)):
                        if scoring is None:  # Only now is the size of its frames known.
                            info = replace(video, format=defended.format, paths=(None, None))
                            next(scoring := stack.enter_context(closing(self._metric.watch(info))))
                        scoring.send(defended)
                    group = []
                if view is None:
                    assert scoring is not None
                    return finish(scoring)

    def _defended(self, views: list[View], seed: int) -> Iterator[View]:
        first = views[0]
        sides = [views, [view.original for view in views]] if first.reference else [views]
        with seeded(seed, first.device):
            clips = through(self._defence, [torch.cat([v.rgb for v in side]) for side in sides])
        size = clips[0].shape[3], clips[0].shape[2]
        form = ClipFormat(Traits.of_rgb(*size, 8), first.format.rate)
        for frames in zip(*map(to_levels, clips), strict=True):
            pictures = [Picture(tuple(f.numpy()), f.permute(1, 2, 0).numpy()) for f in frames]
            view, *reference = (View(picture, form, first.device) for picture in pictures)
            view.reference = reference[0] if reference else None
            yield view
