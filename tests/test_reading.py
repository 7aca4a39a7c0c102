"""Reading: pipes, signals, counting, and what is left afterwards."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress

import av
import pytest
from PIL import Image, ImageCms

from tests.media import write_video
from vqattack import InputError, Reading
from vqattack.video import pixels
from vqattack.video.read import decoder
from vqattack.video.read.source import Source, count_frames

READER = """
import signal, sys
from pathlib import Path
from vqattack.video.options import Reading
from vqattack.video.read.source import count_frames
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
print("ready", flush=True)
try:
    print(count_frames(Path("-"), Reading()))
except KeyboardInterrupt:
    sys.exit(130)
"""


def reader_of(stdin):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", READER], stdin=stdin, **pipes)
    assert process.stdout.readline() == b"ready\n"
    time.sleep(0.2)
    return process


def test_non_blocking_standard_input(tmp_path):
    data = write_video(tmp_path / "in.y4m", codec="rawvideo").read_bytes()
    ours, theirs = os.pipe()[::-1]
    os.set_blocking(theirs, False)
    process = reader_of(theirs)
    for half in (data[:9000], data[9000:]):
        os.write(ours, half)
        time.sleep(0.1)
    os.close(ours)
    os.close(theirs)

    assert process.communicate(timeout=30) == (b"6\n", b"")


@pytest.mark.parametrize(
    ("name", "sent"),
    [("SIGINT", b""), ("SIGTERM", b"YUV4MPEG2 W64 H48 F25:1 C420\nFRAME\n"), ("SIGHUP", b"YU")],
)
def test_a_signal_ends_the_wait_for_the_first_frame(name, sent):
    with reader_of(subprocess.PIPE) as process:
        process.stdin.write(sent)
        process.stdin.flush()
        process.send_signal(signal.Signals[name])

        assert process.wait(10) == 128 + signal.Signals[name]
        assert process.stderr.read() == b""


def test_a_pipe_is_decoded_as_it_comes(tmp_path):
    video = write_video(tmp_path / "in.mkv", 60, codec="ffv1", options={"g": "1"})
    os.mkfifo(pipe := tmp_path / "pipe.mkv")
    with av.open(video) as container:
        end_of_fifty = [packet.pos for packet in container.demux()][50]
    done = threading.Event()

    def send():
        with pipe.open("wb", 0) as file:
            file.write(video.read_bytes()[:end_of_fifty])
            done.wait(30)

    (sender := threading.Thread(target=send)).start()
    assert count_frames(pipe, Reading(frames=50)) == 50
    assert sender.is_alive()
    done.set()
    sender.join()


def test_frames_are_counted_without_being_converted(clip, monkeypatch):
    monkeypatch.delattr(pixels, "to_picture")

    assert [count_frames(clip, Reading(frames=n)) for n in (None, 4, 9)] == [6, 4, 6]


def test_pictures_are_made_on_the_decoding_thread(clip, monkeypatch):
    monkeypatch.setattr(pixels, "to_picture", lambda _: threading.current_thread())

    with Source(clip) as source:
        assert threading.current_thread() not in [f.picture for f in source.frames()][1:]


def test_audio_that_comes_first_is_looked_at_once(tmp_path, monkeypatch):
    good = write_video(tmp_path / "good.mkv", 40, audio="mp2")
    options = {"max_interleave_delta": "1"}
    with av.open(good) as old, av.open(tmp_path / "bad.mkv", "w", container_options=options) as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        packets = sorted((p for p in old.demux() if p.size), key=lambda p: -p.stream.index)
        for packet in packets:
            packet.stream = streams[packet.stream.index]
            new.mux(packet)
    looks, start = [], decoder._start
    monkeypatch.setattr(decoder, "_start", lambda packet: looks.append(1) or start(packet))

    with Source(tmp_path / "bad.mkv") as source:
        carried = [p.pts for frame in source.frames() for p in frame.packets]
        carried += [packet.pts for packet in source.leftovers]

    assert carried == sorted(carried)
    assert len(looks) == len(carried) == len(packets) - 40


@pytest.mark.parametrize("ending", ["finished", "abandoned", "failed"])
def test_nothing_waits_for_the_garbage_collector(tmp_path, ending):
    clip = write_video(tmp_path / "in.mkv", 30, audio="mp2")
    if ending == "failed":
        clip.write_bytes(clip.read_bytes()[:-9000])

    def read():
        with Source(clip) as source, suppress(InputError):
            # The idle call leads back to the source, as a sink's does.
            frames = source.frames(idle=lambda: source and None)
            next(frames) if ending == "abandoned" else list(frames)
        return weakref.ref(source)

    gc.collect()
    threads = threading.active_count()
    gc.disable()
    try:
        assert read()() is None
        assert not any(type(each) in (decoder.Decoder, decoder.Frame) for each in gc.get_objects())
    finally:
        gc.enable()
    assert threading.active_count() <= threads


def test_a_picture_with_a_colour_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (16, 16), "red").save(tmp_path / "a.png", icc_profile=profile)

    assert [count_frames(tmp_path / "a.png", Reading()) for _ in range(20)] == [1] * 20
