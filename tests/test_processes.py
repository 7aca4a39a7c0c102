"""However a run ends, it leaves no process or temporary file, and harms none of the caller's."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time

import psutil
import pytest

from tests.conftest import start, wait_until
from tests.media import write_video
from vqattack import Attack, Encoding, Workers
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Work
from vqattack.video.read.source import Source

COMMANDS = {
    "filter": ("clips/a.mp4", "-o", "out.mkv", "--preset", "noise"),
    "folder": ("clips", "-o", "out", "--preset", "noise"),
    "audit": ("audit", "clips", "-o", "out", "--attack", "noise"),
}


@pytest.mark.parametrize(
    ("command", "sent", "kind"),
    [
        ("filter", signal.SIGHUP, "cmd"),
        ("filter", signal.SIGINT, "serve"),
        ("folder", signal.SIGHUP, "serve"),
        ("audit", signal.SIGTERM, "cmd"),
    ],
)
def test_a_signal_leaves_nothing(tmp_path, command, sent, kind):
    for name in ("clips", "temporary"):
        (tmp_path / name).mkdir()
    write_video(tmp_path / "clips/a.mp4")
    metric = f"{kind}:sh -c 'sleep 100 & touch started; wait'"
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    process = start(*COMMANDS[command], "--metric", metric, cwd=tmp_path, env=environment)
    wait_until((tmp_path / "started").exists)
    started = psutil.Process(process.pid).children(recursive=True)

    process.send_signal(sent)

    assert process.wait(30) == 128 + sent
    assert b"Traceback" not in process.stderr.read()
    wait_until(lambda: not any(map(_alive, started)), 10)
    assert [*tmp_path.rglob("*.part"), *(tmp_path / "temporary").glob("vqattack*")] == []


def _alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_closing_a_pool_spares_the_callers_own_children():
    own = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(60,))
    own.start()

    with open_pool(Work(print), Workers(jobs=2)):
        pass

    own.join(0.2)
    assert own.is_alive()
    own.kill()


def test_nothing_of_a_file_outlives_it(clip, tmp_path):
    attack = Attack("noise")
    attack.file(clip, tmp_path / "out.mp4", metrics="vmaf")
    gc.collect()
    threads = threading.active_count()
    gc.disable()
    try:
        attack.file(clip, tmp_path / "out.mp4", metrics="vmaf", overwrite=True)
        assert not [each for each in gc.get_objects() if type(each) is Source]
    finally:
        gc.enable()
    assert threading.active_count() <= threads


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler")
def test_an_encoder_neither_prints_nor_changes_the_callers_priority(tmp_path, capfd):
    source, policy = write_video(tmp_path / "in.mp4", 2, (96, 64)), os.sched_getscheduler(0)

    Attack("noise").file(source, tmp_path / "out.mkv", encoding=Encoding("libsvtav1"))

    assert os.sched_getscheduler(0) == policy
    assert capfd.readouterr().err == ""
