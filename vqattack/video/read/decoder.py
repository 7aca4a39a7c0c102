"""Packets to checked frames, each with its time and the other streams' packets that are due."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

import av
import av.logging
from av.stream import Disposition

from vqattack.errors import InputError
from vqattack.planes import Picture
from vqattack.video import pixels
from vqattack.video.read.clock import Clock
from vqattack.video.read.integrity import ENDS_EARLY, Integrity
from vqattack.video.read.opening import Opened, check_size

_INTERLEAVING_SECONDS = 2
# These state how long each frame is, so that a cut shows without the decoder's help.
_FRAMED = ("mov", "matroska", "avi", "flv", "asf", "ogg", "ivf", "mxf", "image2")
# These decoders pass over a frame that stops short, unless told not to.
_LENIENT = ("hevc", "mjpeg")


@dataclass
class Frame:
    """A decoded frame. `pts` and `duration` count ticks of its source's time base."""

    decoded: av.VideoFrame
    pts: int
    duration: int
    packets: list[av.Packet] = field(default_factory=list)
    """The other streams' packets that start before this frame ends."""
    _picture: Picture | None = None

    @property
    def picture(self) -> Picture:
        # Before Python 3.12, `cached_property` lets only one thread convert at a time.
        if self._picture is None:
            self._picture = pixels.to_picture(self.decoded)
        return self._picture


def is_cover(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _start(packet: av.Packet) -> float:
    ticks = packet.dts if packet.dts is not None else packet.pts
    if ticks is None or is_cover(packet.stream):
        return -math.inf
    return float(ticks * packet.time_base)


def _rate(stream: av.VideoStream) -> Fraction:
    guessed, average = stream.guessed_rate, stream.average_rate
    # For uneven times FFmpeg guesses the finest grid that holds them, often 1000 a second.
    if average and (not guessed or float(guessed) > max(3 * float(average), 100)):
        return Fraction(average).limit_denominator(1001)
    return Fraction(guessed or 25)


class Backlog:
    """Packets of other streams that wait for their frame."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, av.Packet]] = []
        self._arrivals = itertools.count()

    def add(self, packet: av.Packet) -> None:
        heapq.heappush(self._heap, (_start(packet), next(self._arrivals), packet))

    def take(self, before: float = math.inf) -> list[av.Packet]:
        """Remove the packets that start before a time, and return them in the file's order."""
        due = []
        while self._heap and self._heap[0][0] < before:
            due.append(heapq.heappop(self._heap)[1:])
        return [packet for _, packet in sorted(due)]


class Decoder:
    """Decodes the first video stream of an input."""

    def __init__(self, opened: Opened) -> None:
        self.opened, self.count = opened, 0
        self.leftovers: list[av.Packet] = []
        self._backlog, self._integrity = Backlog(), Integrity(opened)
        self._integrity.check_log(opened.messages)
        videos = [stream for stream in opened.container.streams.video if not is_cover(stream)]
        if not videos:
            raise InputError("it has no video stream")
        self.stream = videos[0]
        if self.stream.codec_context is None:
            raise InputError("it is damaged, or this build of FFmpeg has no decoder for it")
        check_size(self.stream.width, self.stream.height)
        self._configure(self.stream.codec_context)
        self.rate = _rate(self.stream)
        self.clock = Clock(opened.container, self.stream, self.rate)

    def _configure(self, codec: av.VideoCodecContext) -> None:
        framed = self.opened.demuxer in _FRAMED
        # Each frame thread delays the video by a frame, and they lose the last frames' errors.
        codec.thread_type = "AUTO" if framed and not self.opened.is_pipe else "SLICE"
        if not framed and codec.name in _LENIENT:
            codec.options = {"err_detect": "explode"}

    def frames(self, limit: int | None) -> Iterator[Frame]:
        packets = self._packets()
        shape = None
        for decoded in self._decode(packets):
            shape = self._check(decoded, shape)
            pts, duration = self.clock.stamp(decoded)
            end = float((pts + duration) * self.clock.time_base)
            self.count += 1
            if self.count == limit:
                self._read_others_until(packets, end)
            yield Frame(decoded, pts, duration, self._backlog.take(end))
            if self.count == limit:
                return
        if not self.count:
            raise InputError("it holds no frames that can be decoded")
        self._integrity.check_drained(pts)
        self.leftovers += self._backlog.take()

    def _packets(self) -> Iterator[av.Packet]:
        demuxed = self.opened.container.demux()
        while True:
            with av.logging.Capture() as messages:
                try:
                    packet = next(demuxed, None)
                finally:
                    self._integrity.check_log(messages)
            if packet is None:
                return
            if packet.size:
                self.clock.see(packet)
                self._integrity.see(packet, video=packet.stream.index == self.stream.index)
                yield packet

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            # A transport stream also flags packets at a splice; its decoder is the better judge.
            if packet.is_corrupt and self.opened.demuxer != "mpegts":
                raise InputError(ENDS_EARLY)
            if packet.stream.index != self.stream.index:
                self._backlog.add(packet)
                continue
            try:
                yield from self.stream.decode(packet)
            except av.InvalidDataError:
                # A capture may begin in the middle of a group of pictures.
                if self.count or self.opened.demuxer not in ("mpegts", "mpeg", "hevc"):
                    raise
        self._integrity.check_end()
        yield from self.stream.decode(None)

    def _check(self, picture: av.VideoFrame, earlier: dict[str, str] | None) -> dict[str, str]:
        if picture.is_corrupt:
            raise InputError(f"it is damaged or ends early: frame {self.count + 1} is incomplete")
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
                    f"its {what} changes from {before} to {shape[what]} after {self.count} frames"
                )
        return shape

    def _read_others_until(self, packets: Iterator[av.Packet], end: float) -> None:
        if len(self.opened.container.streams) == 1:
            return
        for packet in packets:
            if _start(packet) > end + _INTERLEAVING_SECONDS:
                return
            if packet.stream.index != self.stream.index:
                self._backlog.add(packet)

    def close(self) -> None:
        # Freeing a codec holds the GIL, which a frame thread that is still busy needs to log.
        self.stream.codec_context.flush_buffers()
