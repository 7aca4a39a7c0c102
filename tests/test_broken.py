"""Bad input and failing output: a cause in one line, and nothing lost."""

import csv
import resource
import shutil
import socket
import subprocess
import sys

import av
import pytest

from tests.conftest import SHARED, needs_shared, run
from tests.media import decode, largest_change, write_video
from vqattack import Attack, Encoding, InputError, OutputError, Reading, UsageError, VqattackError

NOISE = Attack("noise")


def refused(source, match, error=InputError, **options):
    before = set(source.parent.iterdir())
    with pytest.raises(error, match=match) as caught:
        NOISE.file(source, source.with_name("out.mkv"), **options)
    assert "\n" not in str(caught.value)
    assert set(source.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.mp4", b"", "it is empty"),
        ("in.mp4", b"Not a video.\n" * 40, "not a video"),
        ("in.txt", b"Not a video.\n" * 400, "not a video"),
        ("in.y4m", b"YUV4MPEG2 W16000 H9000 F25:1 C420\nFRAME\n", "the limit is"),
        ("in.y4m", b"YUV4MPEG2 W64 H48 F25:1 C420\n", "no frames|ends early"),
    ],
)
def test_not_a_video(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refused(tmp_path / name, cause)


def test_a_missing_file(tmp_path):
    refused(tmp_path / "in.mp4", "No such file")


CUTTABLE = {
    "in.mp4": {"container_options": {"movflags": "faststart"}},
    "late_index.mp4": {},
    "fragmented.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "in.mkv": {},
    "live.mkv": {"container_options": {"live": "1"}},
    "in.webm": {"codec": "libvpx-vp9"},
    "in.avi": {"codec": "mpeg4"},
    "in.flv": {},
    "in.ts": {},
    "in.nut": {"codec": "ffv1"},
    "no_index.nut": {"codec": "ffv1", "container_options": {"write_index": "0"}},
    "h264.nut": {},
    "in.h264": {},
    "in.hevc": {"codec": "libx265", "options": {"x265-params": "log-level=0", "crf": "5"}},
    "in.mpg": {},
    "in.asf": {"codec": "wmv2"},
    "in.ogv": {"codec": "libvpx"},
    "in.y4m": {"codec": "rawvideo"},
    "in.gif": {"codec": "gif", "pix_fmt": "rgb8"},
}


@pytest.mark.parametrize("name", CUTTABLE)
@pytest.mark.parametrize("share", [0.47, 0.71, 0.9])
def test_truncation_is_never_taken_for_the_end(tmp_path, name, share):
    source = write_video(tmp_path / name, 14, (96, 64), **CUTTABLE[name])
    assert NOISE.file(source, "/dev/null", encoding=Encoding(container="nut")).frames == 14
    data = source.read_bytes()
    source.write_bytes(data[: int(len(data) * share)])

    refused(source, "ends early|incomplete|damaged")


@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.avi"])
def test_a_cut_between_packets(tmp_path, name):
    source = write_video(tmp_path / name, 14, options={"g": "1"}, **CUTTABLE[name])
    with av.open(source) as container:
        cut = [packet.pos for packet in container.demux() if packet.size][-1]
    source.write_bytes(source.read_bytes()[:cut])

    refused(source, "ends early")


def test_a_change_of_size(tmp_path):
    parts = [
        write_video(tmp_path / "part.h264", size=size).read_bytes() for size in [(64, 48), (32, 32)]
    ]
    (tmp_path / "in.h264").write_bytes(b"".join(parts))

    refused(tmp_path / "in.h264", "size changes from 64x48 to 32x32 after 6 frames")


def test_raw_video_needs_its_shape_and_whole_frames(tmp_path):
    source = write_video(tmp_path / "in.yuv", codec="rawvideo")

    refused(source, "video_size .* pixel_format .* framerate", UsageError)
    refused(source, "ends early", reading=Reading(video_size="64x50", pixel_format="yuv420p"))
    refused(source, "the limit is", reading=Reading(video_size="20000x20", pixel_format="gray"))


def test_a_gap_in_an_image_sequence(clip, tmp_path):
    NOISE.file(clip, tmp_path / "%02d.png")
    (tmp_path / "03.png").unlink()

    refused(tmp_path / "%02d.png", r"03\.png is missing")


@pytest.mark.parametrize("name", ["list.m3u8", "disguised.mp4"])
def test_a_playlist_opens_neither_files_nor_the_network(tmp_path, name):
    write_video(tmp_path / "secret.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("secret.ts", f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for text in (playlist, f"ffconcat version 1.0\nfile {target}\n"):
                (tmp_path / name).write_text(text)
                refused(tmp_path / name, "playlist")
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        (Encoding(options={"presett": "slow"}), "did you mean 'preset'"),
        (Encoding(options={"preset": "slwo"}), "slwo"),
        (Encoding(options={"x264-params": "bfames=2"}), "bfames"),
        (Encoding("libx264x"), "did you mean 'libx264'"),
        (Encoding("aac"), "not a video encoder"),
        (Encoding(pixel_format="yuv421p"), "unknown pixel format"),
        (Encoding(container="mpx"), "unknown format"),
    ],
)
def test_a_misspelt_encoder_setting(clip, encoding, cause):
    refused(clip, cause, VqattackError, encoding=encoding)


def test_nothing_is_replaced_unasked_and_the_input_never(clip, tmp_path):
    (earlier := tmp_path / "out.mp4").write_bytes(b"earlier")
    (link := tmp_path / "link.mp4").hardlink_to(clip)

    with pytest.raises(OutputError, match="give overwrite=True"):
        NOISE.file(clip, earlier)
    with pytest.raises(OutputError, match="is the input"):
        NOISE.file(clip, link, overwrite=True)
    with pytest.raises(OutputError, match="No such file"):
        NOISE.file(clip, tmp_path / "nowhere" / "out.mp4")
    assert earlier.read_bytes() == b"earlier"


def test_a_full_disk_leaves_the_earlier_output(clip, tmp_path):
    (output := tmp_path / "out.mp4").write_bytes(b"earlier")

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    done = run(clip, "-o", output, "-y", "--preset", "noise", code=1, preexec_fn=small_files)

    assert done.stderr.decode() == f"vqattack: cannot write {output}: File too large\n"
    assert output.read_bytes() == b"earlier"
    assert sorted(tmp_path.iterdir()) == [clip, output]


@needs_shared
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the corpus is made with the ffmpeg command")
def test_the_corpus_of_awkward_files(tmp_path):
    subprocess.run([sys.executable, SHARED / "make_awkward.py", tmp_path], check=True)
    with (tmp_path / "expected.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))

    for row in rows:
        source = tmp_path / row["name"]
        if row["verdict"] == "refuse":
            refused(source, "cannot read|raw video", VqattackError)
            continue
        for output in (tmp_path / "result.mp4", tmp_path / "result.mkv"):
            NOISE.file(source, output, overwrite=True)
            assert len(decode(output)) == int(row["frames"]), row
            assert 0 < largest_change(source, output) <= 12, row
