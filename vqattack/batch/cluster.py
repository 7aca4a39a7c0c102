"""Workers on a Dask cluster whose machines share their storage with this one."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from vqattack.batch.work import Failure, OnActivity, Work, attempt, handler_for
from vqattack.errors import UsageError, VqattackError, reason
from vqattack.system.allocator import keep_freed_memory
from vqattack.system.progress import ignore


def _run_on_worker(work: Work, task: Any) -> Any:
    keep_freed_memory()
    return attempt(handler_for(work, None), task, None, ignore)


class Cluster:
    def __init__(self, work: Work, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError('--scheduler needs Dask: pip install ".[cluster]"') from None
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise VqattackError(f"cannot reach the scheduler {address}: {reason(error)}") from error
        self._call = partial(_run_on_worker, work)
        threads = self._client.nthreads()
        self.size = max(len(threads), 1)
        start = "start each with `dask worker ADDRESS --nthreads 1 --memory-limit 0`"
        if any(count > 1 for count in threads.values()):
            self.close()
            raise UsageError(f"a worker does one video at a time: {start}")
        if not threads:  # On a batch system they may still be queued.
            warnings.warn(
                f"waiting for workers, of which the cluster has none: {start}", stacklevel=1
            )

    def map(self, tasks: Sequence[Any], watch: OnActivity) -> Iterator[tuple[Any, Any]]:
        from distributed import KilledWorker, as_completed

        futures = self._client.map(self._call, tasks, key="vqattack", pure=False)
        by_future = dict(zip(futures, tasks, strict=True))
        del futures
        for future in as_completed(by_future, loop=self._client.loop):
            try:
                result = future.result()
            except KilledWorker:
                result = Failure("it crashed every worker that tried it")
            except VqattackError:
                raise
            except Exception as error:
                raise VqattackError(f"the cluster failed: {reason(error)}") from error
            yield by_future.pop(future), result

    def close(self) -> None:
        self._client.close()
