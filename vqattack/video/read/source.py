"""Reading a video as frames, with the packets of its other streams alongside."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Self

import av
import av.logging
from av.stream import Disposition

from vqattack.errors import InputError, reason
from vqattack.planes import Picture
from vqattack.system.files import PIPE
from vqattack.system.threads import ReadAhead
from vqattack.video import pixels
from vqattack.video.options import Reading
from vqattack.video.read.clock import Clock
from vqattack.video.read.integrity import ENDS_EARLY, Integrity
from vqattack.video.read.opening import check_size, open_input
from vqattack.video.traits import read_traits

_INTERLEAVING_SECONDS = 2


@dataclass
class Frame:
    """A decoded frame. `pts` and `duration` count ticks of its source's time base."""

    decoded: av.VideoFrame
    picture: Picture
    pts: int
    duration: int
    packets: list[av.Packet] = field(default_factory=list)
    """The other streams' packets that start before this frame ends."""


def is_cover(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _start(packet: av.Packet) -> Fraction | float:
    ticks = packet.dts if packet.dts is not None else packet.pts
    return -math.inf if ticks is None or is_cover(packet.stream) else ticks * packet.time_base


def _rate(stream: av.VideoStream) -> Fraction:
    guessed, average = stream.guessed_rate, stream.average_rate
    # For uneven times FFmpeg guesses the finest grid that holds them, often 1000 a second.
    if average and (not guessed or float(guessed) > max(3 * float(average), 100)):
        return Fraction(average).limit_denominator(1001)
    return Fraction(guessed or 25)


class Source:
    """An open input. Its first frame is decoded at once, so most faults show before any work."""

    def __init__(self, path: Path, reading: Reading | None = None) -> None:
        self.path = path
        self.name = "standard input" if path == PIPE else str(path)
        self.reading = reading or Reading()
        self.leftovers: list[av.Packet] = []
        """Packets of other streams that no frame has taken: in the end, those after the last."""
        self._ahead: ReadAhead[Frame] | None = None
        self._count = 0
        with self._failing():
            self._opened = open_input(path, self.reading)
        self.container = self._opened.container
        try:
            with self._failing():
                self._begin()
        except BaseException:
            self.close()
            raise

    def _begin(self) -> None:
        videos = [stream for stream in self.container.streams.video if not is_cover(stream)]
        self._integrity = Integrity(self._opened)
        self._integrity.check_log(self._opened.messages)
        if not videos:
            raise InputError("it has no video stream")
        self.stream = videos[0]
        if self.stream.codec_context is None:
            raise InputError("it is damaged, or this build of FFmpeg has no decoder for it")
        check_size(self.stream.width, self.stream.height)
        self.stream.thread_type = "AUTO"
        self.rate = _rate(self.stream)
        self._clock = Clock(self.container, self.stream, self.rate)
        self.time_base = self._clock.time_base
        self.expected_frames = self._estimate_frames()
        self._rest = self._frames()
        self.first = next(self._rest)
        self.traits = read_traits(self.stream, self.first.decoded)
        self.layout = self.traits.layout

    def _estimate_frames(self) -> int | None:
        """Return what the header suggests, which is good enough for a progress bar only."""
        seconds = (self.container.duration or 0) / av.time_base
        if self.stream.duration:
            seconds = float(self.stream.duration * self.time_base)
        claimed = self.stream.frames or round(seconds * self.rate)
        if self._opened.file and not self._opened.file.seekable():
            claimed = 0
        return min(filter(None, (claimed, self.reading.frames)), default=None)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            raise InputError(f"cannot read {self.name}: {reason(error)}") from error
        except av.FFmpegError as error:
            cause = f"it is damaged or ends early, after {self._count} frames ({reason(error)})"
            raise InputError(f"cannot read {self.name}: {cause}") from error

    def _packets(self) -> Iterator[av.Packet]:
        demuxed = self.container.demux()
        while True:
            with av.logging.Capture() as messages:
                try:
                    packet = next(demuxed, None)
                finally:
                    self._integrity.check_log(messages)
            if packet is None:
                return
            if packet.size:
                self._clock.see(packet)
                self._integrity.see(packet, video=packet.stream.index == self.stream.index)
                yield packet

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            # A transport stream also flags packets at a splice; its decoder is the better judge.
            if packet.is_corrupt and self.container.format.name != "mpegts":
                raise InputError(ENDS_EARLY)
            if packet.stream.index != self.stream.index:
                self.leftovers.append(packet)
                continue
            try:
                yield from self.stream.decode(packet)
            except av.InvalidDataError:
                # A capture may begin in the middle of a group of pictures.
                if self._count or self.container.format.name not in ("mpegts", "mpeg"):
                    raise
        self._integrity.check_end()
        yield from self.stream.decode(None)

    def _frames(self) -> Iterator[Frame]:
        packets = self._packets()
        shape = None
        for decoded in self._decode(packets):
            shape = self._check(decoded, shape)
            pts, duration = self._clock.stamp(decoded)
            end = (pts + duration) * self.time_base
            self._count += 1
            if last := self._count == self.reading.frames:
                self._read_others_until(packets, end)
            due = [packet for packet in self.leftovers if _start(packet) < end]
            self.leftovers = [] if last else [p for p in self.leftovers if _start(p) >= end]
            yield Frame(decoded, pixels.to_picture(decoded), pts, duration, due)
            if last:
                return
        if not self._count:
            raise InputError("it holds no frames that can be decoded")
        self._integrity.check_drained(pts)

    def _check(self, picture: av.VideoFrame, earlier: dict[str, str] | None) -> dict[str, str]:
        if picture.is_corrupt:
            raise InputError(f"it is damaged or ends early: frame {self._count + 1} is incomplete")
        check_size(picture.width, picture.height)
        pixels.check_matrix(picture)
        shape = {
            "size": f"{picture.width}x{picture.height}",
            "pixel format": pixels.planar(picture.format.name),
            "colour range": "full" if pixels.is_full_range(picture) else "limited",
            "colour matrix": f"no. {picture.colorspace}",
        }
        for what, before in (earlier or {}).items():
            if shape[what] != before:
                raise InputError(
                    f"its {what} changes from {before} to {shape[what]} after {self._count} frames"
                )
        return shape

    def _read_others_until(self, packets: Iterator[av.Packet], end: Fraction) -> None:
        if len(self.container.streams) == 1:
            return
        for packet in packets:
            if _start(packet) > end + _INTERLEAVING_SECONDS:
                return
            if packet.stream.index != self.stream.index:
                self.leftovers.append(packet)

    def _remaining(self) -> Iterator[Frame]:
        with self._failing():
            yield from self._rest

    def frames(self, ahead: int = 2, idle: Callable[[], None] = lambda: None) -> Iterator[Frame]:
        """Start decoding on another thread, at most `ahead` frames ahead. Call this once."""
        self._ahead = ReadAhead(self._remaining(), ahead, idle)
        return chain([self.first], self._ahead)

    def close(self) -> None:
        # A thread that waits on a silent pipe is still inside the container.
        if self._ahead is None or self._ahead.stop():
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
