"""Making sure that the frames of two videos, taken in order, show the same moments."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import av.format

from vqattack.errors import InputError
from vqattack.system.files import PIPE
from vqattack.video.read.source import Frame, Source, count_frames

_ROUNDING_SECONDS = 0.002
_DEFAULT_RATE = 25
_BARE = ("rawvideo", "image2")
_STEADY_ONLY = (*_BARE, "yuv4mpegpipe", "avi", "mxf", "dv")


class _Track:
    """The times of one video's frames, in seconds since its first."""

    def __init__(self, source: Source) -> None:
        self.source, self.rate = source, float(source.rate)
        self.time, self.gap = 0.0, 1 / self.rate
        self.steady = True
        """Whether every frame so far came when the rate says."""
        flags = av.format.Flags(source.container.format.flags)
        self.bitstream = av.format.Flags.no_timestamps in flags and source.demuxer not in _BARE
        """Whether it is a codec's bare output, which has at most a rate."""
        bare = source.demuxer in _BARE and not source.reading.framerate
        self.assumed = bare or self.bitstream or source.demuxer.endswith("_pipe")

    def see(self, frame: Frame, index: int) -> None:
        time = float((frame.pts - self.source.first.pts) * self.source.time_base)
        if index:
            self.gap = min(time - self.time, 1 / self.rate)
        self.time = time
        self.steady &= abs(time - index / self.rate) <= _ROUNDING_SECONDS


def in_step(video: Source, reference: Source, *, lazy: bool) -> Iterator[tuple[Frame, Frame]]:
    """Yield the frames of two videos side by side, or raise why they do not belong together."""
    tracks = _Track(video), _Track(reference)
    pairs = zip_longest(video.frames(lazy=lazy), reference.frames(lazy=lazy))
    doubt, count = None, 0
    for one, other in pairs:
        if one is None or other is None:
            shorter, longer = (reference, video) if one else (video, reference)
            raise InputError(
                doubt
                or f"the videos differ in length: {shorter.name} has {count} frames, "
                f"but {longer.name} has {count + 1 + sum(1 for _ in pairs)}; "
                f"if they start together, give --frames {count}"
            )
        for track, frame in zip(tracks, (one, other), strict=True):
            track.see(frame, count)
        count += 1
        if not doubt and (doubt := _difference(*tracks, count)) and not _may_be_retimed(*tracks):
            raise InputError(doubt)
        yield one, other
    if doubt and count == video.reading.frames and not _equally_long(video, reference):
        raise InputError(doubt)


def _same_rate(one: _Track, other: _Track) -> bool:
    return abs(one.rate / other.rate - 1) < 0.01


def _difference(one: _Track, other: _Track, number: int) -> str | None:
    """Say how the latest frames of two videos differ in time, if by more than rounding."""
    apart = abs(one.time - other.time)
    if one.assumed or other.assumed:
        # A bitstream that was given no rate claims the default.
        stated = all(
            not t.assumed or (t.bitstream and t.rate != _DEFAULT_RATE) for t in (one, other)
        )
        return _rates(one, other) if stated and not _same_rate(one, other) else None
    both_steady = one.steady and other.steady
    if both_steady and not _same_rate(one, other) and apart > _ROUNDING_SECONDS:
        return _rates(one, other)
    if apart <= 0.55 * min(one.gap, other.gap):  # No other frame is nearer.
        return None
    if both_steady:
        return _rates(one, other)
    return (
        f"the videos differ in their frames' times: frame {number} comes at {one.time:.3f} s in "
        f"{one.source.name}, but at {other.time:.3f} s in {other.source.name}; make the copy "
        "with every frame and its time (ffmpeg's -fps_mode passthrough, to MKV or MP4)"
    )


def _rates(one: _Track, other: _Track) -> str:
    return (
        f"the videos differ in frame rate: {one.source.name} has {one.rate:.5g} frames a second, "
        f"but {other.source.name} has {other.rate:.5g}; bring them to one rate "
        "(ffmpeg's fps filter, or -r before -i if only the label is wrong)"
    )


def _may_be_retimed(one: _Track, other: _Track) -> bool:
    """Tell whether one may be a copy of the other, frame for frame, that could not keep its times.

    If so, equal lengths settle it: a copy that followed the times has repeated or dropped frames.
    """
    if one.assumed or other.assumed:
        return True
    steady_only = any(track.source.demuxer in _STEADY_ONLY for track in (one, other))
    return steady_only and _same_rate(one, other)


def _equally_long(*sources: Source) -> bool:
    if any(source.is_pipe or source.path == PIPE for source in sources):
        return False
    return len({count_frames(s.path, replace(s.reading, frames=None)) for s in sources}) == 1
