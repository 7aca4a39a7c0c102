"""Running an audit, or what is left of one."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vqattack.audit.cells import Cell, Round, plan, preset_of
from vqattack.audit.gate import Gate
from vqattack.audit.grid import LOSSLESS, Grid
from vqattack.audit.inputs import check_folder, find_clips
from vqattack.audit.judging import Judge
from vqattack.audit.results import Audit, write_results
from vqattack.audit.rows import is_kept, rows_of
from vqattack.audit.store import Store, behaviour_key, open_journal, restart_key
from vqattack.audit.tasks import Clip, CompareLayers, Describe, Facts, Pairing, RunCells
from vqattack.batch.discovery import take_shard
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Activity, Failure, Handler, Pool, Work, Workers, ask
from vqattack.config.settings import Settings
from vqattack.errors import InputError, VqattackError
from vqattack.metrics.names import LEARNED
from vqattack.system.files import writing
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.system.serial import digest

REFERENCE_CODEC = "libx264:crf=32"
"""A lossless clip is its own reference, so a full-reference metric is also tried after this."""


def _start(grid: Grid, folder: Path, keep: bool, device: str | None) -> Handler:
    from vqattack.audit.worker import AuditWorker  # Only workers need torch.

    return AuditWorker(grid, folder, keep, device)


class AuditRun:
    """An audit whose arguments are checked. Making one loads and downloads nothing."""

    def __init__(
        self,
        inputs: Sequence[Path],
        folder: Path,
        grid: Grid,
        *,
        gate: Gate | None = None,
        opinions: Path | None = None,
        opinion_column: str | None = None,
        keep: bool = False,
        afresh: bool = False,
        shard: str | None = None,
    ) -> None:
        self.grid, self._folder, self._gate = grid, folder, gate
        self._keep, self._afresh, self._journal = keep, afresh, open_journal(folder)
        self.cells = list(plan(grid))
        for _, cell in self.cells:  # So that a bad value is refused now.
            if not isinstance(grid.attacks[cell.attack], Path):
                Settings(preset_of(grid, cell), grid.seed)
        self.clips, self._failures = find_clips(inputs, folder, grid)
        check_folder(folder, self.clips, grid, opinions, overwrite=afresh)
        self._opinions: dict[str, float] = {}
        if opinions:
            from vqattack.audit.opinions import read_opinions

            names = [*(clip.video.name for clip in self.clips), *self._failures]
            self._opinions = read_opinions(opinions, names, opinion_column)
        self._mine = take_shard(self.clips, shard)
        self._untried: dict[Pairing, str] = {}
        self._done = 0

    def run(
        self,
        workers: Workers,
        progress: OnProgress = ignore,
        on_round: Callable[[str], None] = ignore,
    ) -> Audit:
        with open_pool(Work(partial(_start, self.grid, self._folder, self._keep)), workers) as pool:
            self._begin(ask(pool, Describe()))
            for when in Round:
                if tasks := self._tasks(when):
                    on_round(when.value)
                    self._work(pool, tasks, progress)
            judge = self._judge()
            if not judge.rows:
                causes = [*self._failures.values(), *self._untried.values(), "the shard is empty"]
                raise InputError(f"no clip could be audited: {causes[0]}")
            similarity = self._similarity(pool)
        extras = {"opinions": self._opinions, "failures": self._failures, "similarity": similarity}
        return write_results(self._store, judge, self.clips, self._gate, self._untried, **extras)

    def _begin(self, facts: Facts) -> None:
        """Name the results, now that it is known what the metrics and attacks are."""
        grid, journal = self.grid, self._journal
        compares = any(metric.needs_reference for metric in facts.targets.values())
        if compares and grid.is_automatic and "codecs" not in grid.chosen:
            self.grid = grid = replace(grid, codecs=[LOSSLESS, REFERENCE_CODEC])
            self.cells = list(plan(grid))
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            journal.path.touch()
        for clip in self._mine if self._afresh else ():  # Other shards share the journal.
            journal.append(restart_key(clip), {})
        entries = journal.read()
        restarts = {
            c.sha256: len(marks) for c in self.clips if (marks := entries.get(restart_key(c)))
        }
        self._store = Store(
            self._folder,
            grid,
            facts,
            {
                target: behaviour_key(journal, each.behaviour)
                for target, each in facts.targets.items()
            },
            {pairing: behaviour_key(journal, each) for pairing, each in facts.attacks.items()},
            restarts,
        )
        for clip in self._mine if self._afresh else ():
            shutil.rmtree(self._store.cache(clip), ignore_errors=True)
        self._untried |= facts.untried
        self.cells = [
            (when, c) for when, c in self.cells if (c.attack, c.target) not in facts.untried
        ]

    def _judge(self) -> Judge:
        cells = [cell for _, cell in self.cells]
        return Judge(self._store, self._journal.read(), self.clips, cells, self._untried)

    def _tasks(self, when: Round) -> list[RunCells]:
        clips = [clip for clip in self._mine if clip.video.name not in self._failures]
        if when is Round.CLEAN:
            return [RunCells(clip, (), self._store) for clip in clips if not self._is_scored(clip)]
        judge = self._judge()
        cells = [
            c for its, c in self.cells if its is when and not judge.is_needless(when, c, self._gate)
        ]
        if when is Round.COMPRESSED:
            cells = list(filter(None, map(judge.compressed_cell, self.grid.targets)))
        cells = [cell for cell in cells if (cell.attack, cell.target) not in self._untried]
        left = {clip.video: tuple(c for c in cells if not self._is_done(clip, c)) for clip in clips}
        return [RunCells(clip, left[clip.video], self._store) for clip in clips if left[clip.video]]

    def _is_scored(self, clip: Clip) -> bool:
        store, entries = self._store, self._journal.read()
        return all(
            store.scores(store.excerpt(clip, target), codec, target) in entries
            for target in self.grid.targets
            for codec in self.grid.clean_codecs
        )

    def _is_done(self, clip: Clip, cell: Cell) -> bool:
        store, entries = self._store, self._journal.read()
        if self._keep and not cell.on_compressed and not is_kept(store, entries, clip, cell):
            return False
        return len(rows_of(store, entries, [clip], cell)) == len(cell.codecs) * len(cell.iters)

    def _work(self, pool: Pool, tasks: list[RunCells], progress: OnProgress) -> None:
        total = self._done + sum(len(task.cells) or 1 for task in tasks)

        def watch(workers: list[Activity]) -> None:
            progress(Progress(self._done + sum(each.progress.done for each in workers), total))

        watch([])
        for task, result in pool.map(tasks, watch):
            self._done += len(task.cells) or 1
            if isinstance(result, Failure):
                self._failures[task.video.name] = result.cause
            else:
                self._untried |= result
            watch([])

    def _similarity(self, pool: Pool) -> dict[str, Any] | None:
        grid, facts = self.grid, self._store.facts
        guided = any(getattr(attack, "surrogates", ()) for attack in grid.attacks.values())
        if grid.is_automatic or not guided or not set(LEARNED) & set(grid.metrics):
            return None
        key = digest(["similarity", facts.checkpoints, grid.seed, [c.sha256 for c in self.clips]])
        if key not in self._journal.read():
            try:
                result = ask(pool, CompareLayers(tuple(clip.video for clip in self.clips)))
            except VqattackError as error:
                self._failures["the likeness of layers"] = error.message
                return None
            self._journal.append(key, {"similarity": result})
        return dict(self._journal.read()[key][-1]["similarity"])
