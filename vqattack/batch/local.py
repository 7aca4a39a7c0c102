"""Workers on this machine: the calling process itself, or one child for each job."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

from vqattack.batch.work import Activity, Failure, Handler, OnActivity, Work, attempt, handler_for
from vqattack.system.allocator import keep_freed_memory
from vqattack.system.processes import kill_tree
from vqattack.system.progress import Progress

_CONTEXT = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork.
_REFRESH_SECONDS = 0.2
_status: Any = None
"""In a child: its progress and total, in memory shared with the parent."""


class InProcess:
    size = 1

    def __init__(self, work: Work) -> None:
        self._work = work

    @cached_property
    def _handler(self) -> Handler:
        return self._work.start(None)

    def map(self, tasks: Sequence[Any], watch: OnActivity) -> Iterator[tuple[Any, Any]]:
        def show(task: Any, progress: Progress) -> None:
            watch([Activity("main", task, progress)])

        for task, upcoming in zip_longest(tasks, tasks[1:]):
            yield task, attempt(self._handler, task, upcoming, partial(show, task))

    def close(self) -> None:
        vars(self).pop("_handler", None)


def _start_child(status: Any, siblings: int, scratch: str) -> None:
    global _status
    _status, tempfile.tempdir = status, scratch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    threading.Thread(target=_die_with_parent, args=(scratch,), daemon=True).start()
    keep_freed_memory()
    import torch

    if siblings > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(torch.get_num_threads() // siblings, 1))


def _die_with_parent(scratch: str) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(scratch, ignore_errors=True)
        kill_tree(os.getpid())


def _run_in_child(work: Work, device: str | None, task: Any, upcoming: Any) -> Any:
    def report(progress: Progress) -> None:
        _status[:] = progress.done, progress.total or 0

    return attempt(handler_for(work, device), task, upcoming, report)


class _Child:
    """An executor to itself, since one crash breaks every process of a shared executor."""

    def __init__(self, name: str, work: Work, device: str | None, siblings: int) -> None:
        self.name, self._call = name, partial(_run_in_child, work, device)
        self._status = _CONTEXT.RawArray("d", 2)
        # Its temporary files go here, so that none is left however it ends.
        self._scratch = tempfile.TemporaryDirectory(prefix="vqattack-", ignore_cleanup_errors=True)
        self._new_executor = partial(
            ProcessPoolExecutor,
            1,
            _CONTEXT,
            _start_child,
            (self._status, siblings, self._scratch.name),
        )
        self._executor = self._new_executor()
        self.task: Any = None
        self.upcoming: Any = None
        self.retrying = False

    def submit(self, task: Any, *, retrying: bool = False) -> "Future[Any]":
        self.task, self.retrying, self._status[:] = task, retrying, (0, 0)
        # A retry prepares nothing, in case it was the next file that crashed it.
        call = partial(self._call, task, None if retrying else self.upcoming)
        try:
            return self._executor.submit(call)
        except BrokenProcessPool:
            self._executor.shutdown()
            self._executor = self._new_executor()
            return self._executor.submit(call)

    def activity(self) -> Activity:
        return Activity(
            self.name, self.task, Progress(self._status[0], int(self._status[1]) or None)
        )

    def kill(self) -> None:
        for pid in list(self._executor._processes or ()):  # Only its own, never the caller's.
            kill_tree(pid)
        with suppress(OSError):
            self._executor.shutdown(cancel_futures=True)
        self._scratch.cleanup()


class Children:
    def __init__(self, work: Work, devices: Sequence[str | None]) -> None:
        self.size = len(devices)
        self._children = [
            _Child(f"{number} {device or ''}".strip(), work, device, self.size)
            for number, device in enumerate(devices, 1)
        ]

    def map(self, tasks: Sequence[Any], watch: OnActivity) -> Iterator[tuple[Any, Any]]:
        waiting = deque(tasks)
        running: dict[Future[Any], _Child] = {}

        def feed(child: _Child) -> None:
            task = child.upcoming or (waiting.popleft() if waiting else None)
            # Near the end, a reserved task could leave another worker idle.
            plenty = len(waiting) > 2 * (self.size - 1)
            child.upcoming = waiting.popleft() if plenty else None
            if task is not None:
                running[child.submit(task)] = child

        for child in self._children:
            feed(child)
        while running:
            finished, _ = wait(running, _REFRESH_SECONDS, FIRST_COMPLETED)
            for future in finished:
                child = running.pop(future)
                crashed = isinstance(future.exception(), BrokenProcessPool)
                if crashed and not child.retrying:
                    running[child.submit(child.task, retrying=True)] = child
                    continue
                task = child.task
                result = Failure("its worker crashed twice on it") if crashed else future.result()
                feed(child)
                yield task, result
            watch([child.activity() for child in running.values()])

    def close(self) -> None:
        for child in self._children:
            child.kill()
