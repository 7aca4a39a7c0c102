"""One way of writing a video, and its rehearsal: a frame goes into memory and is read back.

What each container and encoder keeps is thus observed, not looked up, and known before the work.
"""

import io
from dataclasses import dataclass, field
from fractions import Fraction
from typing import IO

import av
import numpy as np
from av.container import OutputContainer

from vqattack.video import pixels
from vqattack.video.read.source import Source
from vqattack.video.traits import Traits, read_traits, through_filter
from vqattack.video.write.encoders import Encoder, drain

FRAME_COUNTING = ("yuv4mpegpipe", "rawvideo", "image2")
"""Containers that keep a rate but no timestamps."""
MP4_FAMILY = ("mp4", "mov", "ipod")
_TECHNICAL_TAGS = {
    "major_brand",
    "minor_version",
    "compatible_brands",
    "encoder",
    "software",
    "duration",
}


@dataclass(frozen=True)
class Rehearsal:
    """What a reader finds in the rehearsed file."""

    traits: Traits
    decoder: str
    pixel_format: str
    exact: bool
    lost: list[str]


@dataclass(frozen=True)
class Plan:
    muxer: str
    encoder: Encoder
    time_base: Fraction
    tags: dict[str, str]
    muxer_options: dict[str, str] = field(default_factory=dict)

    def open(self, file: IO[bytes] | str, source: Source) -> OutputContainer:
        """Open the container, with the source's tags and chapters."""
        images = self.muxer == "image2" and not isinstance(file, str)
        container = av.open(
            file,
            "w",
            "image2pipe" if images else self.muxer,
            container_options={"fflags": "+bitexact", **self.muxer_options},
            metadata_errors="surrogateescape",
        )
        container.metadata.update(self.tags)
        container.set_chapters(source.container.chapters())
        return container

    def add_video(self, container: OutputContainer, source: Source) -> av.VideoStream:
        stream = self.encoder.add_to(container, source.traits, source.rate, self.time_base)
        stream.metadata.update(own_tags(source.stream.metadata))
        stream.disposition = source.stream.disposition
        return stream

    def rehearse(self, source: Source, sample: av.VideoFrame) -> Rehearsal:
        file = io.BytesIO()
        with self.open(file, source) as container:
            stream = self.add_video(container, source)
            frame = self.encoder.prepare(sample, source.traits)
            # Three frames, since a transport stream with one is too short to be recognised.
            count = 3 if self.muxer.startswith("mpeg") else 1
            for pts in range(count):
                frame.pts, frame.time_base = pts, 1 / source.rate
                container.mux(stream.encode(frame))
            container.mux(drain(stream, count))
        return self._read_back(with_aspect(file.getvalue(), source.traits.aspect), source, sample)

    def _read_back(self, data: bytes, source: Source, sample: av.VideoFrame) -> Rehearsal:
        layout, raw = source.layout, self.muxer == "rawvideo"
        size = f"{layout.width}x{layout.height}"
        with av.open(
            io.BytesIO(data),
            "r",
            self.muxer if self.muxer in ("rawvideo", "mpegts") else None,
            options={"video_size": size, "pixel_format": self.encoder.pixel_format} if raw else {},
            metadata_errors="surrogateescape",
        ) as copy:
            stream = copy.streams.video[0]
            frame = next(copy.decode(stream))
            traits = read_traits(stream, frame)
            decoder = stream.codec_context.name
            lost = source.traits.lost_in(traits)
            same_traits, packing = not lost, source.first.decoded.format.name
            kept = {key.lower() for key in (*copy.metadata, *stream.metadata)}
            if missing := [k for k in own_tags(source.container.metadata) if k.lower() not in kept]:
                lost.append(f"the tags {', '.join(missing)}")
            if source.container.chapters() and self.muxer not in (*MP4_FAMILY, "matroska", "webm"):
                lost += [] if copy.chapters() else ["the chapters"]
        exact = traits.pixel_format == source.traits.pixel_format and all(
            map(np.array_equal, pixels.views(pixels.to_planar(frame)), pixels.views(sample))
        )
        if traits.pixel_format != source.traits.pixel_format:
            lost.append(f"the pixel format ({source.traits.pixel_format})")
        elif exact and same_traits and _reads_differently(packing, sample, frame):
            lost.append(f"the packing ({packing})")
        return Rehearsal(traits, decoder, frame.format.name, exact, lost)


def _reads_differently(packing: str, sample: av.VideoFrame, copy: av.VideoFrame) -> bool:
    """FFmpeg turns the same YUV samples into different RGB when they are packed differently."""
    if packing == copy.format.name or pixels.components(copy.format).subsampling == (1, 1):
        return False
    return not np.array_equal(pixels.to_rgb(pixels.convert(sample, packing)), pixels.to_rgb(copy))


def sample_frame(source: Source, *, noisy: bool) -> av.VideoFrame:
    """Return the first frame as planes. A flat one could hide that an encoder is not exact."""
    frame = pixels.to_planar(through_filter(source.first.decoded, "null"))
    if noisy:
        random, peak = np.random.default_rng(0), source.layout.peak
        planes = source.first.picture.planes
        pixels.fill(frame, tuple(random.integers(0, peak, p.shape, p.dtype, True) for p in planes))
    return frame


def with_aspect(data: bytes, aspect: Fraction) -> bytes:
    """State the pixel aspect in a y4m header, which PyAV has no way to set."""
    if aspect == 1 or not data.startswith(b"YUV4MPEG2 "):
        return data
    return data.replace(b" A0:0", f" A{aspect.numerator}:{aspect.denominator}".encode(), 1)


def own_tags(tags: dict[str, str]) -> dict[str, str]:
    """Leave out the tags that describe the old file's bytes rather than its content."""
    statistics = ("_STATISTICS", "NUMBER_OF_", "BPS", "DURATION")
    return {
        key: value
        for key, value in tags.items()
        if key.lower() not in _TECHNICAL_TAGS and not key.startswith(statistics)
    }
