"""Choosing the container, encoder and options that lose least of a video."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av

from vqattack.errors import OutputError, UsageError, VqattackError
from vqattack.system import sequences
from vqattack.system.files import PIPE
from vqattack.video.options import Encoding, Reading
from vqattack.video.read.source import Source
from vqattack.video.write.encoders import Encoder, chosen_encoder, lossless_encoders, refusal
from vqattack.video.write.plan import (
    FRAME_COUNTING,
    MP4_FAMILY,
    Plan,
    Rehearsal,
    own_tags,
    sample_frame,
)

_FRAGMENTED = "+frag_keyframe+delay_moov+default_base_moof"
_BEYOND_ENCODERS = ("the tags", "the chapters", "the dynamic HDR")
_REFUSED = (av.FFmpegError, ValueError, IndexError, StopIteration)


class CannotHoldError(OutputError):
    """The container cannot hold this video as asked; another might."""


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
) -> tuple[Plan, Rehearsal]:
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
    plan, rehearsal = found
    if muxer in MP4_FAMILY and any(loss.startswith("the tags") for loss in rehearsal.lost):
        # Tags of any name fit only in QuickTime's form, which has no place for cover art.
        flags = plan.muxer_options["movflags"] + "+use_metadata_tags"
        if len(source.container.streams.video) == 1:
            plan = replace(plan, muxer_options=plan.muxer_options | {"movflags": flags})
            rehearsal = plan.rehearse(source, sample_frame(source, noisy=False))
    return plan, rehearsal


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
    # Waiting on a sparse stream, the muxer would otherwise hold ten seconds of lossless video.
    options = {"max_interleave_delta": "1000000"}
    if muxer == "yuv4mpegpipe":
        options["strict"] = "-1"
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


def _best_lossless(source: Source, blank: Plan) -> tuple[Plan, Rehearsal] | None:
    only = "rawvideo" if blank.muxer in FRAME_COUNTING else None
    best, sample = None, sample_frame(source, noisy=True)
    for encoder in lossless_encoders(source.traits, source.first.decoded.format.name, only):
        plan = replace(blank, encoder=encoder)
        try:
            rehearsal = plan.rehearse(source, sample)
        except (*_REFUSED, VqattackError):
            continue
        if rehearsal.exact and (best is None or len(rehearsal.lost) < len(best[1].lost)):
            best = plan, rehearsal
        if best and all(loss.startswith(_BEYOND_ENCODERS) for loss in best[1].lost):
            break
    return best


def _as_asked(
    source: Source, blank: Plan, encoding: Encoding, image_encoder: str | None
) -> tuple[Plan, Rehearsal]:
    if image_encoder in ("mjpeg", "libwebp") and encoding.lossless_by_default:
        raise CannotHoldError(f"these images are lossy; use .png, or ask for -c:v {image_encoder}")
    first_error = None
    for plan in _attempts(source, blank, encoding, image_encoder):
        try:
            return plan, plan.rehearse(source, sample_frame(source, noisy=False))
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
