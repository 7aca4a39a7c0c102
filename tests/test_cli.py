"""The command, as a script or a shell pipeline sees it."""

import io
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import av
import numpy as np
import pytest

from tests.conftest import COMMAND, json_lines, run, start, wait_until
from tests.media import rgb, scene, write_video
from vqattack import Attack


def piped_rgb(data):
    with av.open(io.BytesIO(data)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        ("in.y4m", "y4m", {"codec": "rawvideo"}),
        ("in.nut", "nut", {"audio": "flac"}),
        ("in.mkv", "matroska", {"audio": "aac"}),
        ("in.ts", "mpegts", {"audio": "aac"}),
        (
            "in.mp4",
            "mp4",
            {"audio": "aac", "container_options": {"movflags": "frag_keyframe+empty_moov"}},
        ),
    ],
)
def test_a_pipe_gives_the_same_frames_as_a_file(tmp_path, toy_preset, name, form, options):
    source = write_video(tmp_path / name, 10, **options)
    Attack(toy_preset).file(source, tmp_path / "out.mkv")

    done = run(
        "-",
        "-o",
        "-",
        "-f",
        form,
        "--preset",
        toy_preset,
        "--json",
        "--metric",
        "tests.toys:chatty",
        input=source.read_bytes(),
    )

    assert np.array_equal(piped_rgb(done.stdout), rgb(tmp_path / "out.mkv"))
    assert b"from " not in done.stdout
    assert b"from C" in done.stderr
    (summary,) = json_lines(
        b"\n".join(line for line in done.stderr.splitlines() if line[:1] == b"{")
    )
    assert (summary["type"], summary["frames"]) == ("summary", 10)


def test_an_mp4_with_its_index_last_cannot_be_piped(tmp_path):
    source = write_video(tmp_path / "in.mp4", 40, (128, 96), options={"qp": "0", "g": "1"})

    done = run(
        "-", "-o", tmp_path / "out.mp4", "--preset", "noise", input=source.read_bytes(), code=1
    )

    assert b"index comes last" in done.stderr


@pytest.fixture
def live(tmp_path):
    """Start the filter on a pipe that has given 20 frames and stays open."""
    data, started = write_video(tmp_path / "in.y4m", 20, codec="rawvideo").read_bytes(), []

    def launch(*args, **options):
        started.append(
            process := start("-", *args, "--preset", "noise", stdin=subprocess.PIPE, **options)
        )
        process.stdin.write(data)
        process.stdin.flush()
        return process

    yield launch
    started[0].kill()


@pytest.mark.parametrize("form", ["y4m", "nut", "matroska", "mpegts", "mp4"])
def test_output_starts_before_input_ends(live, form):
    process = live("-o", "-", "-f", form, stdout=subprocess.PIPE)

    assert len(process.stdout.read(20_000)) == 20_000
    assert process.poll() is None


def test_a_closed_pipe_stops_it_even_while_input_is_silent(live):
    process = live("-o", "-", "-f", "y4m", stdout=subprocess.PIPE)
    process.stdout.read(100)
    process.stdout.close()

    assert process.wait(30) == 1
    assert len(process.stderr.read().splitlines()) == 1


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interruption_leaves_nothing(live, tmp_path, sent, code):
    process = live("-o", tmp_path / "out.mkv")
    wait_until(lambda: list(tmp_path.glob(".*.part")))

    process.send_signal(sent)

    assert process.wait(30) == code
    assert b"Traceback" not in process.stderr.read()
    assert [path.name for path in tmp_path.iterdir()] == ["in.y4m"]


def test_memory_does_not_grow_with_length(tmp_path):
    def peak(frames):
        source = write_video(
            tmp_path / "in.mkv", list(scene(1, 640, 360)) * frames, options={"preset": "ultrafast"}
        )
        process = start(source, "-o", tmp_path / "out.mkv", "-y", "-q", "--preset", "noise")
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    assert peak(400) < 1.1 * peak(40)


def test_the_summary_for_people_and_the_bar_on_a_terminal(clip, tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, clip, "-o", tmp_path / "[b]out.mp4", "--iters", "1", "--frames", "1"]
    process = subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk

    assert process.wait() == 0
    for part in (
        "━",
        "[b]out.mp4",
        "PSNR",
        "flicker",
        "clip embedding",
        "frames/s",
        "transfer",
        "resnet50.a1_in1k/model.safetensors",
    ):
        assert part in shown.decode()


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        ("clip.mp4 -o out.mp4 --eps 10", 2, "write 10/255"),
        ("clip.mp4 -o out.mp4 --itres 3", 2, "--iters"),
        ("clip.mp4 -o out.mp4 --iters many", 2, "--iters"),
        ("clip.mp4 -o out.mp4 --preset inflat", 2, "did you mean 'inflate'"),
        ("clip.mp4 -o out.mp4 --weights spaq", 2, "KEY=VALUE"),
        ("clip.mp4 -o out.mp4 --metric vfsa", 2, "did you mean 'vsfa'"),
        ("clip.mp4 -o out.mp4 --queries 5", 2, "--steer"),
        ("clip.mp4 -o out.mp4 --weights spaq=BL_release.pt", 2, "unused"),
        ("clip.mp4 -o out.mp4 -s 32x24", 2, "raw"),
        (". -o out.mp4", 2, "output folder"),
        ("videos/ -o out/", 1, "no such file or folder"),
        ("clip.mp4", 2, "-o"),
        ("scor clip.mp4", 2, "vqattack score"),
        ("score clip.mp4 --metric vmaf", 2, "--ref"),
        ("audit . -o audit --eps 2,10", 2, "2/255"),
        ("missing.mp4 -o out.mp4", 1, "No such file"),
        ("clip.mp4 -o clip.mp4 -y", 1, "is the input"),
        ("--help", 0, ""),
        ("attack --help", 0, ""),
        ("presets", 0, ""),
        ("models", 0, ""),
    ],
)
def test_help_and_mistakes_are_answered_in_one_line_without_torch(clip, args, code, cause):
    script = "import sys; sys.modules['torch'] = None; from vqattack.cli.main import main; main()"

    done = subprocess.run(
        [sys.executable, "-c", script, *args.split()],
        cwd=clip.parent,
        capture_output=True,
        text=True,
    )

    assert done.returncode == code, done.stderr
    assert len(done.stderr.splitlines()) == (code != 0)
    assert cause in done.stderr


def test_listings():
    assert {"spaq+clip", "ensemble", "fast"} < {
        p["name"] for p in json_lines(run("presets", "--json").stdout)
    }
    assert b'model = "nima"' in run("presets", "nima+clip").stdout
    assert b"safetensors" in run("models", "--fetch", "fast").stderr
    rows = {row["name"]: row for row in json_lines(run("models", "--json").stdout)}
    assert rows["resnet18.tv_in1k"]["cached"]
    assert "Noncommercial" in rows["spaq"]["licence"]
    assert run("--version").stdout.startswith(b"vqattack 0.")


def test_score_carries_on_past_a_bad_file(clip, tmp_path):
    (bad := tmp_path / "bad.mp4").write_bytes(b"")

    done = run(
        "score",
        bad,
        clip,
        "--metric",
        "tests.toys:chatty",
        "--metric",
        "tests.toys:Roughness",
        "--json",
        "--per-frame",
        code=1,
    )

    first, second = json_lines(done.stdout)
    assert (first["input"], first["metric"], first["frames"]) == (str(clip), "tests.toys:chatty", 6)
    assert first["score"] == pytest.approx(rgb(clip).mean() / 255)
    assert len(second["per_frame"]) == 6
    assert b"bad.mp4: it is empty" in done.stderr


def test_compare_prints_valid_json_for_identical_videos(clip):
    (result,) = json_lines(run("compare", clip, clip, "--metric", "psnr", "--json").stdout)

    assert (result["price"]["psnr"], result["price"]["max_change"], result["gains"][0]["gain"]) == (
        None,
        0,
        0,
    )
