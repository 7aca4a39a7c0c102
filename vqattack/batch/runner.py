"""The one runner behind folders, `score` and `audit`."""

import shutil
from contextlib import AbstractContextManager, closing
from itertools import cycle, islice

from vqattack.batch.cluster import Cluster
from vqattack.batch.local import Children, InProcess
from vqattack.batch.work import Pool, Work, Workers

EVERY_GPU = "auto"


def _count_gpus() -> int:
    if not any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return 0  # Spare the parent process the seconds of importing torch.
    import torch

    return torch.cuda.device_count()


def open_pool(work: Work, workers: Workers) -> AbstractContextManager[Pool]:
    if workers.scheduler:
        return closing(Cluster(work, workers.scheduler))
    if not workers.jobs and not workers.devices:
        return closing(InProcess(work))
    devices: list[str | None] = list(workers.devices) or [None]
    if devices == [EVERY_GPU]:
        devices = [f"cuda:{index}" for index in range(_count_gpus())] or [None]
    return closing(Children(work, list(islice(cycle(devices), workers.jobs or len(devices)))))
