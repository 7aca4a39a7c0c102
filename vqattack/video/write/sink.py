"""Writing frames, and measuring what was written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av

from vqattack.errors import OutputError, reason
from vqattack.planes import Picture, Planes
from vqattack.system.files import is_stream, writing
from vqattack.video.change import ChangeMeter
from vqattack.video.options import Encoding
from vqattack.video.read.source import Frame, Source
from vqattack.video.write.choosing import make_plan
from vqattack.video.write.destination import Destination
from vqattack.video.write.encoders import drain
from vqattack.video.write.guard import fill_within
from vqattack.video.write.losses import in_words
from vqattack.video.write.other_streams import OtherStreams
from vqattack.video.write.plan import FRAME_COUNTING
from vqattack.video.write.readback import Readback, Seen

_LATE_SECONDS = 60


@dataclass(frozen=True)
class Delivered:
    """A frame as readers of the input and of the output will see it."""

    clean: Picture
    attacked: Picture


class Sink:
    """An output with the source's traits, times and other streams. Use it on one thread."""

    def __init__(
        self,
        source: Source,
        target: Path,
        encoding: Encoding,
        comment: str | None = None,
        stdout: int = 1,
        *,
        self_contained: bool = False,
    ) -> None:
        self._source, self._target, self._stdout = source, target, stdout
        with self._failing():
            self._live = is_stream(target)
            self.plan, self._rehearsal = make_plan(
                source,
                target,
                encoding,
                comment,
                seekable=not self._live,
                self_contained=self_contained,
            )
        self._durations: dict[int, int] = {}
        self._last_pts: int | None = None
        self._count = self._limit = 0
        self._uneven = False
        self.lossless = self._rehearsal.exact and not self.plan.converts
        """Whether every frame so far has come back exactly as it was sent."""
        self.change = ChangeMeter()
        """The change of the frames that have been delivered."""
        self.in_use = False
        """Set if a thread is stuck writing to a full pipe, so that the container must be left."""
        self.traits = self._rehearsal.traits
        """The traits that a reader of the output will find, or be told to assume."""

    def __enter__(self) -> Self:
        """Start the output. Until now nothing was written, though the plan was checked."""
        with self._failing():
            self.destination = Destination(self._target, self._source.traits, self._stdout)
            try:
                self._begin()
            except BaseException:
                self.destination.discard()
                raise
        return self

    def _begin(self) -> None:
        source = self._source
        self._container = self.plan.open(self.destination.handle, source)
        self._others = OtherStreams(source, self.plan, self._container)
        # Attachments come last: Matroska's reader numbers them so.
        for stream in sorted(source.container.streams, key=lambda s: s.type == "attachment"):
            if stream.index == source.stream.index:
                self._stream = self.plan.add_video(self._container, source)
            else:
                self._others.add(stream)
        self._container.start_encoding()
        encoder = self._stream.codec_context
        self._readback = Readback(encoder, self.plan, self._rehearsal, live=self._live)
        self._origin = self._choose_origin()

    def _choose_origin(self) -> Fraction:
        """Return how much earlier every stream starts in the output."""
        source, muxer = self._source, self.plan.muxer
        if muxer in FRAME_COUNTING:
            return source.first.pts * source.time_base
        start = Fraction(source.container.start_time or 0, av.time_base)
        # AVI starts every stream at zero, and a broadcast's clock would become hours of blank.
        late = start > _LATE_SECONDS and muxer != "mpegts" and not source.container.chapters()
        return start if late or muxer == "avi" else Fraction(0)

    @property
    def bytes_written(self) -> int:
        """The output's size so far, which is final after `finish`."""
        return self.destination.size

    @property
    def notes(self) -> list[str]:
        """What the output lacks or changes, in words."""
        notes, rehearsal = list(self._others.notes), self._rehearsal
        way = f"{self.plan.encoder.name} in {self.plan.muxer}"
        if lost := in_words(rehearsal.lost, rehearsal.lost_tags):
            notes.append(f"{way} does not keep {lost}")
        if rehearsal.options:
            options = " ".join(rehearsal.options)
            notes.append(f"the figures hold for a reader that is given {options}")
        if self._uneven:
            notes.append(f"{way} does not keep the uneven frame times")
        return notes

    @contextmanager
    def _failing(self) -> Iterator[None]:
        name = "standard output" if str(self._target) == "-" else self._target
        try:
            with writing(name):
                yield
        except av.FFmpegError as error:
            raise OutputError(f"cannot write {name}: {reason(error)}") from error

    def check_reader(self) -> None:
        with self._failing():
            self.destination.check_reader()

    def write(self, frame: Frame, planes: Planes, limit: int) -> list[Delivered]:
        """Write `frame` with new planes, which may differ from its own by `limit` RGB levels."""
        with self._failing():
            self._limit = limit
            sent = fill_within(frame.decoded, frame.picture, planes, limit)
            self._readback.waiting.append((frame.picture, sent))
            picture = self.plan.encoder.prepare(sent.frame, self._source.traits)
            self._stamp(picture, frame)
            self._others.carry(frame.packets, self._origin)
            return self._deliver(self._stream.encode(picture))

    def _stamp(self, picture: av.VideoFrame, frame: Frame) -> None:
        source_base, time_base = self._source.time_base, self.plan.time_base
        exact = (frame.pts * source_base - self._origin) / time_base
        pts = self._count if self.plan.muxer in FRAME_COUNTING else round(exact)
        if self._last_pts is not None:
            pts = max(pts, self._last_pts + 1)
        self._uneven |= abs(pts - exact) * time_base > Fraction(2, 1000)
        picture.pts, picture.time_base = pts, time_base
        self._durations[pts] = max(round(frame.duration * source_base / time_base), 1)
        self._last_pts, self._count = pts, self._count + 1

    def _deliver(self, packets: list[av.Packet]) -> list[Delivered]:
        delivered: list[Delivered] = []
        for packet in packets:
            if packet.pts is not None:
                packet.duration = self._durations.pop(packet.pts, packet.duration)
            delivered += map(self._measure, self._readback.read(packet))
            self._container.mux(packet)
        return delivered

    def _measure(self, seen: Seen) -> Delivered:
        name, largest = self.plan.encoder.name, seen.difference.largest
        if self.lossless and self.plan.promised and not seen.exact:
            raise OutputError(f"{name} changed a frame; name another encoder with -c:v")
        self.lossless &= seen.exact
        if (self.lossless or self.plan.promised) and largest > self._limit:
            raise OutputError(
                f"{name} in {self.plan.muxer} shows a frame {largest} levels from the input, "
                "which is over the budget; use .mkv with '-c:v ffv1 --enc level=3'"
            )
        self.change.add_difference(seen.difference)
        return Delivered(seen.clean, seen.attacked)

    def finish(self) -> list[Delivered]:
        """Write what the encoder still holds, and end the file. It is not yet published."""
        with self._failing():
            delivered = self._deliver(drain(self._stream, self._count))
            delivered += map(self._measure, self._readback.read(None))
            self._others.carry(self._source.leftovers, self._origin)
            self._others.flush()
            self._container.close()
        if dropped := len(self._readback.waiting):
            raise OutputError(f"{self.plan.encoder.name} dropped {dropped} frames")
        return delivered

    def publish(self) -> None:
        with self._failing():
            self.destination.publish()

    def __exit__(self, *exception: object) -> None:
        self.destination.discard()  # First, so that a broken pipe gets no trailer.
        if not self.in_use:
            self._readback.stop()
            with suppress(av.FFmpegError, OSError, ValueError):
                self._container.close()
