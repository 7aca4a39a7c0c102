"""The one runner behind folders, `score` and `audit`."""

from contextlib import AbstractContextManager, closing
from itertools import cycle, islice

from vqattack.batch.cluster import Cluster
from vqattack.batch.local import Children, InProcess
from vqattack.batch.work import Pool, Work, Workers

EVERY_GPU = "auto"


def open_pool(work: Work, workers: Workers) -> AbstractContextManager[Pool]:
    if workers.scheduler:
        return closing(Cluster(work, workers.scheduler))
    if not workers.jobs and not workers.devices:
        return closing(InProcess(work))
    devices: list[str | None] = list(workers.devices) or [None]
    if devices == [EVERY_GPU]:
        import torch

        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or [None]
    return closing(Children(work, list(islice(cycle(devices), workers.jobs or len(devices)))))
