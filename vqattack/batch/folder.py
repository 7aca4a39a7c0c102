"""Attacking a folder: what to do, what is done already, and the run itself."""

import os
import posixpath
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from vqattack.batch.discovery import (
    VIDEO_SUFFIXES,
    Video,
    find_videos,
    refuse_shared_names,
    take_shard,
)
from vqattack.batch.folder_job import BUSY, FolderJob, Outcome, Probe, Task, settle
from vqattack.batch.journal import Entry
from vqattack.batch.record import Made, Record, State, output_names
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Failure, Handler, OnActivity, Work, Workers, ask
from vqattack.config.identity import are_close
from vqattack.config.released import earlier_forms
from vqattack.config.settings import VERSION
from vqattack.errors import InputError, OutputError, UsageError, VqattackError
from vqattack.system.files import PIPE, writing


class FolderPlan:
    """Planning opens no video, unless two might want the same output name."""

    def __init__(
        self,
        inputs: Sequence[Path],
        job: FolderJob,
        shard: str | None = None,
        workers: Workers | None = None,
    ) -> None:
        self.job, self._record, self.workers = job, Record(job.target), workers or Workers()
        _check_paths(inputs, job.target)
        found = find_videos(inputs, job.target)
        self.others = found.others
        self._names = self._choose_names(found.videos)
        _refuse_landing_on_inputs(job, found.videos)
        videos, entries = take_shard(found.videos, shard), self._record.journal.read()
        self._made = self._made_now([(v, e) for v in videos for e in entries.get(v.name, [])])
        self.settled: list[Outcome] = []
        self.todo: list[Video] = []
        self.older = 0
        """How many outputs stand that an older release made."""

        def judge(video: Video) -> tuple[State, str]:
            known = entries.get(video.name, [])
            return self._record.state(video, self._names[video], self._made, known)

        states = {video: judge(video) for video in videos}
        if unrecorded := [video for video, (state, _) in states.items() if state == "foreign"]:
            entries = self._record.journal.read()  # Another run may have finished them since.
            states |= {video: judge(video) for video in unrecorded}
        for video, (state, name) in states.items():
            self.older += state == "current" and entries[video.name][-1].get("version") != VERSION
            if outcome := settle(job, video, state, name):
                self.settled.append(outcome)
            else:
                self.todo.append(video)

    def _work(self, made: Made) -> Work:
        return Work(partial(_start, self.job, self.job.checkpoints(), made))

    def _made_now(self, earlier: list[tuple[Video, Entry]]) -> Made:
        """Return how outputs are made now. Users' code is loaded only if there are any to judge."""
        job, older = self.job, any(entry.get("version", VERSION) != VERSION for _, entry in earlier)
        presets = [job.settings.preset, *(earlier_forms(job.settings.preset) if older else ())]
        jobs = [replace(job, settings=replace(job.settings, preset=each)) for each in presets]
        made = Made(tuple(each.fingerprint() for each in jobs))
        alike = [(v, e) for v, e in earlier if e.get("fingerprint") in made.fingerprints]
        if not alike or not self.job.runs_users_code:
            return made
        # An entry that records no behaviour is vouched for by scoring its output again.
        bare = ((v, e) for v, e in alike if "behaviour" not in e and self._record.is_intact(e))
        video, entry = next(bare, (alike[0][0], None))
        with open_pool(self._work(made), self.workers) as pool:
            output = self.job.target / entry["name"] if entry else None
            behaviour, scores = ask(pool, Probe(video, output))
        recorded = [gain["attacked"] or 0 for gain in entry["gains"]] if entry else []
        return Made(made.fingerprints, behaviour, are_close(scores, recorded))

    def _choose_names(self, videos: list[Video]) -> dict[Video, str]:
        options = {video: output_names(video, self.job.suffix) for video in videos}
        wanted = Counter(name for names in options.values() for name in names)
        chosen = {
            video: self.job.name_for(video) if wanted[names[-1]] > 1 else names[0]
            for video, names in options.items()
        }
        refuse_shared_names(((name, video) for video, name in chosen.items()), "output")
        return chosen

    def preview(self, probes: int = 200) -> Iterator[Outcome]:
        """Yield what a run would do. A few videos are opened to see which container they get."""
        yield from self.settled
        for index, video in enumerate(self.todo):
            name = self.job.name_for(video) if index < probes else self._names[video]
            yield Outcome(video.path, f"{self.job.target}/{name}", "planned")

    def run(self, watch: OnActivity) -> Generator[Outcome, None, None]:
        yield from self.settled
        with writing(self.job.target):
            self.job.target.mkdir(parents=True, exist_ok=True)
        parents = {posixpath.dirname(name) for name in self._names.values()}
        self._record.clear_leftovers(parents)
        try:
            if self.todo:
                yield from self._attack(watch)
        finally:
            self._record.clear_leftovers(parents)
            with suppress(OutputError):  # Tidying only shortens the record, so it may fail.
                self._record.tidy()

    def _attack(self, watch: OnActivity) -> Iterator[Outcome]:
        tasks = [Task(video) for video in self.todo]
        with open_pool(self._work(self._made), self.workers) as pool:
            while tasks:
                claimed_elsewhere = []
                for task, result in pool.map(tasks, watch):
                    if result == BUSY:
                        claimed_elsewhere.append(Task(task.video, wait=True))
                    else:
                        yield (
                            self._failed(task.video, result)
                            if isinstance(result, Failure)
                            else result
                        )
                tasks = claimed_elsewhere

    def _failed(self, video: Video, failure: Failure) -> Outcome:
        entry = {"status": "failed", "input": video.path, "cause": failure.cause}
        with suppress(VqattackError):  # The disk may be what failed.
            self._record.journal.append(video.name, entry)
        return Outcome(
            video.path, f"{self.job.target}/{self._names[video]}", "failed", failure.cause
        )


def _check_paths(inputs: Sequence[Path], target: Path) -> None:
    if PIPE in (*inputs, target):
        raise UsageError("a pipe carries one video; several need an output folder")
    if target.exists() and not target.is_dir():
        raise UsageError(f"{target} is a file, but several videos need an output folder")
    if not target.exists() and target.name.lower().endswith(VIDEO_SUFFIXES):
        raise UsageError(f"several videos need an output folder, not {target}")
    for path in inputs:
        if not path.exists():
            raise InputError(f"cannot read {path}: there is no such file or folder")
        if (path if path.is_dir() else path.parent).resolve() == target.resolve():
            raise UsageError(
                f"the output folder {target} holds the inputs, which are never replaced"
            )


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refuse_landing_on_inputs(job: FolderJob, videos: Sequence[Video]) -> None:
    read = [*(video.path for video in videos), *map(str, job.settings.files)]
    inputs = set(map(_identity, read)) - {None}
    for video in videos:
        for name in output_names(video, job.suffix):
            if _identity(output := f"{job.target}/{name}") in inputs:
                raise UsageError(f"{output} is one of the inputs, which are never replaced")


def _start(job: FolderJob, checkpoints: dict[str, str], made: Made, device: str | None) -> Handler:
    from vqattack.batch.attacking import FolderWorker  # Only workers need torch.

    if job.checkpoints() != checkpoints:
        raise VqattackError("a worker has other weights than this machine")
    return FolderWorker(job, made, device)
