"""Choosing the container, encoder and options that lose least of a video."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import av

from vqattack.errors import OutputError, UsageError, VqattackError
from vqattack.system import sequences
from vqattack.system.files import descriptor_of
from vqattack.video import log, pixels
from vqattack.video.options import Encoding, Reading
from vqattack.video.read.source import Source
from vqattack.video.write.encoders import (
    Encoder,
    chosen_encoder,
    image_encoders,
    lossless_encoders,
    refusal,
)
from vqattack.video.write.losses import BEYOND_ENCODERS, OF_COLOUR, in_words
from vqattack.video.write.plan import FRAME_COUNTING, MP4_FAMILY, Plan, own_tags
from vqattack.video.write.rehearsal import Rehearsal, Stage

Choice = tuple[Plan, Rehearsal]

_FRAGMENTED = "+frag_keyframe+delay_moov+default_base_moof"
_ROOMY = {"matroska": ".mkv (-f matroska)", "mov": ".mov", "nut": ".nut"}
_REFUSED = (av.FFmpegError, ValueError, IndexError, StopIteration)


class CannotHoldError(OutputError):
    """The container cannot hold this video as asked; another might."""


def muxer_for(target: Path, encoding: Encoding) -> str:
    if sequences.is_sequence(target):
        return "image2"
    file = io.BytesIO()
    file.name = f"output{target.suffix.lower()}" if descriptor_of(target) is None else "output.mkv"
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
    source: Source,
    target: Path,
    encoding: Encoding,
    comment: str | None,
    *,
    seekable: bool = True,
    self_contained: bool = False,
) -> Choice:
    """Return the way of writing `source` to `target` that loses least.

    With `self_contained`, the budget must hold even for a reader that is given no options.
    """
    muxer, stage = muxer_for(target, encoding), Stage(source)
    image = sequences.IMAGE_ENCODERS.get(target.suffix.lower()) if muxer == "image2" else None
    packed = source.first.decoded.format.name
    converts = encoding.pixel_format not in (None, packed, pixels.packing(packed))
    blank = replace(_blank_plan(source, muxer, comment, seekable), converts=converts)
    if image in ("mjpeg", "libwebp") and encoding.lossless_by_default:
        raise CannotHoldError(f"these images are lossy; use .png, or ask for -c:v {image}")
    if not encoding.lossless_by_default or converts or (image and encoding.pixel_format):
        found: Choice | None = _as_asked(stage, blank, encoding, image)
    else:
        found = _best_images(stage, blank, image) if image else _best_lossless(stage, blank)
    if found is None or not _holds(*found, self_contained):
        name = target.suffix if image else muxer
        raise _cannot_hold(stage, name, found, encoding)
    return _with_mp4_flags(stage, *found, seekable) if muxer in MP4_FAMILY else found


def can_hold(path: Path, target: Path, reading: Reading, encoding: Encoding) -> bool:
    """Return False if the target's container is what stops a self-contained copy of a video."""
    try:
        with Source(path, reading) as source:
            make_plan(source, target, encoding, None, self_contained=True)
    except VqattackError as error:
        return not isinstance(error, CannotHoldError)
    return True


def _holds(plan: Plan, rehearsal: Rehearsal, self_contained: bool) -> bool:
    """Return whether the budget holds, or else was given up by asking for a lossy file."""
    lossy = plan.converts or not rehearsal.exact
    return lossy or rehearsal.faithful or (plan.tagless and not self_contained)


def _cannot_hold(
    stage: Stage, name: str, nearest: Choice | None, encoding: Encoding
) -> CannotHoldError:
    source, layout = stage.source, stage.source.layout
    video = f"{source.first.decoded.format.name} at {layout.width}x{layout.height}"
    lost = in_words([loss for loss in nearest[1].lost if loss in OF_COLOUR]) if nearest else ""
    cause = f"within the budget, since it loses {lost}" if lost else "losslessly"
    remedy = "name an encoder with -c:v"
    for muxer, spelt in _ROOMY.items():
        found = _best_lossless(stage, _blank_plan(source, muxer, None, seekable=True))
        if found and found[1].faithful:
            remedy = f"use {spelt}{'' if encoding.lossless_by_default else ' and name no encoder'}"
            break
    return CannotHoldError(f"{name} cannot hold {video} {cause}; {remedy}")


def _with_mp4_flags(stage: Stage, plan: Plan, rehearsal: Rehearsal, seekable: bool) -> Choice:
    def flagged(flag: str) -> Plan:
        flags = plan.muxer_options["movflags"] + flag
        return replace(plan, muxer_options=plan.muxer_options | {"movflags": flags})

    # Tags of any name fit only in QuickTime's form, which has no place for cover art.
    if rehearsal.lost_tags and len(stage.source.container.streams.video) == 1:
        plan = flagged("+use_metadata_tags")
        rehearsal = stage.rehearse(plan)
    # Moving the index to the front needs a real file, so it cannot be rehearsed.
    return flagged("+faststart") if seekable else plan, rehearsal


def _blank_plan(source: Source, muxer: str, comment: str | None, seekable: bool) -> Plan:
    tags = own_tags(source.container.metadata)
    if comment:
        key = next((key for key in tags if key.lower() == "comment"), "comment")
        tags[key] = "\n".join(filter(None, (tags.get(key), comment)))
    if muxer == "mpegts":
        tags |= _service(source, comment)
    # Waiting on a sparse stream, the muxer would otherwise hold ten seconds of lossless video.
    options = {"max_interleave_delta": "1000000"}
    if muxer == "yuv4mpegpipe":
        options["strict"] = "-1"
    if muxer == "matroska" and source.traits.aspect != 1:
        options["write_crc32"] = "0"  # The header is mended on its way out.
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


def _service(source: Source, comment: str | None) -> dict[str, str]:
    """Return the name and provider of a transport stream's programme. They share 250 bytes."""
    with log.verbose_capture():  # PyAV shows programmes only in this text.
        shown = source.container.dumps_format()  # type: ignore[attr-defined]
    programmes = shown.split("\n  Program ")[1:]
    ours = next((text for text in programmes if f"Stream #0:{source.stream.index}[" in text), "")
    tags = dict(re.findall(r"^ +(service_name|service_provider) *: (.*)$", ours, re.MULTILINE))
    if comment:
        tags["service_provider"] = comment
    room = {"service_name": 64, "service_provider": 180}
    return {key: text.encode()[: room[key]].decode(errors="ignore") for key, text in tags.items()}


def _rehearsed(stage: Stage, blank: Plan, encoders: Iterable[Encoder]) -> Iterator[Choice]:
    for encoder in encoders:
        plan = replace(blank, encoder=encoder, promised=True)
        with suppress(*_REFUSED, VqattackError):
            yield plan, stage.rehearse(plan)


def _best_lossless(stage: Stage, blank: Plan) -> Choice | None:
    source = stage.source
    only = "rawvideo" if blank.muxer in FRAME_COUNTING else None
    encoders = list(lossless_encoders(source.traits, source.first.decoded.format.name, only))
    if stage.mixes_fields is None:
        encoders.sort(key=lambda encoder: not encoder.marks_fields)
    exact = []
    for plan, rehearsal in _rehearsed(stage, blank, encoders):
        if rehearsal.exact and rehearsal.faithful and BEYOND_ENCODERS.issuperset(rehearsal.lost):
            return plan, rehearsal
        if rehearsal.exact:
            exact.append((plan, rehearsal))
    return min(exact, key=lambda each: (not each[1].faithful, len(each[1].lost)), default=None)


def _best_images(stage: Stage, blank: Plan, name: str) -> Choice | None:
    encoders = image_encoders(stage.source.traits, stage.source.first.decoded.format.name, name)
    return next((each for each in _rehearsed(stage, blank, encoders) if each[1].faithful), None)


def _as_asked(stage: Stage, blank: Plan, encoding: Encoding, image: str | None) -> Choice:
    first_error = None
    for plan in _attempts(stage.source, blank, encoding, image):
        try:
            return plan, stage.rehearse(plan)
        except UsageError:
            raise
        except _REFUSED as error:
            first_error = first_error or f"{plan.encoder.name} in {blank.muxer}: {refusal(error)}"
    raise CannotHoldError(f"cannot encode with {first_error or 'that pixel format'}")


def _attempts(source: Source, blank: Plan, encoding: Encoding, image: str | None) -> Iterator[Plan]:
    plain = image or ("rawvideo" if blank.muxer in FRAME_COUNTING else None)
    if encoding.lossless_by_default and not plain:  # Only the pixel format is to change.
        converted = chosen_encoder(encoding, "rawvideo", source.traits).pixel_format
        traits = replace(source.traits, pixel_format=converted)
        yield from (replace(blank, encoder=e) for e in lossless_encoders(traits, converted))
        return
    name = encoding.encoder or plain or ("libvpx-vp9" if blank.muxer == "webm" else "libx264")
    if image and source.layout.colour == "yuv" and not encoding.pixel_format:
        # The very values in which the budget is promised.
        encoding = replace(encoding, pixel_format="rgb24" if name in ("png", "tiff") else None)
    plan = replace(blank, encoder=chosen_encoder(encoding, name, source.traits))
    yield plan
    yield replace(plan, time_base=1 / source.rate)  # Older codecs allow only steady rates.
