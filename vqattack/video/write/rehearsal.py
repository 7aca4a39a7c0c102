"""Trying a plan out: a frame goes into memory and is read back.

What each container and encoder keeps is thus observed, not looked up, and known before the work.
"""

import io
from dataclasses import dataclass, replace

import av
import numpy as np
from av.container import InputContainer

from vqattack.planes import Picture
from vqattack.video import pixels
from vqattack.video.read.source import Source
from vqattack.video.traits import Traits, read_traits, through_filter
from vqattack.video.write.aspect import with_aspect
from vqattack.video.write.encoders import drain
from vqattack.video.write.fields import mixes_fields
from vqattack.video.write.losses import Loss, lost_between, reading_options
from vqattack.video.write.plan import MP4_FAMILY, Plan, own_tags

_NOISY_ROWS = 32


@dataclass(frozen=True)
class Rehearsal:
    """What a reader finds in the rehearsed file."""

    traits: Traits
    """For a format without tags, they include what `options` tell the reader."""
    decoder: str
    exact: bool
    """Whether the planes came back the same."""
    faithful: bool
    """Whether the RGB did, without any options. The budget depends on it."""
    lost: list[Loss]
    lost_tags: list[str]
    options: list[str]


class Stage:
    """Rehearses plans for one source."""

    def __init__(self, source: Source) -> None:
        self.source, self.mixes_fields = source, mixes_fields(source)
        # A flat frame would hide an inexact encoder or a lost tag; one full of noise is slow.
        frame = pixels.to_planar(through_filter(source.first.decoded, "null"))
        frame.make_writable()
        random, peak, planes = np.random.default_rng(0), source.layout.peak, pixels.views(frame)
        for plane in planes:
            noisy = plane[:_NOISY_ROWS]
            noisy[...] = random.integers(0, peak, noisy.shape, plane.dtype, endpoint=True)
            plane[_NOISY_ROWS:] = peak // 2
        self._frame = pixels.convert(frame, pixels.packing(source.first.decoded.format.name))
        self._sample = Picture(planes, pixels.to_rgb(self._frame))

    def rehearse(self, plan: Plan) -> Rehearsal:
        layout, raw = self.source.layout, plan.muxer == "rawvideo"
        size = f"{layout.width}x{layout.height}"
        with av.open(
            io.BytesIO(self._written(plan)),
            "r",
            plan.muxer if plan.muxer in ("rawvideo", "mpegts") else None,
            options={"video_size": size, "pixel_format": plan.encoder.pixel_format} if raw else {},
            metadata_errors="surrogateescape",
        ) as copy:
            return self._inspect(plan, copy)

    def _written(self, plan: Plan) -> bytes:
        file, source = io.BytesIO(), self.source
        with plan.open(file, source) as container:
            stream = plan.add_video(container, source)
            frame = plan.encoder.prepare(self._frame, source.traits)
            # Three frames, since a transport stream with one is too short to be recognised.
            count = 3 if plan.muxer.startswith("mpeg") else 1
            for pts in range(count):
                frame.pts, frame.time_base = pts, 1 / source.rate
                container.mux(stream.encode(frame))
            container.mux(drain(stream, count))
        return with_aspect(file.getvalue(), source.traits)

    def _inspect(self, plan: Plan, copy: InputContainer) -> Rehearsal:
        source, stream = self.source, copy.streams.video[0]
        frame = next(copy.decode(stream))
        found, picture = read_traits(stream, frame), pixels.to_picture(frame)
        lost = lost_between(source.traits, found)
        exact = Loss.PIXEL_FORMAT not in lost and all(
            map(np.array_equal, picture.planes, self._sample.planes)
        )
        if self.mixes_fields and found.layout.colour == "yuv" and not plan.encoder.marks_fields:
            lost.append(Loss.FIELD_SWITCHES)
        faithful = Loss.FIELD_SWITCHES not in lost and np.array_equal(picture.rgb, self._sample.rgb)
        if exact and self._packing_matters(frame.format.name):
            lost.append(Loss.PACKING)
        keeps_chapters = plan.muxer in (*MP4_FAMILY, "matroska", "webm") or copy.chapters()
        if source.container.chapters() and not keeps_chapters:
            lost.append(Loss.CHAPTERS)
        kept = {key.lower() for key in (*copy.metadata, *stream.metadata)}
        lost_tags = [key for key in own_tags(source.container.metadata) if key.lower() not in kept]
        traits = self._as_meant(plan, frame) if plan.tagless else found
        repack = plan.tagless and Loss.PACKING in lost and not plan.converts
        options = reading_options(traits, found, self._frame.format.name if repack else None)
        decoder = stream.codec_context.name
        return Rehearsal(traits, decoder, exact, faithful, lost, lost_tags, options)

    def _packing_matters(self, other: str) -> bool:
        frame = pixels.convert(self._frame, pixels.packing(other))
        return frame is not self._frame and not np.array_equal(
            pixels.to_rgb(frame), self._sample.rgb
        )

    def _as_meant(self, plan: Plan, frame: av.VideoFrame) -> Traits:
        """Return the traits that a frame had when it went into the encoder."""
        source = self.source.traits
        frame.colorspace, frame.color_range = plan.encoder.tags(source)
        layout = pixels.layout_of(frame, source.layout.orientation)
        return replace(
            source,
            layout=replace(layout, interlaced=source.layout.interlaced),
            pixel_format=pixels.planar(frame.format.name),
            colorspace=frame.colorspace,
            color_range=frame.color_range,
        )
