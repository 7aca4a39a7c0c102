"""The one interface of all metrics, for scores and for gradients."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from vqattack.errors import NoGradientError
from vqattack.models.identity import Identity
from vqattack.planes import Picture

if TYPE_CHECKING:
    from vqattack.video.clips import ClipFormat


@dataclass(frozen=True)
class VideoInfo:
    """What is known of a video before its frames come."""

    format: "ClipFormat"
    has_reference: bool = False
    """If so, the reference is in the same format."""
    paths: tuple[Path | None, Path | None] = (None, None)
    """Files that hold exactly the frames of the video and of its reference, where there are any."""
    length: Callable[[], int] | None = None
    """Counts its frames. A pipe cannot."""
    seed: int = 0
    """For a metric that is random."""
    sampled: bool = False
    """Whether the frames are already those that the metric samples."""


@dataclass
class View:
    """One frame as metrics see it, with whatever they have worked out and can share."""

    picture: Picture
    format: "ClipFormat"
    device: torch.device
    reference: "View | None" = None
    shared: dict[object, Tensor] = field(default_factory=dict)

    @cached_property
    def levels(self) -> Tensor:
        """The upright frame, (3, height, width), in 8 bits."""
        stored = torch.from_numpy(self.picture.rgb)
        if self.device.type == "cuda":
            stored = stored.pin_memory().to(self.device, non_blocking=True)
        orientation = self.format.traits.layout.orientation
        return orientation.upright(stored.to(self.device).permute(2, 0, 1))

    @cached_property
    def rgb(self) -> Tensor:
        """The upright frame, (1, 3, height, width), in [0, 1]."""
        return self.levels[None].contiguous().float().div_(255)

    @property
    def original(self) -> "View":
        assert self.reference is not None
        return self.reference


Scoring = Generator[None, View | None, tuple[float, list[float] | None]]
"""Is sent each frame and then None; returns the score, and each frame's value if it has them."""


class Metric:
    name: str
    identity: Identity
    lower_is_better = False
    needs_reference = False
    frames_together: int | None = 1
    """How many consecutive frames `differentiable` scores as one; None for all that it gets."""
    takes_batches = False
    """Whether `differentiable` also takes many frames, and gives a score for each."""
    sample: Callable[[int, float], Iterable[int]] | None = None
    """Given a video's length and rate, returns the numbers of the only frames that it sees."""

    def watch(self, video: VideoInfo) -> Scoring:
        raise NotImplementedError

    def differentiable(self, rate: Fraction, *, smooth: bool = False) -> Callable[..., Tensor]:
        """Return the score as a function of RGB frames, and of their reference if it needs one."""
        raise NoGradientError(f"{self.name} has no gradient")

    def checksums(self) -> list[str]:
        """Identify whatever a user may change between runs. Built-in metrics have nothing."""
        return []


def finish(scoring: Scoring) -> tuple[float, list[float] | None]:
    try:
        scoring.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a metric waited for frames after the last")
