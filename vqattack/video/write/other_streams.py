"""Everything in a file besides the attacked video: copied, else converted, else named."""

import io
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

import av
import av.format
from av.container import OutputContainer

from vqattack.video.read.source import Source, is_cover
from vqattack.video.write.plan import FRAME_COUNTING, Plan, own_tags

_CONVERSIONS = {
    "audio": ("flac", "alac", "aac", "libopus", "pcm_s16le", "mp2"),
    "subtitle": ("mov_text", "ass", "webvtt"),
}
_TEXT_SUBTITLES = {"ass", "ssa", "srt", "subrip", "mov_text", "webvtt", "text"}
# These muxers accept any codec, then fail late or write data that nothing can play.
_ONLY = {
    "mpegts": {"aac", "aac_latm", "mp2", "mp3", "ac3", "eac3", "opus", "dts", "truehd"}
    | {"dvb_subtitle", "dvb_teletext", "h264", "hevc", "mpeg2video", "mpeg4"},
    "avi": {"mp2", "mp3", "ac3", "dts", "pcm_u8", "pcm_s16le", "pcm_s24le", "mjpeg", "mpeg4"},
    "mpeg": {"mp2", "mp3", "ac3"},
}


def _has_named_layout(audio: Any) -> bool:
    return not audio.layout.name.endswith("channels")


class Copy:
    """Passes a stream's packets through."""

    def __init__(self, container: OutputContainer, stream: Any) -> None:
        self.stream = container.add_stream_from_template(stream, opaque=True)
        self._last: int | None = None
        flags = av.format.Flags(container.format.flags)
        self._least_step = 0 if av.format.Flags.ts_nonstrict in flags else 1
        self._delay = stream.codec_context.reorder_depth if stream.type == "video" else 0

    def carry(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        if packet is None:
            return ()
        self._rebase(packet)
        if packet.dts is None and packet.pts is not None and self._delay:
            # Matroska gives none for the first frames of a video that is reordered.
            step = packet.duration or 1
            packet.dts = (
                packet.pts - self._delay * step if self._last is None else self._last + step
            )
        if packet.dts is not None:
            # Muxers refuse a step back, and most refuse no step at all.
            if self._last is not None and packet.dts < self._last + self._least_step:
                packet.dts = self._last + self._least_step
                packet.pts = max(packet.pts or 0, packet.dts)
            self._last = packet.dts
        packet.stream = self.stream
        return (packet,)

    def _rebase(self, packet: av.Packet) -> None:
        """Count in the output's ticks, since times that differ may fall on the same one."""
        if not self.stream.time_base or not packet.time_base:
            return
        scale = packet.time_base / self.stream.time_base
        for name in ("pts", "dts", "duration"):
            if (ticks := getattr(packet, name)) is not None:
                setattr(packet, name, math.floor(ticks * scale + Fraction(1, 2)))
        packet.time_base = self.stream.time_base


class _Audio:
    stream: Any

    def __init__(self, codec: str, container: OutputContainer, stream: Any) -> None:
        self._source, self._end = stream, Fraction(0)
        rates = av.Codec(codec, "w").audio_rates
        self.stream = container.add_stream(
            codec, rate=stream.rate if not rates or stream.rate in rates else 48000
        )
        named = _has_named_layout(stream)
        self.stream.layout = stream.layout if named else f"{stream.layout.nb_channels}c"
        if codec in ("flac", "alac") and stream.format.bits > 16:
            self.stream.format = "s32" if codec == "flac" else "s32p"

    def carry(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        for frame in self._source.codec_context.decode(packet):
            # Some decoders give their last frames no time.
            start = self._end if frame.pts is None else frame.pts * self._source.time_base
            frame.pts, frame.time_base = round(start * frame.rate), Fraction(1, frame.rate)
            self._end = start + Fraction(frame.samples, frame.rate)
            yield from self.stream.encode(frame)
        if packet is None:
            yield from self.stream.encode(None)


class _Subtitles:
    stream: Any

    def __init__(self, codec: str, container: OutputContainer, stream: Any) -> None:
        self._decoder = stream.codec_context
        self._decoder.open(strict=False)
        self.stream = container.add_stream(codec, time_base=Fraction(1, 1000))
        self.stream.codec_context.subtitle_header = self._decoder.subtitle_header

    def carry(self, packet: av.Packet | None) -> Iterable[av.Packet]:
        if packet is None or (cue := self._decoder.decode2(packet)) is None or not len(cue):
            return ()
        converted = self.stream.codec_context.encode_subtitle(cue)
        converted.stream, converted.time_base = self.stream, packet.time_base
        converted.pts, converted.dts, converted.duration = packet.pts, packet.pts, packet.duration
        return (converted,)


Route = Callable[[OutputContainer, Any], Copy | _Audio | _Subtitles]


class OtherStreams:
    """Adds a source's other streams to an output, and carries their packets there."""

    def __init__(self, source: Source, plan: Plan, container: OutputContainer) -> None:
        self.notes: list[str] = []
        self._source, self._plan, self._container = source, plan, container
        self._carriers: dict[int, Copy | _Audio | _Subtitles] = {}

    def add(self, stream: Any) -> None:
        muxer = self._plan.muxer
        codec = stream.codec_context.codec.canonical_name if stream.codec_context else None
        kind = "cover art" if is_cover(stream) else stream.type
        name = f"stream {stream.index} ({' '.join(filter(None, (codec, kind)))})"
        if self._is_rebuilt(stream):
            return
        if is_cover(stream) and muxer == "matroska":
            self._attach_cover(stream, "png" if codec == "png" else "jpeg")
            return
        for new_codec, route in self._routes(stream, codec):
            if (new_codec or codec) in _ONLY.get(muxer, [new_codec or codec]) and self._fits(
                route, stream
            ):
                self._carriers[stream.index] = carrier = route(self._container, stream)
                carrier.stream.metadata.update(own_tags(stream.metadata))
                carrier.stream.disposition = stream.disposition
                if new_codec:
                    self.notes.append(f"{name} is converted to {new_codec} for {muxer}")
                elif kind == "video":
                    self.notes.append(f"{name} is copied as it is, not attacked")
                return
        known = codec or stream.type in ("attachment", "data")
        cause = f"{muxer} cannot hold it" if known else "FFmpeg does not know its codec"
        self.notes.append(f"{name} is dropped: {cause}")

    def _is_rebuilt(self, stream: Any) -> bool:
        """Muxers make timecode and chapter tracks afresh from tags and chapters."""
        if stream.type != "data":
            return False
        chapter_track = stream.name == "bin_data" and bool(self._source.container.chapters())
        return "timecode" in stream.metadata or chapter_track

    def _attach_cover(self, stream: Any, kind: str) -> None:
        picture = next(p for p in self._source.first.packets if p.stream.index == stream.index)
        name = stream.metadata.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
        self._container.add_attachment(name, f"image/{kind}", bytes(picture))

    def _routes(self, stream: Any, codec: str | None) -> list[tuple[str | None, Route]]:
        muxer = self._plan.muxer
        if muxer in FRAME_COUNTING or (codec is None and stream.type != "attachment"):
            return []
        if stream.type == "attachment":
            return [(None, Copy)] if muxer == "matroska" else []
        if is_cover(stream):
            return [(None, Copy)] if muxer in ("mp4", "ipod") else []
        # MP4 finds out only at its trailer that it has no way to state such a layout.
        bare_pcm = (codec or "").startswith("pcm_") and not _has_named_layout(stream)
        routes: list[tuple[str | None, Route]] = (
            [] if bare_pcm and muxer == "mp4" else [(None, Copy)]
        )
        if stream.type == "audio" or codec in _TEXT_SUBTITLES:
            converter = _Audio if stream.type == "audio" else _Subtitles
            routes += [(new, partial(converter, new)) for new in _CONVERSIONS[stream.type]]
        return routes

    def _fits(self, route: Route, stream: Any) -> bool:
        fits = False
        # Some muxers object to ending with no packets, which says nothing about the stream.
        with (
            suppress(av.FFmpegError, ValueError),
            av.open(io.BytesIO(), "w", self._plan.muxer) as trial,
        ):
            self._plan.add_video(trial, self._source)
            route(trial, stream)
            trial.start_encoding()
            fits = True
        return fits

    def carry(self, packets: Iterable[av.Packet], origin: Fraction) -> None:
        """Write packets, `origin` seconds earlier than they were."""
        for packet in packets:
            if carrier := self._carriers.get(packet.stream.index):
                if origin and packet.pts is not None and packet.dts is not None:
                    shift = round(origin / packet.time_base)
                    packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                self._container.mux(list(carrier.carry(packet)))

    def flush(self) -> None:
        for carrier in self._carriers.values():
            self._container.mux(list(carrier.carry(None)))
