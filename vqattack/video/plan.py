"""Choosing how to write a video, by rehearsing: one frame goes into memory and is read back.

What each container and encoder keeps is thus observed, not looked up, and known before the work.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.container import OutputContainer

from vqattack import sequences
from vqattack.errors import OutputError, UsageError, VqattackError
from vqattack.media import PIPE, Encoding, Reading
from vqattack.video import pixels
from vqattack.video.encoders import Encoder, chosen_encoder, lossless_encoders, refusal
from vqattack.video.source import Source
from vqattack.video.traits import Traits, read_traits, through_filter

FRAME_COUNTING = ("yuv4mpegpipe", "rawvideo", "image2")
"""Containers that keep a rate but no timestamps."""
MP4_FAMILY = ("mp4", "mov", "ipod")
_FRAGMENTED = "+frag_keyframe+delay_moov+default_base_moof"
_TECHNICAL_TAGS = {"major_brand", "minor_version", "compatible_brands", "encoder", "duration"}
_REFUSED = (av.FFmpegError, ValueError, IndexError, StopIteration)


class CannotHoldError(OutputError):
    """The container cannot hold this video as asked; another might."""


@dataclass(frozen=True)
class Outcome:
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

    def rehearse(self, source: Source, sample: av.VideoFrame) -> Outcome:
        file = io.BytesIO()
        with self.open(file, source) as container:
            stream = self.add_video(container, source)
            frame = self.encoder.prepare(sample, source.traits)
            # Three frames, since a transport stream with one is too short to be recognised.
            for pts in range(3 if self.muxer.startswith("mpeg") else 1):
                frame.pts, frame.time_base = pts, 1 / source.rate
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return self._read_back(with_aspect(file.getvalue(), source.traits.aspect), source, sample)

    def _read_back(self, data: bytes, source: Source, sample: av.VideoFrame) -> Outcome:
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
        elif (
            exact
            and not lost
            and _reads_differently(source.first.decoded.format.name, sample, frame)
        ):
            lost.append(f"the packing ({source.first.decoded.format.name})")
        return Outcome(traits, decoder, frame.format.name, exact, lost)


def _reads_differently(packing: str, sample: av.VideoFrame, copy: av.VideoFrame) -> bool:
    """FFmpeg turns the same YUV samples into different RGB when they are packed differently."""
    if packing == copy.format.name or pixels.components(copy.format).subsampling == (1, 1):
        return False
    return not np.array_equal(pixels.to_rgb(pixels.convert(sample, packing)), pixels.to_rgb(copy))


def _sample(source: Source, *, noisy: bool) -> av.VideoFrame:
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


def muxer_for(target: Path, encoding: Encoding) -> str:
    if sequences.is_sequence(target):
        return "image2"
    file = io.BytesIO()
    file.name = "output.mkv" if target == PIPE else f"output{target.suffix.lower()}"
    try:
        with av.open(file, "w", encoding.muxer) as container:
            muxer = container.format.name
            opens_files = container.format.no_file
    except ValueError:
        if encoding.container:
            raise UsageError(f"unknown format '{encoding.container}'") from None
        raise CannotHoldError(
            f"cannot tell a format from the name {target}; end it in .mkv or .mp4, or give -f"
        ) from None
    if muxer == "image2":
        raise UsageError(f"images need a numbered name, such as frames/%04d{target.suffix}")
    if opens_files:
        raise UsageError(f"the {muxer} format is not a single file; use .mkv or .mp4")
    return muxer


def make_plan(
    source: Source, target: Path, encoding: Encoding, comment: str | None, *, seekable: bool = True
) -> tuple[Plan, Outcome]:
    """Return the way of writing `source` to `target` that loses least."""
    muxer = muxer_for(target, encoding)
    image_encoder = sequences.IMAGE_ENCODERS[target.suffix.lower()] if muxer == "image2" else None
    blank = _blank_plan(source, muxer, comment, seekable)
    if encoding.lossless_by_default and not encoding.pixel_format and not image_encoder:
        found = _best_lossless(source, blank)
        if found is None:
            fits = _best_lossless(source, _blank_plan(source, "matroska", None, True))
            raise CannotHoldError(
                f"{muxer} cannot hold {source.traits.pixel_format} at {source.layout.width}x"
                f"{source.layout.height} losslessly; "
                + ("use .mkv (-f matroska), or " if fits else "")
                + "name an encoder with -c:v"
            )
    else:
        found = _as_asked(source, blank, encoding, image_encoder)
    plan, outcome = found
    if muxer in MP4_FAMILY and any(loss.startswith("the tags") for loss in outcome.lost):
        # Tags of any name fit only in QuickTime's form, which has no place for cover art.
        flags = plan.muxer_options["movflags"] + "+use_metadata_tags"
        if len(source.container.streams.video) == 1:
            plan = replace(plan, muxer_options=plan.muxer_options | {"movflags": flags})
            outcome = plan.rehearse(source, _sample(source, noisy=False))
    return plan, outcome


def can_hold(path: Path, target: Path, reading: Reading, encoding: Encoding) -> bool:
    """Return False if the target's container is what stops a video from being written."""
    try:
        with Source(path, reading) as source:
            make_plan(source, target, encoding, None)
    except VqattackError as error:
        return not isinstance(error, CannotHoldError)
    return True


def _blank_plan(source: Source, muxer: str, comment: str | None, seekable: bool) -> Plan:
    tags = own_tags(source.container.metadata)
    if comment:
        key = next((key for key in tags if key.lower() == "comment"), "comment")
        tags[key] = "\n".join(filter(None, (tags.get(key), comment)))
        if muxer == "mpegts":
            tags["service_provider"] = comment.encode()[:200].decode(errors="ignore")
    options = {"strict": "-1"} if muxer == "yuv4mpegpipe" else {}
    if muxer in MP4_FAMILY:  # By itself it states the range only beside other colour tags.
        tagged = source.layout.colour == "yuv" and source.traits.color_range
        options["movflags"] = "+write_colr" if tagged else "0"
    if not seekable:
        options["flush_packets"] = "1"
        if muxer in MP4_FAMILY:
            options |= {"movflags": options["movflags"] + _FRAGMENTED, "frag_duration": "200000"}
        elif muxer in ("matroska", "webm"):
            options["cluster_time_limit"] = "100"
    steady = muxer in (*FRAME_COUNTING, "avi")
    time_base = 1 / source.rate if steady else source.time_base
    return Plan(muxer, Encoder("", ""), time_base, tags, options)


def _best_lossless(source: Source, blank: Plan) -> tuple[Plan, Outcome] | None:
    only = "rawvideo" if blank.muxer in FRAME_COUNTING else None
    best, sample = None, _sample(source, noisy=True)
    for encoder in lossless_encoders(source.traits, source.first.decoded.format.name, only):
        plan = replace(blank, encoder=encoder)
        try:
            outcome = plan.rehearse(source, sample)
        except (*_REFUSED, VqattackError):
            continue
        if outcome.exact and (best is None or len(outcome.lost) < len(best[1].lost)):
            best = plan, outcome
        # No other encoder would bring back tags or chapters.
        if best and all(loss.startswith(("the tags", "the chapters")) for loss in best[1].lost):
            break
    return best


def _as_asked(
    source: Source, blank: Plan, encoding: Encoding, image_encoder: str | None
) -> tuple[Plan, Outcome]:
    if image_encoder in ("mjpeg", "libwebp") and encoding.lossless_by_default:
        raise CannotHoldError(f"these images are lossy; use .png, or ask for -c:v {image_encoder}")
    first_error = None
    for plan in _attempts(source, blank, encoding, image_encoder):
        try:
            return plan, plan.rehearse(source, _sample(source, noisy=False))
        except UsageError:
            raise
        except _REFUSED as error:
            first_error = first_error or f"{plan.encoder.name} in {blank.muxer}: {refusal(error)}"
    raise CannotHoldError(f"cannot encode with {first_error or 'that pixel format'}")


def _attempts(
    source: Source, blank: Plan, encoding: Encoding, image_encoder: str | None
) -> Iterator[Plan]:
    plain = image_encoder or ("rawvideo" if blank.muxer in FRAME_COUNTING else None)
    if encoding.lossless_by_default and not plain:  # Only the pixel format is to change.
        converted = chosen_encoder(encoding, "rawvideo", source.traits).pixel_format
        traits = replace(source.traits, pixel_format=converted)
        yield from (replace(blank, encoder=e) for e in lossless_encoders(traits, converted))
        return
    name = encoding.encoder or plain or ("libvpx-vp9" if blank.muxer == "webm" else "libx264")
    if image_encoder and source.layout.colour == "yuv" and not encoding.pixel_format:
        # The very values in which the budget is promised.
        encoding = replace(encoding, pixel_format="rgb24" if name in ("png", "tiff") else None)
    plan = replace(blank, encoder=chosen_encoder(encoding, name, source.traits))
    yield plan
    yield replace(plan, time_base=1 / source.rate)  # Older codecs allow only steady rates.
