"""What every metric looks like to the code that feeds it frames."""

from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from vqattack.planes import Picture
from vqattack.video.clips import ClipFormat


@dataclass(frozen=True)
class Subject:
    """The video being scored."""

    clip: ClipFormat
    reference: ClipFormat | None = None
    path: Path | None = None
    """A file that holds exactly these frames, if there is one."""


@dataclass
class View:
    """One frame as metrics see it, with whatever they have worked out and can share."""

    picture: Picture
    clip: ClipFormat
    device: torch.device
    reference: "View | None" = None
    shared: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def levels(self) -> Tensor:
        """The upright frame, (3, height, width), in 8 bits."""
        stored = torch.from_numpy(self.picture.rgb)
        if self.device.type == "cuda":
            stored = stored.pin_memory().to(self.device, non_blocking=True)
        return self.clip.traits.layout.orientation.upright(stored.to(self.device).permute(2, 0, 1))

    @cached_property
    def rgb(self) -> Tensor:
        """The upright frame, (1, 3, height, width), in [0, 1]."""
        return self.levels[None].contiguous() / 255


Scoring = Generator[None, View | None, tuple[float, list[float] | None]]
"""Is sent each frame and then None; returns the score, and each frame's value if it has them."""


class Metric:
    name: str
    lower_is_better = False
    needs_reference = False

    def watch(self, subject: Subject) -> Scoring:
        raise NotImplementedError
