"""What an audit asks of its workers, and where their results are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vqattack.audit.grid import Cell, Grid
from vqattack.batch.discovery import Video
from vqattack.batch.journal import Journal
from vqattack.system.serial import digest


@dataclass(frozen=True)
class AuditJob:
    folder: Path
    grid: Grid
    scoring_key: str
    cell_keys: Sequence[str]
    keep: bool

    def journal(self) -> Journal:
        return Journal(self.folder / "cells.jsonl")

    def key(self, clip: "Clip", codec: str, cell: int | None = None) -> str:
        """Name a result in the journal: a cell's, or without one the clean scores."""
        attack = None if cell is None else self.cell_keys[cell]
        return digest([self.scoring_key, clip.sha256, codec, attack])

    def picture(self, clip: "Clip", cell: int) -> Path:
        return self.folder / "frames" / f"{self.key(clip, '', cell)}.jpg"

    def kept(self, clip: "Clip", cell: Cell) -> Path:
        preset = cell.preset
        aim = f"_{digest(preset.steer)[:6]}" if preset.steer else ""
        name = f"{preset.name.replace(':', '_').replace('/', '_')}{aim}"
        return (
            self.folder
            / "videos"
            / clip.video.name
            / f"{name}_eps{preset.eps * 255:g}_i{preset.iters}.mkv"
        )


@dataclass(frozen=True)
class Clip:
    video: Video
    sha256: str


@dataclass(frozen=True)
class RunCells:
    clip: Clip
    cells: tuple[int, ...]
    pictured: tuple[int, ...]
    """The cells whose frames the report shows."""

    @property
    def video(self) -> Video:
        return self.clip.video


@dataclass(frozen=True)
class Estimate:
    work: tuple[RunCells, ...]


@dataclass(frozen=True)
class CompareLayers:
    videos: tuple[Video, ...]
