"""One way of writing a video."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import IO

import av
from av.container import OutputContainer

from vqattack.video.read.source import Source
from vqattack.video.write.encoders import Encoder

FRAME_COUNTING = ("yuv4mpegpipe", "rawvideo", "image2")
"""Containers that keep a rate but no timestamps."""
MP4_FAMILY = ("mp4", "mov", "ipod")
_TAGLESS = ("yuv4mpegpipe", "nut", "rawvideo")
_BUFFER_BYTES = 1 << 20  # Each write to a Python file waits for the interpreter's lock.
_TECHNICAL_TAGS = {
    "major_brand",
    "minor_version",
    "compatible_brands",
    "encoder",
    "software",
    "duration",
}


@dataclass(frozen=True)
class Plan:
    muxer: str
    encoder: Encoder
    time_base: Fraction
    tags: dict[str, str]
    muxer_options: dict[str, str] = field(default_factory=dict)
    promised: bool = False
    """Whether the encoder and pixel format are our own choice, so that the budget must hold."""
    converts: bool = False
    """Whether the user asked for another pixel format, which counts as lossy."""

    @property
    def tagless(self) -> bool:
        """Whether the format has by nature no place for colour tags."""
        return self.muxer in _TAGLESS

    def open(self, file: IO[bytes] | str, source: Source) -> OutputContainer:
        """Open the container, with the source's tags and chapters."""
        images = self.muxer == "image2" and not isinstance(file, str)
        container = av.open(
            file,
            "w",
            "image2pipe" if images else self.muxer,
            container_options={"fflags": "+bitexact", **self.muxer_options},
            metadata_errors="surrogateescape",
            buffer_size=_BUFFER_BYTES,
        )
        container.metadata.update(self.tags)
        container.set_chapters(source.container.chapters())
        return container

    def add_video(self, container: OutputContainer, source: Source) -> av.VideoStream:
        stream = self.encoder.add_to(container, source.traits, source.rate, self.time_base)
        stream.metadata.update(own_tags(source.stream.metadata))
        stream.disposition = source.stream.disposition
        return stream


def own_tags(tags: dict[str, str]) -> dict[str, str]:
    """Leave out the tags that describe the old file's bytes rather than its content."""
    statistics = ("_STATISTICS", "NUMBER_OF_", "BPS", "DURATION")
    return {
        key: value
        for key, value in tags.items()
        if key.lower() not in _TECHNICAL_TAGS and not key.startswith(statistics)
    }
