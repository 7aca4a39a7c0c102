"""The one interface of all attacks. Importing this, or any attack's settings, needs no torch."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from vqattack.models.identity import Identity
from vqattack.models.imports import Spec
from vqattack.planes import Layout
from vqattack.system.progress import ignore

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from vqattack.attacks.budget import Budget
    from vqattack.attacks.gradient.objectives import Cosine
    from vqattack.attacks.windows import Window
    from vqattack.metrics.base import Metric
    from vqattack.models.cache import Models
    from vqattack.video.clips import ClipFormat
    from vqattack.video.read.footage import Footage

Goal = Literal["raise", "lower"]
Windows = Iterable["Window"]
Changes = Iterator[tuple["Window", "Delta"]]

LONGEST_WINDOW, CPU_WINDOW_PIXELS, GPU_WINDOW_PIXELS = 6, 2 * 1920 * 1080, 6 * 1920 * 1080


class Delta(NamedTuple):
    """A change to some frames, on the scale of RGB in [0, 1]."""

    main: "Tensor"
    """Luma, or each of red, green and blue: (frames, 1 or 3, height, width).

    Integers count the planes' own codes instead, which spares a fast attack the floats.
    """
    chroma: "Tensor | None" = None
    """Cb and Cr, at their own resolution."""


@dataclass
class Log:
    """What an attack has to say about its own run."""

    queries: int | None = None
    doubts: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Run:
    """All that an attack has for one video."""

    budget: "Budget"
    models: "Models"
    random: "torch.Generator"
    tick: Callable[[float], None] = ignore
    """Is told how many frames' worth of work is done. It may raise to stop the attack."""
    format: "ClipFormat | None" = None
    footage: "Footage | None" = None
    """The whole video, unless it is a stream."""
    defence: Spec | None = None
    sampled: bool = False
    """Whether the video is already just the frames that its metric samples."""
    clean_features: "MutableMapping[Any, Tensor] | None" = None
    """Shared between several attacks on the same video."""
    log: Log = field(default_factory=Log)

    @property
    def rate(self) -> Fraction:
        return self.format.rate if self.format else Fraction(25)

    def metric(self, spec: Spec) -> "Metric":
        """Return a metric as the attack meets it, behind any defence."""
        from vqattack.metrics.loading import load_metric

        return load_metric(spec, self.models, self.defence)

    def below(self, limit: int) -> int:
        """Return a random whole number. Draws are made on the CPU, so a seed means one thing."""
        import torch

        return int(torch.randint(max(limit, 1), (), generator=self.random, device="cpu"))

    def signs(self, *shape: int) -> "Tensor":
        """Return random ±1."""
        import torch

        bits = torch.randint(2, shape, generator=self.random, dtype=torch.uint8, device="cpu")
        return bits.to(self.budget.device) * 2.0 - 1


class Method:
    """A way of attacking. If a subclass is a dataclass, its fields are its preset's keys."""

    threat_model: ClassVar[str | None] = None
    """The label of all its results, such as `control`. Else they follow from what it knows."""
    target_key: ClassVar[str | None] = None
    """The key that names the metric at which it is aimed."""

    def perturb(self, run: Run, windows: Windows) -> Changes:
        """Yield each window, in order, with its change. The budget is enforced afterwards."""
        raise NotImplementedError

    def window(self, run: Run) -> int:
        """Return how many frames to take together, unless the preset says."""
        pixels = CPU_WINDOW_PIXELS if run.budget.device.type == "cpu" else GPU_WINDOW_PIXELS
        return frames_within(pixels, run.budget.layout, LONGEST_WINDOW)

    def load(self, run: Run) -> None:
        """Load its models now, so that a fault shows before any work."""

    def cosines(self, run: Run) -> "Sequence[Cosine]":
        """Return the likenesses that it lowers, for the summary to measure."""
        return ()

    @property
    def models(self) -> Sequence[Spec]:
        """The models and metrics whose gradients it follows."""
        return ()

    @property
    def learned_from(self) -> Sequence[Identity]:
        """The models that it was trained on, and does not load."""
        return ()

    def known_metrics(self, identify: Callable[[Spec], Identity]) -> Sequence[Identity]:
        """Return those of its models that are quality metrics."""
        return [identify(each) for each in self.models]

    @property
    def queried(self) -> Spec | None:
        """The metric whose scores it asks for."""
        return None

    @property
    def files(self) -> dict[str, Path]:
        """The other files that decide its result, by what they are."""
        return {}

    @property
    def idle_keys(self) -> Sequence[str]:
        """The keys that have no effect, given the others."""
        return ()

    @property
    def knows_defence(self) -> bool:
        return self.wants_target

    @property
    def target(self) -> Spec | None:
        return getattr(self, self.target_key) if self.target_key else None

    @property
    def wants_target(self) -> bool:
        """Whether it must be aimed at a metric, as an audit does for each of its own."""
        return self.target_key is not None


def frames_within(pixels: int, layout: Layout, most: int) -> int:
    return min(max(pixels // (layout.width * layout.height), 1), most)
