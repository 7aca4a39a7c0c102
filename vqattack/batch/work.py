"""What a worker is given, and what happens inside it. The same for every kind of worker."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from vqattack.errors import UsageError, VqattackError, described
from vqattack.system.progress import OnProgress, Progress, ignore


class Handler(Protocol):
    """Holds loaded models, and does one task at a time."""

    def __call__(self, task: Any, upcoming: Any, progress: OnProgress) -> Any:
        """Do `task`. `upcoming`, if not None, is this worker's next, which it may prepare."""


@dataclass(frozen=True)
class Work:
    """A picklable recipe for a handler: `start` takes a device's name, or None for its own."""

    start: Callable[[str | None], Handler]
    token: str = field(default_factory=secrets.token_hex)


@dataclass(frozen=True)
class Failure:
    cause: str
    kind: type[VqattackError] = VqattackError


class Activity(NamedTuple):
    """What one worker is doing."""

    worker: str
    task: Any
    progress: Progress


OnActivity = Callable[[list[Activity]], None]


class Pool(Protocol):
    size: int

    def map(self, tasks: Sequence[Any], watch: OnActivity) -> Iterator[tuple[Any, Any]]:
        """Yield each task with its result or `Failure`, as they finish."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Workers:
    """Where to run: in this process, unless one of these is given.

    Attributes:
        jobs: How many worker processes to start; by default one for each of `devices`.
        devices: The workers' devices, such as `["cuda:0", "cuda:1"]`, or `["auto"]` for every GPU.
        scheduler: The address of a Dask cluster.
    """

    jobs: int | None = None
    devices: Sequence[str] = ()
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"--jobs must be at least 1, not {self.jobs}")
        if self.scheduler and (self.jobs or self.devices):
            raise UsageError("a cluster has its own workers: drop --jobs and --devices")


def ask(pool: Pool, task: object) -> Any:
    """Return one task's result, or raise its failure."""
    ((_, result),) = pool.map([task], ignore)
    if isinstance(result, Failure):
        raise result.kind(result.cause)
    return result


def attempt(handler: Handler, task: Any, upcoming: Any, progress: OnProgress) -> Any:
    """Do a task, so that its failure costs nothing else."""
    try:
        return handler(task, upcoming, progress)
    except VqattackError as error:
        return Failure(error.message, type(error))
    except Exception as error:
        return Failure(described(error))


_loaded: dict[str, Handler] = {}


def handler_for(work: Work, device: str | None) -> Handler:
    """Return this worker process's handler, loading it once. A failure here ends the run."""
    if work.token not in _loaded:
        _loaded.clear()
        _loaded[work.token] = work.start(device)
    return _loaded[work.token]
