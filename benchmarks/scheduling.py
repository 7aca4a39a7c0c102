"""What it costs to plan, resume and schedule a large folder, apart from attacking it."""

import json
import time
from pathlib import Path

from vqattack import Attack, Workers
from vqattack.batch.discovery import Video
from vqattack.batch.folder import FolderPlan
from vqattack.batch.folder_job import FolderJob, Task
from vqattack.batch.record import RECORD_NAME
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Handler, Work
from vqattack.system.progress import ignore

FILES, TASKS = 40_000, 2_000


def _idle(device: str | None) -> Handler:
    return lambda task, upcoming, progress: None


def _resume_seconds(clip: Path, scratch: Path) -> tuple[float, float]:
    """Attack one file, then copy its output and record line as if all were done."""
    source, target = scratch / "in", scratch / "out"
    source.mkdir()
    (source / "first.mp4").hardlink_to(clip)
    job = FolderJob(target, Attack("noise").settings)
    list(FolderPlan([source], job).run(ignore))
    entry, names = (
        json.loads((target / RECORD_NAME).read_text()),
        [f"{n}.mp4" for n in range(FILES)],
    )
    for name in names:
        (source / name).hardlink_to(clip)
    started = time.perf_counter()
    assert len(FolderPlan([source], job).todo) == FILES
    planning = time.perf_counter() - started
    with (target / RECORD_NAME).open("a") as record:
        for name in names:
            (target / name).hardlink_to(target / "first.mp4")
            print(json.dumps(entry | {"key": name, "name": name}), file=record)
    started = time.perf_counter()
    assert {each.status for each in FolderPlan([source], job).run(ignore)} == {"skipped"}
    return planning, time.perf_counter() - started


def _seconds_per_task(workers: Workers) -> float:
    tasks = [Task(Video(f"/data/{n}.mp4", f"{n}.mp4")) for n in range(TASKS)]
    with open_pool(Work(_idle), workers) as pool:
        list(pool.map(tasks[:8], ignore))
        started = time.perf_counter()
        list(pool.map(tasks, ignore))
        return (time.perf_counter() - started) / TASKS


def report(clip: Path, scratch: Path) -> None:
    from distributed import LocalCluster

    print(
        "{} files: planning {:.1f} s, resuming {:.1f} s".format(
            FILES, *_resume_seconds(clip, scratch)
        )
    )
    print(f"an empty task on a worker process: {1000 * _seconds_per_task(Workers(jobs=1)):.2f} ms")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        seconds = _seconds_per_task(Workers(scheduler=cluster.scheduler_address))
    print(f"an empty task through Dask: {1000 * seconds:.2f} ms")
