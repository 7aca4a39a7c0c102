"""Where an audit keeps its results, each under a digest of all that decided it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vqattack.audit.cells import Cell, preset_of
from vqattack.audit.grid import Grid, Target
from vqattack.batch.discovery import AUDIT_JOURNAL
from vqattack.batch.journal import Journal
from vqattack.config.identity import Behaviour
from vqattack.system.serial import digest

if TYPE_CHECKING:
    from vqattack.audit.tasks import Clip, Facts, Pairing

CACHE = ".clips"


def open_journal(folder: Path) -> Journal:
    return Journal(folder / AUDIT_JOURNAL)


def behaviour_key(journal: Journal, behaviour: Behaviour) -> str:
    """Return a name for some code's behaviour: that of an earlier run, if it behaved alike."""
    if not behaviour.probes:
        return behaviour.checksum
    key = digest(["behaviour", behaviour.checksum])
    for entry in journal.read().get(key, ()):
        if behaviour.matches(earlier := Behaviour(behaviour.checksum, entry["probes"])):
            return digest(earlier)
    journal.append(key, {"probes": behaviour.probes})
    return digest(behaviour)


def restart_key(clip: "Clip") -> str:
    """Name the marks that `-y` leaves for a clip. Each outdates all before it."""
    return digest(["restart", clip.sha256])


@dataclass(frozen=True)
class Store:
    folder: Path
    grid: Grid
    facts: "Facts"
    targets: Mapping[Target, str]
    attacks: Mapping["Pairing", str]
    restarts: Mapping[str, int]

    def excerpt(self, clip: "Clip", target: Target) -> str:
        """Name the frames of a clip by which a target is judged."""
        grid, metric = self.grid, self.facts.targets[target]
        choice = (
            self.targets[Target(target.metric)] if metric.samples else metric.frames_together or 1
        )
        restarts = self.restarts.get(clip.sha256, 0)
        return digest([clip.sha256, restarts, grid.protocol, grid.reading, grid.size, choice])

    def attacked(self, clip: "Clip", cell: Cell) -> str:
        """Name an attacked excerpt. Targets share it, unless the attack knows them."""
        excerpt = self.excerpt(clip, cell.target)
        if cell.attack in clip.elsewhere:
            return digest([excerpt, clip.elsewhere[cell.attack][1]])
        preset = preset_of(self.grid, cell)
        keys = [getattr(preset, key) for key in ("eps", "iters", "queries", "survive", "window")]
        return digest([excerpt, self.attacks[cell.attack, cell.target], keys, cell.on_compressed])

    def scores(self, video: str, codec: str, target: Target) -> str:
        """Name a target's scores for an excerpt, clean or attacked."""
        return digest([video, codec, self.targets[target]])

    def price(self, attacked: str, codec: str) -> str:
        return digest([attacked, codec])

    def cache(self, clip: "Clip") -> Path:
        return self.folder / CACHE / clip.sha256[:16]

    def clean_file(self, clip: "Clip", target: Target) -> Path:
        return self.cache(clip) / f"{self.excerpt(clip, target)}.mkv"

    def attacked_file(self, clip: "Clip", cell: Cell) -> Path:
        return self.cache(clip) / "attacked" / f"{self.attacked(clip, cell)}.mkv"

    def kept_name(self, clip: "Clip", cell: Cell) -> str:
        """Return where `--keep` puts a video, such as `videos/a.mp4/inflate_eps10_8frames.mkv`."""
        grid, attack, words = self.grid, self.grid.attacks[cell.attack], [cell.attack]
        if self.facts.targets[cell.target].samples or self._knows(cell) or self._has_runs(cell):
            words += ["on", cell.target.label]
        if not isinstance(attack, Path):
            words += [f"eps{cell.eps * 255:g}"] + [f"iters{cell.iters[0]}"] * (len(grid.iters) > 1)
        words += ["through", cell.survive] if cell.survive else []
        words += [f"{grid.reading.frames}frames"] + [f"{grid.size}p"] * bool(grid.size)
        name = re.sub(r"[^\w.+=#-]+", "-", "_".join(words))
        unique = name if len(name) <= 120 else f"{name[:110]}_{digest(words)[:8]}"
        return f"videos/{clip.video.name}/{unique}.mkv"

    def _knows(self, cell: Cell) -> bool:
        attack = self.grid.attacks[cell.attack]
        return not isinstance(attack, Path) and attack.method.knows_defence

    def _has_runs(self, cell: Cell) -> bool:
        return (self.facts.targets[cell.target].frames_together or 1) > 1
