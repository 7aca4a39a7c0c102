"""Writing frames, and decoding what was written so that it can be measured."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np

from vqattack.errors import OutputError, reason
from vqattack.planes import Picture, Planes
from vqattack.system.files import is_stream, writing
from vqattack.video import pixels
from vqattack.video.options import Encoding
from vqattack.video.read.source import Frame, Source
from vqattack.video.write.choosing import make_plan
from vqattack.video.write.destination import Destination
from vqattack.video.write.encoders import drain
from vqattack.video.write.guard import fill_within
from vqattack.video.write.other_streams import OtherStreams
from vqattack.video.write.plan import FRAME_COUNTING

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
    ) -> None:
        self._source, self._target, self._stdout = source, target, stdout
        with self._failing():
            self.plan, self._rehearsal = make_plan(
                source, target, encoding, comment, seekable=not is_stream(target)
            )
        self._waiting: deque[Picture] = deque()
        self._durations: dict[int, int] = {}
        self._last_pts: int | None = None
        self._count = 0
        self._uneven = False
        self._sent: deque[Planes] = deque()
        self.lossless = self._rehearsal.traits.pixel_format == source.traits.pixel_format
        """Whether every frame so far has decoded to exactly what was sent."""
        read_as = self._rehearsal.pixel_format if self.lossless else source.traits.pixel_format
        plain = read_as == source.first.decoded.format.name == source.traits.pixel_format
        self._read_as = None if plain else read_as
        self._must_be_exact = encoding.lossless_by_default and self._rehearsal.exact
        self.in_use = False
        """Set if a thread is stuck writing to a full pipe, so that the container must be left."""
        self.traits = self._rehearsal.traits
        """The traits that a reader of the output will find."""

    def __enter__(self) -> Self:
        """Start the output. Until now nothing was written, though the plan was checked."""
        with self._failing():
            self.destination = Destination(self._target, self._source.traits.aspect, self._stdout)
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
        self._decoder = self._open_decoder()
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

    def _open_decoder(self) -> av.VideoCodecContext:
        """Return a decoder that knows only what the container will tell a real one."""
        encoder, traits = self._stream.codec_context, self.traits
        decoder = av.CodecContext.create(self._rehearsal.decoder, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.width, decoder.height = encoder.width, encoder.height
        decoder.pix_fmt, decoder.extradata = encoder.pix_fmt, encoder.extradata
        decoder.colorspace, decoder.color_range = traits.colorspace, traits.color_range
        decoder.bits_per_coded_sample = encoder.bits_per_coded_sample
        if self._rehearsal.decoder != "rawvideo":
            decoder.codec_tag = encoder.codec_tag
        decoder.field_order = traits.field_order or 0
        decoder.options = {"chroma_sample_location": traits.siting or "unknown"}
        decoder.thread_type = "AUTO"
        return decoder

    @property
    def notes(self) -> list[str]:
        """What the output lacks or changes, in words."""
        notes = list(self._others.notes)
        lost = [*self._rehearsal.lost, *(["the uneven frame times"] if self._uneven else [])]
        if lost:
            way = f"{self.plan.encoder.name} in {self.plan.muxer}"
            notes.append(f"{way} does not keep {', '.join(lost)}")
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
            clean = frame.picture
            self._waiting.append(clean)
            picture = pixels.to_planar(frame.decoded)
            fill_within(picture, clean, planes, limit, self._read_as)
            self._sent.append(pixels.views(picture))
            picture = self.plan.encoder.prepare(picture, self._source.traits)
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

    def _deliver(self, packets: list[av.Packet], *, last: bool = False) -> list[Delivered]:
        decoded = []
        for packet in packets:
            if packet.pts is not None:
                packet.duration = self._durations.pop(packet.pts, packet.duration)
            decoded += self._decoder.decode(packet)
            self._container.mux(packet)
        if last:
            decoded += self._decoder.decode(None)
        pictures = [pixels.to_picture(frame) for frame in decoded]
        for picture in pictures:
            sent = self._sent.popleft()
            self.lossless = self.lossless and all(map(np.array_equal, picture.planes, sent))
        if self._must_be_exact and not self.lossless:
            raise OutputError(f"{self.plan.encoder.name} changed a frame; name another with -c:v")
        return [Delivered(self._waiting.popleft(), picture) for picture in pictures]

    def finish(self) -> list[Delivered]:
        """Write what the encoder still holds, and end the file. It is not yet published."""
        with self._failing():
            delivered = self._deliver(drain(self._stream, self._count), last=True)
            self._others.carry(self._source.leftovers, self._origin)
            self._others.flush()
            self._container.close()
        if self._waiting:
            raise OutputError(f"{self.plan.encoder.name} dropped {len(self._waiting)} frames")
        return delivered

    def publish(self) -> None:
        with self._failing():
            self.destination.publish()

    def __exit__(self, *exception: object) -> None:
        self.destination.discard()  # First, so that a broken pipe gets no trailer.
        if not self.in_use:
            with suppress(av.FFmpegError, OSError, ValueError):
                self._container.close()
