"""The filter changes pixels, and nothing else."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.conftest import toy_attack
from tests.media import (
    CUES,
    add_subtitles,
    audio_frames,
    decode,
    largest_change,
    milliseconds,
    rgb,
    scene,
    tone,
    write_video,
)
from vqattack import Attack, Encoding, OutputError, Reading, Surrogate, score
from vqattack.video.read.source import Source

NOISE = Attack("noise")
MASTERING = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"


def traits(path):
    with Source(path) as video:
        return video.traits


@pytest.mark.parametrize(
    "pix_fmt",
    [
        "yuyv422",
        "uyvy422",
        "nv12",
        "nv21",
        "rgb24",
        "bgr24",
        "argb",
        "rgb565le",
        "rgb48be",
        "gray16be",
        "yuv420p10be",
        "monob",
    ],
)
def test_packed_formats(tmp_path, pix_fmt):
    source = write_video(tmp_path / "in.nut", 2, codec="rawvideo", pix_fmt=pix_fmt)

    toy_attack().file(source, tmp_path / "out.nut")

    assert 0 < largest_change(source, tmp_path / "out.nut") <= 12


def test_a_paletted_source(tmp_path):
    source = tmp_path / "in.mov"
    palette = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8)
    with av.open(source, "w") as output:
        stream = output.add_stream("png", width=16, height=16, pix_fmt="pal8")
        indices = np.arange(256, dtype=np.uint8).reshape(16, 16)
        output.mux(stream.encode(av.VideoFrame.from_ndarray((indices, palette), "pal8")))
        output.mux(stream.encode(None))

    NOISE.file(source, tmp_path / "out.mkv")

    assert largest_change(source, tmp_path / "out.mkv") == 10


@pytest.mark.parametrize("pix_fmt", ["bgra", "yuva420p", "ya8", "yuva444p10le"])
def test_alpha_is_untouched(tmp_path, pix_fmt):
    source = write_video(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt=pix_fmt, alpha=True)

    NOISE.file(source, tmp_path / "out.mkv")

    before, after = (decode(p)[1].to_ndarray(format="rgba") for p in (source, tmp_path / "out.mkv"))
    assert np.ptp(before[..., 3]) > 100
    assert np.array_equal(before[..., 3], after[..., 3])
    assert not np.array_equal(before, after)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_hdr_tags_siting_and_aspect_are_kept(tmp_path, name):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
    x265 = f"log-level=none:chromaloc=2:master-display={MASTERING}:max-cll=1000,400"
    source = write_video(
        tmp_path / "in.mp4",
        size=(96, 64),
        codec="libx265",
        pix_fmt="yuv420p10le",
        tags=tags | {"sample_aspect_ratio": Fraction(32, 27)},
        options={"x265-params": x265},
    )

    summary = toy_attack().file(source, tmp_path / name)

    kept = traits(tmp_path / name)
    assert kept == traits(source)
    assert (kept.siting, kept.mastering, kept.light_level) == ("topleft", MASTERING, "1000,400")
    assert (kept.aspect, kept.color_trc, summary.notes) == (Fraction(32, 27), 16, [])


@pytest.mark.parametrize("first", ["tff", "bff"])
def test_field_order_is_kept(tmp_path, first):
    source = tmp_path / "in.y4m"
    data = write_video(source, codec="rawvideo").read_bytes()
    source.write_bytes(data.replace(b" Ip ", f" I{first[0]} ".encode(), 1))

    toy_attack().file(source, tmp_path / "out.mp4")

    assert traits(tmp_path / "out.mp4").field_order == {"tff": 2, "bff": 3}[first]
    assert largest_change(source, tmp_path / "out.mp4") <= 12


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_models_see_the_picture_upright(tmp_path, degrees, mirror):
    def turn(output, stream):
        stream.set_display_rotation(degrees, hflip=mirror)

    def spy(frames):
        seen.append(frames.detach())
        return frames[:, :, :8].mean()  # Only the top of the picture counts.

    source, seen = write_video(tmp_path / "in.mp4", 1, setup=turn), []
    shown = np.rot90(rgb(source)[0], degrees // 90)
    shown = shown[:, ::-1] if mirror else shown

    score(source, spy)
    toy_attack(surrogates=[Surrogate(spy, "score")], iters=1, start="zero", rate=1.0).file(
        source, tmp_path / "out.mp4"
    )
    score(tmp_path / "out.mp4", spy)

    scored, attacked, after = (255 * frames[0].permute(1, 2, 0) for frames in seen)
    assert np.abs(scored.numpy() - shown).max() < 0.01
    assert (attacked - scored).abs().max() <= 3.5
    assert (after - scored)[:8].mean() > 1
    assert torch.equal(after[10:], scored[10:])


def test_sizes_down_to_one_pixel(tmp_path):
    source = write_video(tmp_path / "in.mkv", 2, (1, 1), "ffv1")

    assert Attack(iters=1).file(source, tmp_path / "out.mkv").within_budget


def test_a_container_that_cannot_hold_the_video_names_one_that_can(tmp_path):
    source = write_video(tmp_path / "in.mkv", size=(33, 17), codec="ffv1")

    with pytest.raises(OutputError, match=r"mpegts cannot hold yuv420p at 33x17 .* \.mkv"):
        NOISE.file(source, tmp_path / "out.ts")


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm", "out.ts"])
def test_uneven_times_and_audio_stay_in_step(tmp_path, name):
    times = [500, 527, 540, 697, 710, 1400]
    source = write_video(tmp_path / "in.mkv", times=times, options={"bf": "2"}, audio="flac")

    NOISE.file(source, tmp_path / name)

    sound = audio_frames(tmp_path / name)
    assert milliseconds(tmp_path / name) == times
    assert sound[0].time == pytest.approx(0.5, abs=0.025)
    assert sum(frame.samples for frame in sound) == pytest.approx(48 * 940, abs=2100)


@pytest.mark.parametrize("name", ["in.h264", "in.avi"])
def test_reordered_frames_without_timestamps(tmp_path, name):
    options = {"x264-params": "bframes=2:b-adapt=0"}
    source = write_video(tmp_path / name, 9, options=options)

    NOISE.file(source, tmp_path / "out.mp4")

    assert milliseconds(tmp_path / "out.mp4") == list(range(0, 360, 40))
    assert largest_change(source, tmp_path / "out.mp4") <= 12


def test_an_edit_list_hides_the_same_frames(tmp_path):
    source = write_video(
        tmp_path / "in.mp4", 8, times=list(range(-120, 200, 40)), options={"bf": "0"}
    )

    assert NOISE.file(source, tmp_path / "out.mp4").frames == len(decode(source)) == 5


def test_a_capture_whose_clock_restarts(tmp_path):
    part = write_video(tmp_path / "part.ts", 10, options={"bf": "0"}, audio="mp2").read_bytes()
    (source := tmp_path / "in.ts").write_bytes(part + part)

    NOISE.file(source, tmp_path / "out.mkv")

    assert set(np.diff(milliseconds(tmp_path / "out.mkv"))) <= set(range(40, 65))
    assert len(decode(tmp_path / "out.mkv")) == 20


@pytest.mark.parametrize(("name", "codec"), [("in.asf", "wmav2"), ("in.mxf", "pcm_s16le")])
def test_audio_of_less_common_containers(tmp_path, name, codec):
    def loud(output, stream):
        return tone(output.add_stream(codec, rate=48000, bit_rate=128000), 0, 240)

    source = write_video(tmp_path / name, codec="mpeg2video", setup=loud)

    for output in (tmp_path / "out.mp4", source.with_stem("out")):
        NOISE.file(source, output)
        assert sum(frame.samples for frame in audio_frames(output)) > 48 * 190


def test_a_broadcast_clock_does_not_become_hours_of_blank(tmp_path):
    times = [5_000_000 + 40 * n for n in range(10)]
    source = write_video(tmp_path / "in.ts", 10, times=times, audio="mp2")

    NOISE.file(source, tmp_path / "out.mkv")

    lead = [decode(p)[0].time - audio_frames(p)[0].time for p in (source, tmp_path / "out.mkv")]
    assert milliseconds(tmp_path / "out.mkv")[0] < 100
    assert lead[0] == pytest.approx(lead[1], abs=0.002)


def test_taking_the_first_frames_cuts_the_audio_too(tmp_path):
    source = write_video(tmp_path / "in.mp4", 50, audio="aac")

    NOISE.file(source, tmp_path / "out.mp4", reading=Reading(frames=10))

    assert len(decode(tmp_path / "out.mp4")) == 10
    assert audio_frames(tmp_path / "out.mp4")[-1].time == pytest.approx(0.4, abs=0.03)


@pytest.fixture
def everything(tmp_path):
    def fill(output, stream):
        output.metadata.update(title="Café 動画", comment="mine", camera="A7")
        chapter = {"id": 1, "start": 0, "end": 400, "time_base": Fraction(1, 1000)}
        output.set_chapters([chapter | {"metadata": {"title": "Opening"}}])
        packets = add_subtitles(output)
        output.add_attachment("notes.txt", "text/plain", b"attached")
        return packets

    return write_video(tmp_path / "in.mkv", 12, audio="aac", setup=fill)


@pytest.mark.parametrize("name", ["out.mkv", "out.mp4"])
def test_everything_else_is_copied_converted_or_named(everything, tmp_path, name):
    notes = NOISE.file(everything, tmp_path / name).notes

    with av.open(tmp_path / name) as output, av.open(everything) as source:
        tags = {key.lower(): value for key, value in output.metadata.items()}
        assert (tags["title"], tags["camera"]) == ("Café 動画", "A7")
        assert tags["comment"].startswith("mine\nPerturbed by vqattack")
        assert '"eps": "10/255"' in tags["comment"]
        assert output.chapters()[0]["metadata"]["title"] == "Opening"
        assert output.streams.audio[0].language == "jpn"
        assert [bytes(p) for p in output.demux(audio=0)] == [
            bytes(p) for p in source.demux(audio=0)
        ]
        attached = [stream.data for stream in output.streams.attachments]
    with av.open(tmp_path / name) as output:
        cues = [bytes(packet) for packet in output.demux(subtitles=0) if packet.size > 2]
    assert all(text.encode() in cue for (*_, text), cue in zip(CUES, cues, strict=True))
    if name == "out.mkv":
        assert (attached, notes) == ([b"attached"], [])
    else:
        assert "converted to mov_text" in notes[0]
        assert "(attachment) is dropped" in notes[1]


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_cover_art_stays_a_cover(tmp_path, name):
    def cover(output, _):
        stream = output.add_stream("png", width=128, height=128, pix_fmt="rgb24")
        stream.disposition = av.stream.Disposition.attached_pic
        return stream.encode(av.VideoFrame.from_ndarray(next(scene(1, 128, 128)))) + stream.encode()

    summary = NOISE.file(write_video(tmp_path / "in.mp4", setup=cover), tmp_path / name)

    with av.open(tmp_path / name) as output:
        _, picture = output.streams.video
        assert picture.disposition & av.stream.Disposition.attached_pic
        assert (picture.width, summary.width, summary.notes) == (128, 64, [])


def test_a_tag_that_is_not_utf8(tmp_path):
    source = write_video(
        tmp_path / "in.mkv", setup=lambda out, _: out.metadata.update(title="Cafe")
    )
    source.write_bytes(source.read_bytes().replace(b"Cafe", b"Caf\xe9"))

    assert NOISE.file(source, tmp_path / "out.mkv").frames == 6


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "nv12", "uyvy422"])
def test_raw_in_and_out(tmp_path, pix_fmt):
    source = write_video(tmp_path / "in.yuv", codec="rawvideo", pix_fmt=pix_fmt)
    reading = Reading(video_size="64x48", pixel_format=pix_fmt, framerate="50")
    raw = {"format": "rawvideo", "options": {"video_size": "64x48", "pixel_format": pix_fmt}}

    NOISE.file(source, tmp_path / "out.yuv", reading=reading)
    NOISE.file(source, tmp_path / "out.mkv", reading=reading)

    assert 0 < np.abs(rgb(source, **raw) - rgb(tmp_path / "out.yuv", **raw)).max() <= 12
    assert milliseconds(tmp_path / "out.mkv") == list(range(0, 120, 20))


def test_image_sequences(clip, tmp_path):
    first, second = tmp_path / "100%" / "a_%03d.png", tmp_path / "b" / "%d.png"

    NOISE.file(clip, first)
    NOISE.file(first, second)

    def images(folder):
        return np.concatenate(
            [rgb(p, options={"pattern_type": "none"}) for p in sorted(folder.iterdir())]
        )

    assert [path.name for path in sorted(first.parent.iterdir())][::5] == ["a_001.png", "a_006.png"]
    assert 0 < np.abs(images(first.parent) - rgb(clip)).max() <= 12
    assert np.abs(images(second.parent) - images(first.parent)).max() == 10
    with pytest.raises(OutputError, match="exists"):
        NOISE.file(clip, first)


def test_photographs_with_exif_data(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "A camera"  # Turned a quarter.
    for number, frame in enumerate(scene(2, 64, 48)):
        Image.fromarray(frame).save(tmp_path / f"{number}.jpg", exif=exif)

    NOISE.file(tmp_path / "%d.jpg", tmp_path / "out.mkv")

    assert traits(tmp_path / "out.mkv").layout.shown_size == (48, 64)


def test_losses_are_announced_before_the_work(everything, tmp_path):
    heard = []

    NOISE.file(everything, tmp_path / "out.mp4", on_note=heard.append, progress=heard.append)

    assert "(attachment) is dropped" in heard[1]


@pytest.mark.parametrize("name", ["take:1.mp4", "100%d é.mp4", "-odd.mp4", "x" * 250 + ".mp4"])
def test_names_are_used_as_they_are(clip, tmp_path, monkeypatch, name):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    clip.rename(name)

    assert NOISE.file(name, f"out/{name}").frames == 6
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("out.mp4", Encoding(options={"crf": "30"})),
        ("out.mkv", Encoding("libx265", {"crf": "30"})),
        ("out.webm", Encoding(options={"crf": "40"})),
        ("out.avi", Encoding("mpeg4")),
        ("out.mov", Encoding("prores_ks")),
        ("out.mkv", Encoding("mjpeg")),
        ("out.mkv", Encoding(pixel_format="yuv444p10le")),
    ],
)
def test_a_lossy_file_reports_the_error_that_it_delivers(tmp_path, name, encoding):
    source = write_video(tmp_path / "in.mp4", 12, (96, 64))

    summary = NOISE.file(source, tmp_path / name, encoding=encoding)

    delta = rgb(tmp_path / name) - rgb(source)
    assert not summary.lossless
    assert summary.max_change == np.abs(delta).max()
    assert summary.psnr == pytest.approx(10 * np.log10(255**2 / np.mean(delta**2)), abs=1e-3)
    assert summary.flicker == pytest.approx(np.sqrt(np.mean(np.diff(delta, axis=0) ** 2)), abs=1e-3)


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_x265_on_the_shortest_clips(tmp_path, frames):
    source = write_video(tmp_path / "in.mp4", frames)

    NOISE.file(source, tmp_path / "out.mp4", encoding=Encoding("libx265"))

    assert milliseconds(tmp_path / "out.mp4") == milliseconds(source)


def test_the_display_matrix_is_copied_exactly(tmp_path):
    source = write_video(
        tmp_path / "in.mp4", setup=lambda _, s: s.set_display_rotation(90, hflip=True)
    )

    NOISE.file(source, tmp_path / "out.mov")

    before, after = (
        bytes(decode(p)[0].side_data["DISPLAYMATRIX"]) for p in (source, tmp_path / "out.mov")
    )
    assert struct.unpack("9i", before) == struct.unpack("9i", after)
