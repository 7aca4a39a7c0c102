"""Bare planes as a video of their own: for a metric to read, or to see what a codec leaves."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import IO

import av

from vqattack.errors import OutputError
from vqattack.planes import Planes
from vqattack.system.files import writing
from vqattack.video import pixels
from vqattack.video.options import Encoding
from vqattack.video.traits import Traits
from vqattack.video.write.encoders import Encoder, chosen_encoder, drain, lossless_encoders, refusal


@dataclass(frozen=True)
class ClipFormat:
    """What planes need beside them to be a video."""

    traits: Traits
    rate: Fraction = Fraction(25)

    def frame(self, planes: Planes) -> av.VideoFrame:
        traits, layout = self.traits, self.traits.layout
        pixel_format = pixels.planar(traits.pixel_format, keep_alpha=False)
        frame = av.VideoFrame(layout.width, layout.height, pixel_format)
        frame.colorspace, frame.color_range = traits.colorspace, traits.color_range
        pixels.fill(frame, planes)
        return frame

    def encoder(self, encoding: Encoding | None) -> Encoder:
        if encoding is not None and encoding.encoder:
            # One thread, since x264's choices depend on how many it has.
            return chosen_encoder(encoding, encoding.encoder, self.traits, threads=1)
        opaque = pixels.planar(self.traits.pixel_format, keep_alpha=False)
        traits = replace(self.traits, pixel_format=opaque)
        return replace(next(lossless_encoders(traits, opaque, "ffv1")), options={})

    def write(
        self, file: Path | IO[bytes], frames: Iterable[Planes], encoding: Encoding | None = None
    ) -> None:
        writer = ClipWriter(self, file, encoding)
        for planes in frames:
            writer.add(planes)
        writer.close()

    def after_encoding(self, frames: Sequence[Planes], encoding: Encoding) -> list[Planes]:
        """Return frames as they come back from an encoder."""
        file = io.BytesIO()
        self.write(file, frames, encoding)
        file.seek(0)
        model = self.frame(frames[0])
        with av.open(file, "r") as container:
            return [
                tuple(view.copy() for view in pixels.views(pixels.like(frame, model)))
                for frame in container.decode(video=0)
            ]


class ClipWriter:
    """Writes planes to Matroska, losslessly unless given an encoding."""

    def __init__(
        self, clip: ClipFormat, file: Path | IO[bytes], encoding: Encoding | None = None
    ) -> None:
        self._clip, self._encoder, self._count = clip, clip.encoder(encoding), 0
        self._container = av.open(str(file) if isinstance(file, Path) else file, "w", "matroska")
        with self._failing():
            self._stream = self._encoder.add_to(
                self._container, clip.traits, clip.rate, 1 / clip.rate
            )

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            with writing("a temporary clip"):
                yield
        except av.FFmpegError as error:
            with suppress(av.FFmpegError):
                self._container.close()
            raise OutputError(
                f"cannot encode with {self._encoder.name}: {refusal(error)}"
            ) from error

    def add(self, planes: Planes) -> None:
        with self._failing():
            frame = self._encoder.prepare(self._clip.frame(planes), self._clip.traits)
            frame.pts, frame.time_base = self._count, 1 / self._clip.rate
            self._container.mux(self._stream.encode(frame))
        self._count += 1

    def close(self) -> None:
        with self._failing():
            self._container.mux(drain(self._stream, self._count))
            self._container.close()
