"""Overlapping decoding, optimising and encoding through bounded queues.

The threads are daemons, unlike an executor's: one may be stuck on a silent pipe at Ctrl-C.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

_PATIENCE_SECONDS, _IDLE_SECONDS = 1.0, 0.2


def _run(
    future: "Future[Item]", call: Callable[[], Item], failure: BaseException | None
) -> BaseException | None:
    try:
        if failure is None:
            future.set_result(call())
        else:
            future.set_exception(failure)
        return failure
    except BaseException as error:
        future.set_exception(error)
        return error
    finally:
        del future  # It holds the error, whose traceback leads back here.


def _take(futures: "list[Future[Item]]", idle: Callable[[], None]) -> Item:
    """Remove the first future and return its result. Short waits let signals be handled."""
    while not wait([futures[0]], _IDLE_SECONDS).done:
        idle()
    return futures.pop(0).result()


class Worker:
    """Runs calls in order on one thread. After one fails, the rest fail in the same way."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._calls = queue.SimpleQueue()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, call: Callable[[], Item]) -> "Future[Item]":
        future: Future[Item] = Future()
        self._calls.put((future, call))
        return future

    def _serve(self) -> None:
        failure: BaseException | None = None
        while job := self._calls.get():
            if not self._stopping:
                failure = _run(*job, failure)
            del job  # Waiting for the next call must not keep this one's frames.
        del failure  # Its traceback leads back here.

    def stop(self) -> bool:
        """Drop the waiting calls, and return whether the running one ended in time."""
        self._stopping = True
        self._calls.put(None)
        with suppress(RuntimeError):  # The garbage collector may call this on the thread itself.
            self._thread.join(_PATIENCE_SECONDS)
        return not self._thread.is_alive()


def interruptibly(call: Callable[[], Item], cancel: Callable[[], None]) -> Item:
    """Run a call on another thread, so that this one stays free to heed signals."""
    worker = Worker()
    try:
        return _take([worker.submit(call)], lambda: None)
    except BaseException:
        cancel()
        raise
    finally:
        worker.stop()


class ReadAhead(Generic[Item]):
    """Iterates on a thread of its own, at most `depth` items ahead of the caller.

    `idle` is called now and then while the caller waits, and may raise to end the wait.
    """

    def __init__(self, items: Iterable[Item], depth: int, idle: Callable[[], None]) -> None:
        self._items, self._idle = iter(items), idle
        self._worker = Worker()
        self._ahead = [self._request() for _ in range(depth)]

    def _request(self) -> "Future[Item | None]":
        return self._worker.submit(partial(next, self._items, None))

    def __iter__(self) -> Iterator[Item]:
        while (item := _take(self._ahead, self._idle)) is not None:
            self._ahead.append(self._request())
            yield item

    def stop(self) -> bool:
        self._ahead.clear()
        return self._worker.stop()


@contextmanager
def same_priority() -> Iterator[None]:
    """Undo any change to how this thread is scheduled."""
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)
