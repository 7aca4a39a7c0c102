"""Folders: mirrored, resumable, and safe against kills, on real processes and a real cluster."""

import json
import os
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from tests.conftest import json_lines, run, start, toy_attack, wait_until
from tests.media import decode, write_video
from vqattack import Attack, InputError, UsageError
from vqattack.batch.discovery import take_shard
from vqattack.batch.folder import FolderPlan
from vqattack.batch.folder_job import FolderJob
from vqattack.batch.journal import Journal
from vqattack.batch.record import Record
from vqattack.system.progress import ignore
from vqattack.video.write.destination import Destination

NOISE = Attack("noise").settings


@pytest.fixture
def videos(tmp_path):
    (folder := tmp_path / "in" / "sub").mkdir(parents=True)
    write_video(folder.parent / "a.MP4", container="mp4")
    write_video(folder / "b.mkv", seed=1)
    write_video(folder / "c.gif", codec="gif", pix_fmt="rgb8")
    (folder / "notes.txt").write_text("not a video")
    return folder.parent


@pytest.fixture
def many(tmp_path):
    (folder := tmp_path / "many").mkdir()
    first = write_video(folder / "0.mp4", 16)
    for number in range(1, 10):
        shutil.copy(first, folder / f"{number}.mp4")
    return folder


def statuses(source, target, settings=NOISE, **options):
    plan = FolderPlan([source], FolderJob(target, settings, **options))
    return sorted(outcome.status for outcome in plan.run(lambda _: None))


def outputs(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return sorted(str(path.relative_to(folder)) for path in files)


def assert_all_whole(folder):
    assert outputs(folder) == [*(f"{n}.mp4" for n in range(10)), "vqattack.jsonl"]
    assert all(len(decode(path)) == 16 for path in folder.glob("*.mp4"))
    record = json_lines((folder / "vqattack.jsonl").read_bytes())
    assert [(entry["format"], entry["status"]) for entry in record] == [(1, "done")] * 10


def test_a_tree_is_mirrored_and_a_bad_file_stops_nothing(videos, toy_preset, tmp_path):
    (videos / "bad.mp4").write_bytes(b"")
    Attack(toy_preset).file(videos / "sub/b.mkv", tmp_path / "alone.mkv")

    done = run(videos, "-o", videos / "out", "--preset", toy_preset, code=1)

    assert outputs(videos / "out") == ["a.MP4", "sub/b.mkv", "sub/c.mkv", "vqattack.jsonl"]
    assert (videos / "out/sub/b.mkv").read_bytes() == (tmp_path / "alone.mkv").read_bytes()
    assert b"3 done, 0 skipped, 1 failed; 1 other" in done.stderr
    assert done.stderr.endswith(b"bad.mp4: it is empty\n")
    again = run(videos, "-o", videos / "out", "--preset", toy_preset, "--dry-run", "--json")
    assert (
        sorted(line["status"] for line in json_lines(again.stdout)) == ["planned"] + ["skipped"] * 3
    )


def test_two_inputs_that_would_share_a_name(videos, tmp_path):
    write_video(videos / "sub/b.mp4")
    FolderPlan([videos], FolderJob(tmp_path / "out", NOISE))

    write_video(videos / "sub/c.mkv")
    with pytest.raises(UsageError, match=r"c\.gif and .*c\.mkv would share"):
        FolderPlan([videos], FolderJob(tmp_path / "out", NOISE))
    assert not (tmp_path / "out").exists()


def test_no_output_may_land_on_another_input(tmp_path):
    (inner := tmp_path / "in" / "in").mkdir(parents=True)
    write_video(inner / "a.mp4")
    write_video(inner.parent / "a.mp4")

    with pytest.raises(UsageError, match="never replaced"):
        FolderPlan([inner.parent], FolderJob(tmp_path, NOISE, existing="replace"))


def test_only_what_is_unchanged_is_skipped(videos, tmp_path):
    out = tmp_path / "out"
    assert statuses(videos, out) == ["done"] * 3

    os.utime(videos / "a.MP4")
    assert statuses(videos, out) == ["skipped"] * 3
    assert statuses(videos, out, Attack("noise", eps="2/255").settings) == ["failed"] * 3

    write_video(videos / "sub/b.mkv", seed=2)
    (out / "a.MP4").write_bytes(b"someone else's")
    assert statuses(videos, out) == ["failed", "failed", "skipped"]
    assert statuses(videos, out, existing="keep") == ["skipped"] * 3
    assert (out / "a.MP4").read_bytes() == b"someone else's"

    assert statuses(videos, out, existing="replace") == ["done", "done", "skipped"]
    assert len((out / "vqattack.jsonl").read_text().splitlines()) == 3


def test_editing_a_users_model_outdates_its_outputs(videos, tmp_path):
    (model := tmp_path / "model.py").write_text("def features(x): return x ** 2")
    settings = toy_attack(surrogates=[f"{model}:features"]).settings
    statuses(videos, tmp_path / "out", settings)
    assert statuses(videos, tmp_path / "out", settings) == ["skipped"] * 3

    model.write_text("def features(x): return x ** 3")

    assert statuses(videos, tmp_path / "out", settings) == ["failed"] * 3


@pytest.mark.parametrize("kind", ["callable", "program"])
def test_a_change_to_what_a_metric_loads_outdates_its_scores(videos, tmp_path, kind):
    (weights := tmp_path / "weights.txt").write_text("1")
    (model := tmp_path / "model.py").write_text(
        f"def metric(x): return x.mean() * float(open({str(weights)!r}).read())"
    )
    metrics = [f"{model}:metric" if kind == "callable" else f"cmd:sh -c 'cat {weights}'"]
    statuses(videos, tmp_path / "out", metrics=metrics)
    assert statuses(videos, tmp_path / "out", metrics=metrics) == ["skipped"] * 3

    weights.write_text("1.001")

    assert statuses(videos, tmp_path / "out", metrics=metrics) == ["failed"] * 3


def test_shards_of_a_folder_add_up(many, tmp_path):
    for index in (1, 2):
        done = run(many, "-o", tmp_path / "out", "--preset", "noise", "--shard", f"{index}/2")
        assert b"5 done, 0 skipped" in done.stderr

    assert_all_whole(tmp_path / "out")


@pytest.mark.parametrize("renamed", [False, True])
def test_a_kill_around_the_rename_and_a_torn_line(videos, tmp_path, monkeypatch, renamed):
    def die(self):
        if renamed:
            publish(self)
        raise KeyboardInterrupt

    out, publish = tmp_path / "out", Destination.publish
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Destination, "publish", die)
        statuses(videos, out)
    with (out / "vqattack.jsonl").open("a") as record:
        record.write('{"format": 1, "key": "sub/b.m')

    assert statuses(videos, out) == ["done", "done", "skipped" if renamed else "done"]
    assert len(json_lines((out / "vqattack.jsonl").read_bytes())) == 3


def test_an_output_that_another_run_finishes_during_planning_stands(many, tmp_path, monkeypatch):
    job = FolderJob(tmp_path / "out", Attack("noise").settings)
    list(FolderPlan([many], job).run(ignore))
    readings = iter([{}, Record(job.target).journal.read()])
    monkeypatch.setattr(Journal, "read", lambda _: next(readings))

    assert {outcome.status for outcome in FolderPlan([many], job).settled} == {"skipped"}


def test_a_record_from_a_later_release_is_left_alone(videos, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/vqattack.jsonl").write_text(json.dumps({"format": 2}) + "\n")

    with pytest.raises(InputError, match="newer vqattack"):
        statuses(videos, tmp_path / "out")


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_the_same_command_finishes_a_stopped_run(many, toy_preset, tmp_path, sent):
    out = tmp_path / "out"
    command = (many, "-o", out, "--preset", toy_preset, "--iters", "60", "--json")
    process = start(*command)
    wait_until(lambda: list(out.glob("*.mp4")) and list(out.glob(".*.part")))
    workers = psutil.Process(process.pid).children()

    process.send_signal(sent)

    assert process.wait(30) == (130 if sent == signal.SIGINT else -9)
    wait_until(lambda: not any(map(_alive, workers)))
    finished = len(list(out.glob("*.mp4")))
    found = [line["status"] for line in json_lines(run(*command).stdout)]
    assert 0 < found.count("skipped") == finished < 10
    assert_all_whole(out)


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_two_runs_at_once_share_the_work(many, toy_preset, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = (many, "-o", tmp_path / "out", "--preset", toy_preset, "--iters", "30")

    said = [process.communicate()[1] for process in [start(*command), start(*command)]]

    assert sum(text.count(b"Wrote") for text in said) == 10
    assert all(b" 0 failed" in text for text in said)
    assert_all_whole(tmp_path / "out")


def test_a_crash_costs_only_its_file(many, tmp_path):
    write_video(many / "4wide.mp4", size=(128, 48))

    done = run(
        many,
        "-o",
        tmp_path / "out",
        "--preset",
        "noise",
        "--jobs",
        "2",
        "--metric",
        "tests.toys:crashes_on_wide_frames",
        code=1,
    )

    assert b"4wide.mp4: its worker crashed" in done.stderr
    assert outputs(tmp_path / "out") == [*(f"{n}.mp4" for n in range(10)), "vqattack.jsonl"]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_everything_once(first):
    shards = [take_shard(range(10), f"{index}/3") for index in range(first, first + 3)]
    assert sorted(item for shard in shards for item in shard) == list(range(10))


def test_a_cluster_loses_nothing_to_a_killed_worker_or_client(many, toy_preset, tmp_path):
    from distributed import Client, LocalCluster

    out = tmp_path / "out"
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        victim = next(iter(client.run(os.getpid).values()))
        command = (
            many,
            "-o",
            out,
            "--preset",
            toy_preset,
            "--iters",
            "60",
            "--scheduler",
            cluster.scheduler_address,
        )
        process = start(*command)
        wait_until(lambda: len(list(out.glob(".*.part"))) == 2)
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: len(list(out.glob("*.mp4"))) >= 2)
        process.kill()
        assert len(list(out.glob("*.mp4"))) < 10

        run(*command)
        scored = run(
            "score",
            out,
            "--metric",
            "psnr",
            "--ref",
            many,
            "--json",
            "--scheduler",
            cluster.scheduler_address,
        )

    assert_all_whole(out)
    assert [25 < line["score"] < 45 for line in json_lines(scored.stdout)] == [True] * 10
