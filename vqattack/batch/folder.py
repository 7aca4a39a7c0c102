"""Attacking a folder: what to do, what is done already, and the run itself."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from vqattack.batch.discovery import (
    VIDEO_SUFFIXES,
    Video,
    find_videos,
    refuse_shared_names,
    take_shard,
)
from vqattack.batch.record import Record, State, output_names
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Failure, Handler, OnActivity, Work, Workers
from vqattack.config.settings import Settings
from vqattack.errors import InputError, OutputError, UsageError, VqattackError
from vqattack.system.files import PIPE, writing
from vqattack.system.serial import code_identity, digest
from vqattack.video.options import Encoding, Reading

Existing = Literal["refuse", "replace", "keep"]
"""What to do about an output that is not up to date."""

BUSY = "busy"
_SUFFIXES = {"matroska": ".mkv", "yuv4mpegpipe": ".y4m", "mpegts": ".ts", "rawvideo": ".yuv"}
_REFUSALS = {
    "outdated": "was made from another input, or with other settings or weights",
    "foreign": "exists, and is not a recorded output",
}


@dataclass(frozen=True)
class FolderJob:
    """What is the same for every video of a run."""

    target: Path
    settings: Settings
    reading: Reading = field(default_factory=Reading)
    encoding: Encoding = field(default_factory=Encoding)
    metrics: Sequence[str] = ()
    existing: Existing = "refuse"

    @property
    def suffix(self) -> str | None:
        muxer = self.encoding.muxer
        return _SUFFIXES.get(muxer, f".{muxer}") if muxer else None

    def checkpoints(self) -> dict[str, str]:
        found = self.settings.checkpoints() | self.settings.runtime.checkpoints(self.metrics)
        return {name: checkpoint["sha256"] for name, checkpoint in found.items()}

    def fingerprint(self) -> str:
        code = [code_identity(metric) for metric in self.metrics]
        return digest(
            [self.settings.identity(), self.checkpoints(), self.reading, self.encoding, code]
        )

    def name_for(self, video: Video) -> str:
        """Return the output's name, by trying whether the input's container can hold it."""
        from vqattack.video.write.choosing import can_hold

        first, *others = output_names(video, self.suffix)
        fits = not others or can_hold(Path(video.path), Path(first), self.reading, self.encoding)
        return first if fits else others[0]


@dataclass(frozen=True)
class Outcome:
    """What became, or would become, of one video."""

    input: str
    output: str
    status: Literal["planned", "done", "skipped", "failed"]
    cause: str | None = None
    summary: dict[str, Any] | None = None


@dataclass(frozen=True)
class Task:
    video: Video
    wait: bool = False
    """Whether to wait for another run that is writing the same output."""


def settle(job: FolderJob, video: Video, state: State, name: str) -> Outcome | None:
    """Return the outcome of a video that is not to be attacked, else None."""
    output = f"{job.target}/{name}"
    if state == "current" or (state != "missing" and job.existing == "keep"):
        return Outcome(video.path, output, "skipped")
    if state != "missing" and job.existing == "refuse":
        cause = f"{output} {_REFUSALS[state]}; give -y to replace it"
        return Outcome(video.path, output, "failed", cause)
    return None


class FolderPlan:
    """Planning opens no video, unless two might want the same output name."""

    def __init__(self, inputs: Sequence[Path], job: FolderJob, shard: str | None = None) -> None:
        self.job, self._record = job, Record(job.target)
        _check_paths(inputs, job.target)
        found = find_videos(inputs, exclude=job.target)
        self.others = found.others
        self._names = self._choose_names(found.videos)
        _refuse_landing_on_inputs(job, found.videos)
        self._fingerprint = job.fingerprint()
        self.settled: list[Outcome] = []
        self.todo: list[Video] = []
        entries = self._record.journal.read()
        for video in take_shard(found.videos, shard):
            known = entries.get(video.name, [])
            state = self._record.state(video, self._names[video], self._fingerprint, known)
            if outcome := settle(job, video, *state):
                self.settled.append(outcome)
            else:
                self.todo.append(video)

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

    def run(self, workers: Workers, watch: OnActivity) -> Generator[Outcome, None, None]:
        yield from self.settled
        with writing(self.job.target):
            self.job.target.mkdir(parents=True, exist_ok=True)
        parents = {posixpath.dirname(name) for name in self._names.values()}
        self._record.clear_leftovers(parents)
        try:
            if self.todo:
                yield from self._attack(workers, watch)
        finally:
            self._record.clear_leftovers(parents)
            with suppress(OutputError):  # Untidy, the record still says the same.
                self._record.tidy()

    def _attack(self, workers: Workers, watch: OnActivity) -> Iterator[Outcome]:
        tasks = [Task(video) for video in self.todo]
        start: Callable[[str | None], Handler] = partial(
            _start, self.job, self.job.checkpoints(), self._fingerprint
        )
        with open_pool(Work(start), workers) as pool:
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
    inputs = {_identity(video.path) for video in videos} - {None}
    for video in videos:
        for name in output_names(video, job.suffix):
            if _identity(output := f"{job.target}/{name}") in inputs:
                raise UsageError(f"{output} is one of the inputs, which are never replaced")


def _start(
    job: FolderJob, checkpoints: dict[str, str], fingerprint: str, device: str | None
) -> Handler:
    from vqattack.batch.attacking import FolderWorker  # Only workers need torch.

    if job.checkpoints() != checkpoints:
        raise VqattackError("a worker has other weights than this machine")
    return FolderWorker(job, fingerprint, device)
