"""A worker's side of a folder run."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import Timeout

from vqattack.batch.folder_job import BUSY, FolderJob, Outcome, Probe, Task, settle
from vqattack.batch.journal import Entry
from vqattack.batch.record import Made, Record, output_names, stamp
from vqattack.config.identity import Behaviour
from vqattack.metrics.scoring import score_video
from vqattack.pipeline import behaviour
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.filter import run_filter
from vqattack.pipeline.summary import Summary
from vqattack.system.files import writing
from vqattack.system.progress import OnProgress
from vqattack.system.serial import plain
from vqattack.system.threads import Worker
from vqattack.video.job import Job, OpenJob
from vqattack.video.write.choosing import CannotHoldError


@dataclass
class _Prepared:
    name: str
    input_file: Entry
    opened: OpenJob


class FolderWorker:
    def __init__(self, job: FolderJob, made: Made, device: str | None) -> None:
        self._job, self._made, self._record = job, made, Record(job.target)
        settings = replace(job.settings, runtime=job.settings.runtime.on(device))
        self._attacker = Attacker(settings)
        self._panel = self._attacker.panel(job.metrics)
        if job.runs_users_code:
            loaded = self._attacker.models, settings.defence
            parts = [behaviour.of_metric(metric, *loaded) for metric in job.metrics]
            parts.append(behaviour.of_attack(settings.preset, *loaded))
            self._made = made._replace(behaviour=Behaviour.joined(parts))
        self._opener = Worker()
        self._ready: dict[Task, Future[_Prepared | Exception]] = {}

    def __call__(self, task: Task | Probe, upcoming: Task | None, progress: OnProgress) -> Any:
        if isinstance(task, Probe):
            return self._made.behaviour, self._rescored(task)
        for each in filter(None, (task, upcoming)):
            if each not in self._ready:
                self._ready[each] = self._opener.submit(partial(self._prepare, each))
        if isinstance(prepared := self._ready.pop(task).result(), Exception):
            raise prepared
        with closing(prepared.opened), ExitStack() as stack:
            claim = self._record.claim_for(prepared.name)
            with writing(self._job.target):
                try:
                    stack.enter_context(claim.acquire(-1 if task.wait else 0))
                except Timeout:
                    return BUSY
            stack.callback(_remove, Path(claim.lock_file))
            return self._attack(task, prepared, progress)

    def _rescored(self, probe: Probe) -> list[float]:
        if probe.output is None or not self._panel.metrics:
            return []
        scores = score_video(self._panel, probe.output, self._job.reading, Path(probe.video.path))
        return [plain(each.score) or 0 for each in scores]

    def _prepare(self, task: Task) -> _Prepared | Exception:
        """Open a video and start decoding it. An error is kept for that video's own turn."""
        job, source = self._job, Path(task.video.path)
        try:
            *preferred, last = output_names(task.video, job.suffix)
            for name in preferred:
                with suppress(CannotHoldError):
                    return self._open(source, name, self_contained=True)
            return self._open(source, last)
        except Exception as error:
            return error

    def _open(self, source: Path, name: str, *, self_contained: bool = False) -> _Prepared:
        job = self._job
        # Whether an output may be replaced is judged later, under its claim.
        one = Job(
            source,
            job.target / name,
            job.reading,
            job.encoding,
            overwrite=True,
            self_contained=self_contained,
        )
        opened = OpenJob(one, job.settings.comment())
        return _Prepared(name, stamp(source), opened)

    def _attack(self, task: Task, prepared: _Prepared, progress: OnProgress) -> Outcome:
        video, record, target = task.video, self._record, self._job.target / prepared.name
        if target.exists():
            entries = record.journal.read().get(video.name, [])
            state = record.state(video, prepared.name, self._made, entries)
            if outcome := settle(self._job, video, *state):
                return outcome
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)

        @contextmanager
        def recorded(summary: Summary, finished: Path | None) -> Iterator[None]:
            # Recorded first and renamed second, so that no kill leaves an output unaccounted for.
            assert finished is not None
            entry = {
                "status": "done",
                "name": prepared.name,
                "fingerprint": self._made.fingerprints[0],
            }
            entry |= {"behaviour": plain(self._made.behaviour)} if self._made.behaviour else {}
            files = {"input_file": prepared.input_file, "output_file": stamp(finished)}
            with record.journal.lock:
                record.journal.append(video.name, entry | files | plain(summary))
                yield

        summary = run_filter(
            prepared.opened, self._attacker, self._job.metrics, progress, publishing=recorded
        )
        return Outcome(video.path, str(target), "done", summary=plain(summary))


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
