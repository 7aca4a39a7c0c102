"""From what the journal holds so far to verdicts, and to what is still worth running."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

from vqattack.audit.cells import Cell, Round
from vqattack.audit.checks import checks
from vqattack.audit.gate import Gate
from vqattack.audit.grid import LOSSLESS, Target
from vqattack.audit.grouping import grouped
from vqattack.audit.rows import CleanScores, Entries, Row, clean_scores, rows_of
from vqattack.audit.store import Store
from vqattack.audit.tasks import Clip, Pairing
from vqattack.audit.verdict import BROKEN, Check, Verdict, attackers, open_to, working_range
from vqattack.config.threat import WHITE_BOX

_NOT_NEEDED = "a weaker attacker had already broken the metric"


class Judge:
    def __init__(
        self,
        store: Store,
        entries: Entries,
        clips: Sequence[Clip],
        cells: Sequence[Cell],
        untried: Mapping[Pairing, str],
    ) -> None:
        self._store, self._entries, self._clips, self._untried = store, entries, clips, untried
        self.rows_by_cell = {cell: rows_of(store, entries, clips, cell) for cell in cells}
        self.rows = [row for rows in self.rows_by_cell.values() for row in rows]

    @cached_property
    def clean(self) -> dict[Target, dict[str, CleanScores]]:
        return {
            target: {
                clip.video.name: scores
                for clip in self._clips
                if (scores := clean_scores(self._store, self._entries, clip, target))
            }
            for target in self._store.grid.targets
        }

    @cached_property
    def verdicts(self) -> list[Verdict]:
        groups, grid = grouped(self.rows, "target", "codec"), self._store.grid
        keys = [(target, codec) for target in grid.targets for codec in grid.codecs]
        return [self._verdict(*key, groups[key]) for key in keys if key in groups]

    def _verdict(self, target: Target, codec: str, rows: list[Row]) -> Verdict:
        facts, clean = self._store.facts, list(self.clean[target].values())
        metric, span = facts.targets[target], working_range(clean)
        planned = [name for name, aim in facts.threat_models if aim == target]
        untested = {facts.threat_models[name, target]: _NOT_NEEDED for name in planned}
        found = []
        for name in planned:
            if reason := self._untried.get((name, target)):
                attacker = facts.threat_models[name, target]
                untested[attacker] = reason
                # A program never has a gradient, so there its lack is no sign of anything.
                doubted = None if metric.is_program and attacker == WHITE_BOX else attacker
                found.append(Check(doubted, f"{name} ({attacker}) was not tested: {reason}."))
        found += checks(rows, clean, span, needs_reference=metric.needs_reference)
        beaten = self._outscores(target) if codec == LOSSLESS else None
        best = attackers(rows, span, untested)
        return Verdict(*target, codec, metric.lower_is_better, span, best, found, beaten)

    def strongest_cell(self, target: Target) -> Cell | None:
        """Return the lossless cell with the largest mean gain."""
        gains = {
            cell: fmean(row.gain for row in rows if row.codec == LOSSLESS)
            for cell, rows in self.rows_by_cell.items()
            if cell.target == target and any(row.codec == LOSSLESS for row in rows)
        }
        return max(reversed(gains), key=gains.__getitem__, default=None)

    def compressed_cell(self, target: Target) -> Cell | None:
        """Return the strongest attack, to be made on the badly compressed clips."""
        cell, grid = self.strongest_cell(target), self._store.grid
        if cell is None or grid.protocol != "quick" or isinstance(grid.attacks[cell.attack], Path):
            return None
        return replace(cell, iters=cell.iters[:1], codecs=(LOSSLESS,), on_compressed=True)

    def _outscores(self, target: Target) -> tuple[int, int] | None:
        cell = self.compressed_cell(target)
        rows = rows_of(self._store, self._entries, self._clips, cell) if cell else []
        return (sum(row.gain > 0 for row in rows), len(rows)) if rows else None

    def is_needless(self, when: Round, cell: Cell, gate: Gate | None) -> bool:
        """Tell a cell that could not change the answer. One that was begun is finished."""
        if when not in (Round.LARGEST, Round.REST) or self.rows_by_cell[cell]:
            return False
        attacker = self._store.facts.threat_models[cell.attack, cell.target]
        verdicts = [v for v in self.verdicts if v.target == cell.target and v.codec in cell.codecs]
        if gate and gate.fears(attacker) and not any(map(gate.exceeded_by, verdicts)):
            return False
        counted = open_to(attacker if when is Round.LARGEST else WHITE_BOX)
        return bool(verdicts) and all(
            any(
                (best.share or 0) >= BROKEN
                for best in verdict.attackers
                if best.attacker in counted
            )
            for verdict in verdicts
        )

    def objections(self, gate: Gate, failures: Mapping[str, str]) -> Iterator[str]:
        for verdict in self.verdicts:
            yield from gate.objections(verdict)
        judged = {(row.clip, row.target) for row in self.rows}
        wanted = {(clip.video.name, target) for clip in self._clips for target in self.clean}
        if failures or wanted - judged:
            yield "Not every clip was audited with every metric."
