"""Overlapping decoding, optimising and encoding through bounded queues.

The threads are daemons, unlike an executor's: one may be stuck on a silent pipe at Ctrl-C.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

_PATIENCE_SECONDS, _IDLE_SECONDS = 1.0, 0.2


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
        while (job := self._calls.get()) and not self._stopping:
            future, call = job
            if failure is None:
                try:
                    future.set_result(call())
                    continue
                except BaseException as error:
                    failure = error
            future.set_exception(failure)

    def stop(self) -> bool:
        """Drop the waiting calls, and return whether the running one ended in time."""
        self._stopping = True
        self._calls.put(None)
        with suppress(RuntimeError):  # The garbage collector may call this on the thread itself.
            self._thread.join(_PATIENCE_SECONDS)
        return not self._thread.is_alive()


class ReadAhead(Generic[Item]):
    """Iterates on a thread of its own, at most `depth` items ahead of the caller.

    `idle` is called now and then while the caller waits, and may raise to end the wait.
    """

    def __init__(self, items: Iterable[Item], depth: int, idle: Callable[[], None]) -> None:
        self._items, self._idle = iter(items), idle
        self._worker = Worker()
        self._ahead = [self._request() for _ in range(depth)]

    def _request(self) -> "Future[Item | None]":
        return self._worker.submit(lambda: next(self._items, None))

    def __iter__(self) -> Iterator[Item]:
        while True:
            while not wait(self._ahead[:1], _IDLE_SECONDS).done:
                self._idle()
            if (item := self._ahead.pop(0).result()) is None:
                return
            self._ahead.append(self._request())
            yield item

    def stop(self) -> bool:
        return self._worker.stop()
