"""What an audit asks of its workers, and what they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vqattack.audit.cells import Cell
from vqattack.audit.grid import Target
from vqattack.batch.discovery import Video
from vqattack.config.identity import Behaviour

if TYPE_CHECKING:
    from vqattack.audit.store import Store

Pairing = tuple[str, Target]
"""An attack, by name, and a target."""


class Clip(NamedTuple):
    video: Video
    sha256: str
    elsewhere: Mapping[str, tuple[Path, str]]
    """Its copy in each folder of attacked videos, with that file's checksum."""


@dataclass(frozen=True)
class MetricFacts:
    behaviour: Behaviour
    lower_is_better: bool
    needs_reference: bool
    is_program: bool
    samples: bool
    frames_together: int | None


@dataclass
class Facts:
    """What shows only once the metrics and attacks are loaded."""

    targets: dict[Target, MetricFacts] = field(default_factory=dict)
    attacks: dict[Pairing, Behaviour] = field(default_factory=dict)
    threat_models: dict[Pairing, str] = field(default_factory=dict)
    untried: dict[Pairing, str] = field(default_factory=dict)
    """Why an attack cannot be made."""
    checkpoints: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Describe:
    """Asks for the `Facts`."""

    name = "loading"


@dataclass(frozen=True)
class RunCells:
    """Asks for a clip's clean scores and some cells. The answer is which could not be tried."""

    clip: Clip
    cells: tuple[Cell, ...]
    store: "Store"

    @property
    def video(self) -> Video:
        return self.clip.video


@dataclass(frozen=True)
class CompareLayers:
    videos: tuple[Video, ...]
    name = "layers"
