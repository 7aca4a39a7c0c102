"""The writer destroys nothing, keeps the budget or refuses, and tells the truth about its file."""

import os
import random
import threading
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.media import add_subtitles, audio_frames, decode, rgb, scene, write_video
from vqattack import Encoding, OutputError
from vqattack.system.files import PIPE, check_target, write_whole
from vqattack.video.change import ChangeMeter
from vqattack.video.job import Job, OpenJob
from vqattack.video.read.source import Source
from vqattack.video.traits import through_filter
from vqattack.video.write.choosing import CannotHoldError


def write(source, target, levels=0, watch=lambda sink, delivered: None, **options):
    """Add noise, rather more than the budget allows, and return the sink."""
    noise, job = np.random.default_rng(0), Job(source, Path(target), **options)
    with closing(OpenJob(job, "A comment")) as opened, opened.sink as sink:
        peak = opened.source.layout.peak
        reach = levels * peak // 255
        for frame in opened.frames:
            planes = tuple(
                (plane + noise.integers(-reach, reach + 1, plane.shape))
                .clip(0, peak)
                .astype(plane.dtype)
                for plane in frame.picture.planes
            )
            watch(sink, sink.write(frame, planes, levels + 2))
        sink.finish()
        sink.publish()
    return sink


def assert_true_of(change, delta):
    assert change.max_change == np.abs(delta).max()
    assert 255**2 / 10 ** (change.psnr / 10) == pytest.approx(np.mean(delta**2), rel=1e-12)
    assert change.flicker**2 == pytest.approx(np.mean(np.diff(delta, axis=0) ** 2), rel=1e-12)


def with_fields(path, marks, pix_fmt="yuv420p"):
    """Write a still scene whose frames are marked as `tff`, `bff` or `prog`."""
    with av.open(path, "w") as output:
        stream = output.add_stream("ffv1", 25, {"level": "3"}, width=64, height=48, pix_fmt=pix_fmt)
        for pts, mark in enumerate(marks):
            picture = next(scene(1, 64, 48))
            picture[20:24, 20:24] ^= pts % 4
            frame = av.VideoFrame.from_ndarray(picture).reformat(format=pix_fmt)
            frame = through_filter(frame, "setfield", mark)
            frame.pts, frame.time_base = pts, Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("name", ["missing/../clip.mp4", "soft.mp4", "hard.mp4", "again/clip.mp4"])
def test_no_name_for_the_input_is_written(clip, tmp_path, name):
    (tmp_path / "soft.mp4").symlink_to("missing/../clip.mp4")
    (tmp_path / "hard.mp4").hardlink_to(clip)
    (tmp_path / "again").symlink_to(tmp_path)

    with pytest.raises(OutputError, match="never replaced"):
        write(clip, tmp_path / name, overwrite=True)


def test_other_files_are_guarded_under_any_name(clip, tmp_path):
    (other := tmp_path / "1.png").write_text("precious")
    (tmp_path / "loop.mkv").symlink_to("loop.mkv")

    for name in ("missing/../1.png", "missing/../%d.png"):
        with pytest.raises(OutputError, match="exists"):
            write(clip, tmp_path / name)
        with pytest.raises(OutputError, match="never replaced"):
            write(clip, tmp_path / name, overwrite=True, also_reads=[other])
    with pytest.raises(OutputError, match="never replaced"):
        check_target(other, [tmp_path / "%d.png"], overwrite=True)
    with pytest.raises(OutputError, match="symbolic links"):
        write(clip, tmp_path / "loop.mkv")


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1", "/dev/fd/{}"])
def test_standard_output_is_a_stream_and_may_not_be_the_input(clip, tmp_path, name):
    with clip.open("ab") as file, pytest.raises(OutputError, match="never replaced"):
        write(clip, name.format(file.fileno()), stdout=file.fileno(), overwrite=True)
    with (tmp_path / "out.mkv").open("wb") as file:
        write(clip, name.format(file.fileno()), stdout=file.fileno())

    assert len(decode(tmp_path / "out.mkv")) == 6


def test_links_are_written_through(clip, tmp_path):
    for name in ("out.mkv", "out.txt"):
        (tmp_path / name).symlink_to(f"real-{name}")

    write(clip, tmp_path / "out.mkv")
    write_whole(tmp_path / "missing/../out.txt", b"text")

    assert len(decode(tmp_path / "real-out.mkv")) == 6
    assert (tmp_path / "real-out.txt").read_bytes() == b"text"


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_replacing_keeps_permissions(clip, tmp_path, mode):
    def private(sink, _):
        assert not sink.destination.partial.stat().st_mode & 0o077

    olds = [tmp_path / name for name in ("out.mp4", "1.png", "out.txt")]
    for old in olds:
        old.touch()
        old.chmod(mode)

    write(clip, olds[0], watch=private, overwrite=True)
    write(clip, tmp_path / "%d.png", watch=private, overwrite=True)
    write_whole(olds[2], b"text")

    assert [(p.stat().st_mode & 0o777, p.stat().st_size > 0) for p in olds] == [(mode, True)] * 3


PLANAR = [
    "yuv420p",
    "yuv411p",
    "yuv422p10le",
    "yuv420p10le",
    "yuv444p",
    "yuva420p",
    "gray",
    "gray16le",
    "bgr0",
    "gbrp10le",
]
PACKED = ["nv12", "yuyv422", "rgb48be", "rgb565le"]
CONTAINERS = ["mkv", "mp4", "mov", "avi", "ts", "webm", "nut", "y4m", "%d.png", "%d.bmp", "%d.pgm"]


def random_source(folder, pix_fmt, choose):
    if pix_fmt in PACKED:
        return write_video(folder / "in.nut", 4, (32, 24), "rawvideo", pix_fmt)
    tags = {"color_range": choose.choice([0, 1, 2]), "colorspace": choose.choice([1, 2, 9])}
    size, siting = choose.choice([(32, 24), (33, 25)]), choose.choice(["left", "center", "topleft"])
    return write_video(
        folder / "in.mkv",
        4,
        size,
        "ffv1",
        pix_fmt,
        tags=tags if pix_fmt.startswith("yuv") else {},
        options={"chroma_sample_location": siting},
    )


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("pix_fmt", PLANAR + PACKED)
def test_the_budget_holds_or_the_container_is_refused(tmp_path, pix_fmt, container):
    choose = random.Random(pix_fmt + container)
    source, target = random_source(tmp_path, pix_fmt, choose), tmp_path / f"out.{container}"

    for levels in (0, choose.choice([1, 4, 10])):
        try:
            sink = write(source, target, levels, overwrite=True, self_contained=True)
        except CannotHoldError as error:
            refusal = str(error)
            assert container not in ("mkv", "%d.png")
            assert "use .mkv" in refusal
            assert list(tmp_path.iterdir()) == [source]
            return
        delta = rgb(target) - rgb(source)
        assert np.abs(delta).max() <= (levels and levels + 2)
        assert_true_of(sink.change.result(), delta)


def test_a_named_lossless_encoder_is_held_to_the_budget(tmp_path):
    source = write_video(tmp_path / "in.mp4", tags={"colorspace": 1})

    with pytest.raises(CannotHoldError, match=r"loses the colour matrix.*; use \.mkv"):
        write(source, tmp_path / "out.avi", encoding=Encoding("ffv1"))


def test_a_pixel_format_that_converts_is_lossy(tmp_path):
    source = write_video(tmp_path / "in.nut", codec="rawvideo", pix_fmt="nv12")

    same = write(source, tmp_path / "same.mkv", encoding=Encoding(pixel_format="nv12"))
    other = write(source, tmp_path / "other.mp4", encoding=Encoding(pixel_format="yuv420p"))

    assert (same.lossless, same.change.result().max_change, other.lossless) == (True, 0, False)
    assert_true_of(other.change.result(), rgb(tmp_path / "other.mp4") - rgb(source))


@pytest.mark.parametrize("name", ["out.y4m", "out.nut", "out.yuv"])
def test_formats_without_tags_are_measured_under_the_sources(tmp_path, name):
    source = write_video(
        tmp_path / "in.mkv", 4, (33, 25), "ffv1", "yuv411p", tags={"colorspace": 1}
    )
    shape = {"video_size": "33x25", "pixel_format": "yuv411p"}
    raw = {"format": "rawvideo", "options": shape} if "yuv" in name else {}

    sink = write(source, tmp_path / name, 4)

    frames = decode(tmp_path / name, **raw)
    told = np.stack([f.to_ndarray(format="rgb24", src_colorspace="itu709") for f in frames])
    assert "is given -colorspace bt709" in sink.notes[-1]
    assert (sink.lossless, sink.traits.colorspace) == (True, 1)
    assert sink.change.result().max_change <= 6
    assert_true_of(sink.change.result(), told - rgb(source))
    with pytest.raises(CannotHoldError, match="colour matrix"):
        write(source, tmp_path / name, overwrite=True, self_contained=True)


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "bgr0"])
@pytest.mark.parametrize("encoding", [None, {"qp": "0"}, {"qp": "0", "preset": "ultrafast"}])
def test_bottom_field_first_is_exact(tmp_path, pix_fmt, encoding):
    source = with_fields(tmp_path / "in.mkv", ["bff"] * 12, pix_fmt)
    name = "libx264" if pix_fmt == "yuv420p" else "libx264rgb"

    sink = write(source, tmp_path / "out.mp4", encoding=Encoding(encoding and name, encoding or {}))

    assert (sink.plan.encoder.name, sink.lossless) == (name, True)
    assert np.array_equal(rgb(source), rgb(tmp_path / "out.mp4"))


def test_video_that_switches_between_fields_and_frames(tmp_path):
    source = with_fields(tmp_path / "in.mkv", ["tff"] * 4 + ["prog"] * 2)

    for name in ("out.mkv", "out.mp4"):
        write(source, tmp_path / name)
        assert np.array_equal(rgb(source), rgb(tmp_path / name))
    with pytest.raises(CannotHoldError, match="which frames are interlaced"):
        write(source, tmp_path / "out.ts")


def test_lossless_output_over_budget_is_an_error(tmp_path):
    source = with_fields(tmp_path / "in.mkv", ["prog"] * 4 + ["tff"])

    with pytest.raises(OutputError, match=r"over the budget; .* ffv1 --enc level=3"):
        write(source, tmp_path / "out.mkv")
    write(source, tmp_path / "out.mkv", encoding=Encoding("ffv1", {"level": "3"}))

    assert np.array_equal(rgb(source), rgb(tmp_path / "out.mkv"))


@pytest.mark.parametrize("name", ["out.mkv", "out.webm", "out.y4m", "-"])
def test_pixel_aspect_is_kept_where_only_the_container_can(tmp_path, name):
    tags, path = {"sample_aspect_ratio": Fraction(8, 9)}, tmp_path / name
    source = write_video(tmp_path / "in.mp4", 4, (33, 25), "ffv1", tags=tags, audio="libopus")

    with (tmp_path / "-").open("wb") as file:
        sink = write(source, PIPE if name == "-" else path, stdout=file.fileno())

    with Source(path) as video:
        assert video.traits.aspect == Fraction(8, 9)
    assert sink.bytes_written == path.stat().st_size
    assert np.array_equal(rgb(source), rgb(path))


def test_a_slow_reader_of_a_nonblocking_pipe_gets_every_byte(tmp_path):
    def read():
        while data := os.read(reader, 30000):
            received.extend(data)
            time.sleep(0.002)

    source, received = write_video(tmp_path / "in.mp4", 4, (320, 240)), bytearray()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    (thread := threading.Thread(target=read, daemon=True)).start()

    sink = write(source, PIPE, stdout=writer, encoding=Encoding(container="y4m"))
    os.close(writer)
    thread.join()
    os.close(reader)

    write(source, tmp_path / "out.y4m")
    assert received == (tmp_path / "out.y4m").read_bytes()
    assert sink.bytes_written == len(received)


@pytest.mark.parametrize("container", ["matroska", "nut", "mpegts"])
def test_a_pipe_is_at_most_a_frame_behind(clip, container):
    counts = []

    write(
        clip,
        os.devnull,
        4,
        lambda _, out: counts.append(len(out)),
        encoding=Encoding(container=container),
    )

    assert counts[1:] == [1] * 5


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "%d.png"])
def test_sizes_are_right_and_an_index_comes_first(clip, tmp_path, name):
    (folder := tmp_path / os.fsdecode(b"100%d: caf\xe9")).mkdir()

    sink = write(clip, folder / name)

    data = b"".join(path.read_bytes() for path in folder.iterdir())
    assert sink.bytes_written == len(data)
    assert data.find(b"moov") <= data.find(b"mdat")


def test_an_avi_whose_audio_clock_is_finer_than_its_packets(tmp_path):
    source = write_video(tmp_path / "in.avi", 50, codec="mpeg4", audio="libmp3lame")
    data = bytearray(source.read_bytes())
    at = data.index(b"auds")
    data[at + 20 : at + 28] = (32).to_bytes(4, "little") + (122500).to_bytes(4, "little")
    data[at + 44 : at + 48] = (1).to_bytes(4, "little")
    source.write_bytes(data)

    write(source, tmp_path / "out.avi")

    assert len(audio_frames(tmp_path / "out.avi")) == len(audio_frames(source))


def test_audio_packets_shorter_than_the_containers_tick_keep_their_times(tmp_path):
    def dense(output, _):
        stream = output.add_stream("pcm_s16le", rate=48000, layout="mono")
        packets = [av.Packet(bytes(48)) for _ in range(480)]
        for index, packet in enumerate(packets):
            packet.stream, packet.time_base = stream, Fraction(1, 48000)
            packet.pts = packet.dts = 24 * index
        return packets

    write(write_video(tmp_path / "in.nut", codec="ffv1", setup=dense), tmp_path / "out.mkv")

    assert audio_frames(tmp_path / "out.mkv")[-1].time == pytest.approx(0.24, abs=0.002)


def test_subtitles_of_an_unknown_codec_are_named(tmp_path):
    source = write_video(
        tmp_path / "in.mkv",
        12,
        setup=lambda output, _: add_subtitles(output),
    )
    source.write_bytes(source.read_bytes().replace(b"S_TEXT/UTF8", b"S_TEXT/WHAT"))

    assert "does not know its codec" in write(source, tmp_path / "out.mkv").notes[0]


def test_a_transport_stream_keeps_its_service_name(tmp_path):
    def name(output, _):
        output.metadata["service_name"] = "Channel 1"

    write(write_video(tmp_path / "in.ts", setup=name), tmp_path / "out.ts")

    assert b"Channel 1" in (tmp_path / "out.ts").read_bytes()


@pytest.mark.parametrize("reach", [0, 12, 127, 255])
def test_the_meter_is_exact(reach):
    noise, meter = np.random.default_rng(reach), ChangeMeter()
    clean = noise.integers(0, 256, (3, 100, 2000, 3))
    attacked = (clean + noise.integers(-reach, reach + 1, clean.shape)).clip(0, 255)

    for pair in zip(clean.astype(np.uint8), attacked.astype(np.uint8), strict=True):
        meter.add(*pair)

    assert_true_of(meter.result(), attacked - clean)
