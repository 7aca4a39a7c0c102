"""A video and its reference: one form, the same moments, and VMAF of them."""

import tempfile
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation

from tests.media import decode, rgb, scene, write_video
from vqattack import InputError, Reading, UsageError
from vqattack.video import pixels
from vqattack.video.read.pairs import Pair
from vqattack.video.traits import through_filter
from vqattack.video.vmaf import Vmaf

BT709, FULL = {"colorspace": 1, "color_range": 1}, {"color_range": 2}
UNEVEN = [0, 40, 80, 200, 240, 280]


@pytest.fixture
def source(tmp_path):
    def make(pix_fmt="yuv420p", tags=None, name="ref.mkv", **options):
        codec = "rawvideo" if name.endswith((".nut", ".y4m", ".yuv")) else "ffv1"
        options = {"codec": codec, "frames": 3} | options
        return write_video(tmp_path / name, pix_fmt=pix_fmt, tags=tags, **options)

    return make


def copy(source, name, change=lambda frame: frame, *, tags=None, rotation=0, **options):
    """Write a video's frames again, without loss and with no tags but those given."""
    frames = [change(frame) for frame in decode(source)]
    codec = "rawvideo" if name.endswith((".nut", ".y4m")) else "ffv1"
    with av.open(target := source.with_name(name), "w") as output:
        stream = output.add_stream(codec, rate=25, options=options)
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.pix_fmt = frames[0].format.name
        for tag, value in (tags or {}).items():
            setattr(stream.codec_context, tag, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return target


def to(pix_fmt=None, **options):
    return lambda frame: frame.reformat(format=pix_fmt, **options)


def with_matrix(name):
    accurate = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    return lambda frame: frame.reformat(format="rgb24", interpolation=accurate).reformat(
        format="yuv420p", dst_colorspace=name, dst_color_range=1
    )


def seen(video, reference, reading=None, **options):
    """Return the RGB of both sides."""
    with Pair(video, reference, reading or Reading(), **options) as pair:
        layout, pictures = pair.format.traits.layout, list(pair.pictures())
    for picture in pictures[0]:
        assert picture.planes[0].shape == (layout.height, layout.width)
        assert picture.planes[0].itemsize == 1 + (layout.depth > 8)
        pair.format.frame(picture.planes)
    return np.array([[each.rgb for each in both] for both in pictures], int).swapaxes(0, 1)


def error(*videos, **options):
    one, other = seen(*videos, **options)
    return np.abs(one - other).mean()


def assert_identical(one, other):
    assert error(one, other) == error(other, one) == 0


def vmaf(*videos, **options):
    with Pair(*videos, Reading(), **options) as pair:
        meter = Vmaf("vmaf_v0.6.1", pair.format, 1)
        for one, other in pair.pictures():
            meter.add(one.planes, other.planes)
    return np.mean(meter.finish())


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p10le", "gray", "bgr0"])
def test_a_pair_in_one_form_is_left_alone(source, pix_fmt, monkeypatch):
    videos = source(pix_fmt, name="other.mkv", seed=1), source(pix_fmt)
    monkeypatch.delattr("vqattack.video.read.pairs.Matcher")

    assert np.array_equal(seen(*videos), [rgb(video) for video in videos])


@pytest.mark.parametrize(
    ("pix_fmt", "tags", "other"),
    [
        ("yuv420p", BT709, "yuv420p10le"),
        ("yuv420p", FULL, "yuv420p12le"),
        ("yuv444p10le", None, "yuv444p16le"),
        ("gray", None, "gray10le"),
        ("yuv420p", None, "yuva420p"),
        ("yuv420p", BT709, "bgr0"),
    ],
)
def test_the_same_samples_in_another_pixel_format(source, pix_fmt, tags, other):
    reference = source(pix_fmt, tags)
    video = copy(reference, "copy.mkv", to(other), tags=None if other == "bgr0" else tags)

    assert_identical(video, reference)
    assert np.array_equal(seen(video, reference)[1], rgb(reference))


@pytest.mark.parametrize("tags", [BT709, FULL, {"colorspace": 9, **FULL}])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "nv12"])
def test_an_untagged_copy_takes_its_partners_tags(source, tags, pix_fmt):
    reference = source(tags=tags)

    assert_identical(copy(reference, "copy.nut", to(pix_fmt)), reference)


def test_siting_and_fields_are_only_labels(source):
    reference = source("yuv420p10le")
    fields = copy(reference, "tff.mkv", lambda frame: through_filter(frame, "setfield", "tff"))
    sited = copy(reference, "sited.mkv", chroma_sample_location="topleft")

    assert_identical(fields, reference)
    assert_identical(sited, reference)


@pytest.mark.parametrize(
    ("tags", "change", "new_tags"),
    [
        (FULL, to(dst_color_range=1), {"color_range": 1}),
        (FULL, to(dst_color_range=1), None),
        ({"color_range": 1}, to(dst_color_range=2), FULL),
        ({"colorspace": 5}, with_matrix("ITU709"), BT709),
        ({"colorspace": 9}, with_matrix("ITU601"), {"colorspace": 6}),
        (None, to("yuv444p", interpolation="BICUBIC"), None),
    ],
)
def test_converted_samples_are_converted_back(source, tags, change, new_tags):
    smooth = [np.broadcast_to(np.uint8([200, 60, 90]), (48, 64, 3)).copy()] * 2
    reference = source(tags=tags, frames=smooth)
    video = copy(reference, "copy.mkv", change, tags=new_tags)

    assert max(error(video, reference), error(reference, video)) < 1.5


def test_grey_beside_colour(source):
    grey, colour = source("gray"), source(name="colour.mkv")

    assert error(copy(grey, "yuv.mkv", to("yuv420p", dst_color_range=1)), grey) < 0.3
    assert_identical(copy(grey, "rgb.mkv", to("bgr0")), grey)
    assert error(colour, grey) > 10


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p10le", "bgr0"])
@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_rotation_that_was_applied_or_lost(source, pix_fmt, quarters):
    def turn(frame):
        planes = [np.rot90(p, quarters) for p in pixels.views(pixels.to_planar(frame))]
        turned = av.VideoFrame(*planes[0].shape[::-1], pixels.planar(pix_fmt))
        pixels.fill(turned, planes)
        return turned.reformat(format=pix_fmt)

    plain = source(pix_fmt)
    tagged = copy(plain, "tagged.mkv", rotation=90 * quarters)
    turned = copy(plain, "turned.mkv", turn)

    assert_identical(turned, tagged)
    assert_identical(plain, tagged)


def test_another_size_needs_scale_and_the_same_shape(source):
    reference = source(size=(128, 96))
    small = copy(reference, "small.mkv", to(width=64, height=48))
    bicubic = copy(small, "back.mkv", to(width=128, height=96, interpolation="BICUBIC"))

    with pytest.raises(
        InputError, match=r"64x48.*give scale=True to resize it to the reference's$"
    ):
        seen(small, reference)
    with pytest.raises(InputError, match="display aspect"):
        seen(source(name="wide.mkv", size=(128, 72)), reference, scale=True)
    assert error(small, bicubic, scale=True) < 1


@pytest.mark.parametrize("frames", [None, 5])
@pytest.mark.parametrize(
    ("times", "cause"),
    [([0, 80, 160, 240, 320, 400], "rate|times"), (UNEVEN, r"times: frame 4 comes at 0\.200 s")],
)
def test_other_moments_are_refused(source, frames, times, cause):
    videos = source(name="other.mp4", frames=6, times=times), source(frames=6)

    with pytest.raises(InputError, match=cause):
        seen(*videos, Reading(frames))


def test_a_later_start_and_jitter_do_not_matter(source):
    late = source(name="late.mkv", frames=6, times=[900, 941, 979, 1023, 1060, 1100])

    assert_identical(late, source(frames=6))


@pytest.mark.parametrize("frames", [None, 5])
@pytest.mark.parametrize("name", ["copy.y4m", "copy.avi"])
def test_a_steady_copy_of_uneven_times(source, name, frames):
    uneven, pictures = source(frames=6, times=UNEVEN), list(scene(6, 64, 48))

    assert error(source(name=name, frames=6), uneven, Reading(frames)) == 0
    repeated = source(name=name, frames=[pictures[n] for n in (0, 1, 2, 2, 2, 3, 4, 5)])
    with pytest.raises(InputError, match="times"):
        seen(repeated, uneven, Reading(frames))


def test_assumed_times_go_by_order_and_given_ones_by_time(source):
    raw, reference = source(name="raw.yuv", frames=6), source(frames=6, times=UNEVEN)
    bitstream = source(name="raw.h264", frames=6, codec="libx264", options={"qp": "0"})
    shape = {"video_size": "64x48", "pixel_format": "yuv420p"}

    assert error(raw, reference, Reading(**shape)) == error(bitstream, reference) == 0
    with pytest.raises(InputError, match="frame rate"):
        seen(raw, reference, Reading(**shape, framerate="24"))


def test_lengths_and_two_pipes(source):
    videos = source(name="long.mkv", frames=5), source()

    with pytest.raises(InputError, match=r"ref\.mkv has 3 frames.* has 5.*Reading\(frames=3\)"):
        seen(*videos)
    assert error(*videos, Reading(3)) == 0
    with pytest.raises(UsageError, match="only one"):
        Pair(Path("-"), Path("-"), Reading())


def test_vmaf_sees_the_picture_whatever_its_form(source):
    grey = [np.repeat(frame[..., 1:2], 3, 2) for frame in scene(3, 96, 64)]
    dull = [(frame * 0.8 + 20).astype(np.uint8) for frame in grey]
    forms = [("yuv420p", None), ("yuv420p", FULL), ("gray", FULL), ("bgr0", None)]
    forms += [("yuv422p10le", None), ("yuv444p16le", FULL), ("gbrp12le", None)]

    scores = [
        vmaf(source(*form, "dull.mkv", frames=dull), source(*form, frames=grey)) for form in forms
    ]

    assert scores == pytest.approx([scores[0]] * len(forms), abs=1)
    assert scores[0] < 90


def test_vmaf_sees_frames_upright(source):
    pair = source(name="other.mkv", seed=1), source()
    turn = partial(through_filter, name="transpose", options="cclock")
    tagged = [copy(video, f"tagged-{video.name}", rotation=90) for video in pair]
    turned = [copy(video, f"turned-{video.name}", turn) for video in pair]

    assert vmaf(*tagged) == vmaf(*turned) != vmaf(*pair)


@pytest.mark.parametrize("closed", [True, False])
def test_abandoned_vmaf_leaves_nothing(source, tmp_path, monkeypatch, capfd, closed):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Pair(video := source(), video, Reading()) as pair:
        meter = Vmaf("vmaf_v0.6.1", pair.format, 2)
        for one, other in pair.pictures():
            meter.add(one.planes, other.planes)
    if closed:
        meter.close()
    else:
        del meter

    assert list(tmp_path.iterdir()) == [video]
    assert capfd.readouterr() == ("", "")
