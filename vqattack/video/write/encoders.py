"""Setting up a video encoder so that it keeps a source's traits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

import av
from av.codec.codec import UnknownCodecError, find_best_pix_fmt_of_list
from av.container import OutputContainer
from av.video.format import names as format_names
from av.video.reformatter import ColorRange, Colorspace

from vqattack.errors import UsageError, reason, unknown
from vqattack.system.threads import same_priority
from vqattack.video import log, pixels
from vqattack.video.options import Encoding
from vqattack.video.traits import UNTAGGED, Traits

# Fastest and most widely read first. Lossless noise barely compresses, so slow presets gain little.
# For the same reason x264 gains little by predicting from other frames, and is faster without.
LOSSLESS: dict[str, dict[str, str]] = {
    "libx264": {"qp": "0", "preset": "ultrafast", "g": "1"},
    "libx264rgb": {"qp": "0", "preset": "ultrafast", "g": "1"},
    "ffv1": {"level": "3", "slicecrc": "1", "g": "1"},
    "libx265": {"x265-params": "lossless=1", "preset": "ultrafast"},
    "libvpx-vp9": {"lossless": "1", "cpu-used": "4", "row-mt": "1"},
    "png": {},
    "rawvideo": {},
}
_BT709 = 1
# x264 turns these lossy tools off for qp 0, but back on if a frame's fields, aspect or stereo
# packing make FFmpeg reconfigure it.
_X264_EXACT = {"fast-pskip": "0", "trellis": "0", "psy": "0"}


@dataclass(frozen=True)
class Encoder:
    name: str
    pixel_format: str
    options: Mapping[str, str] = field(default_factory=dict)
    threads: int = 0

    @property
    def frame_by_frame(self) -> bool:
        """Whether each frame becomes one packet that can be decoded by itself."""
        return self.options.get("g") == "1" or av.Codec(self.name, "w").intra_only

    @property
    def marks_fields(self) -> bool:
        """Whether it says of each frame if it is interlaced."""
        return self.name == "ffv1" and self.options.get("level") == "3"

    def changes_colour(self, traits: Traits) -> bool:
        return pixels.components(av.VideoFormat(self.pixel_format)).colour != traits.layout.colour

    def tags(self, traits: Traits) -> tuple[int, int]:
        """Return the matrix and range of the frames that this encoder is given."""
        jpeg = self.pixel_format.startswith("yuvj")
        if not self.changes_colour(traits):
            return traits.colorspace, ColorRange.JPEG if jpeg else traits.color_range
        if pixels.components(av.VideoFormat(self.pixel_format)).colour != "yuv":
            return UNTAGGED, ColorRange.JPEG
        return (UNTAGGED, ColorRange.JPEG) if jpeg else (_BT709, ColorRange.MPEG)

    def prepare(self, frame: av.VideoFrame, traits: Traits) -> av.VideoFrame:
        """Return a frame in the encoder's format, free to be coded as any picture type."""
        matrix, levels = self.tags(traits)
        to_709 = matrix == _BT709 and self.changes_colour(traits)
        if self.pixel_format == "bgr24":  # Going there directly can give other values.
            frame = pixels.convert(frame, "rgb24")
        frame = pixels.convert(
            frame,
            self.pixel_format,
            dst_colorspace=Colorspace.ITU709 if to_709 else None,
            dst_color_range=levels,
        )
        frame.pict_type = 0
        return frame

    def add_to(
        self, container: OutputContainer, traits: Traits, rate: Fraction, time_base: Fraction
    ) -> av.VideoStream:
        """Add an opened stream to `container`."""
        stream = container.add_stream(self.name, rate=rate, time_base=time_base)
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.width, context.height = traits.layout.width, traits.layout.height
        context.pix_fmt = self.pixel_format
        context.colorspace, context.color_range = self.tags(traits)
        context.color_primaries, context.color_trc = traits.color_primaries, traits.color_trc
        context.sample_aspect_ratio = traits.aspect
        # Frame threads would hold back a frame for each core.
        slices = self.frame_by_frame and self.name.startswith(("libx264", "ffv1"))
        context.thread_type, context.thread_count = "SLICE" if slices else "AUTO", self.threads
        if traits.field_order:
            context.field_order = traits.field_order
        if traits.display_matrix:
            stream.set_display_matrix(traits.display_matrix)
        context.options = self._all_options(traits)
        # As root, SVT-AV1 makes its caller a real-time thread, which starves the whole machine.
        with log.verbose_capture() as messages, same_priority():
            context.open()
        for *_, text in messages:  # A mistake inside x264-params and its like is only logged.
            if text.startswith(("Error parsing option", "Unknown option", "Invalid value for")):
                raise UsageError(f"{self.name}: {text.strip()}")
        for key in context.options.keys() & self.options.keys():  # What the encoder left unread.
            known = context.supported_options
            names = [option.name for option in (*known.private, *known.generic)]
            raise unknown(f"{self.name} option", key, names)
        return stream

    def _all_options(self, traits: Traits) -> dict[str, str]:
        options: dict[str, str] = {}
        if siting := traits.needed_siting:
            options["chroma_sample_location"] = siting
        if traits.field_order and self.name.startswith(("libx264", "mpeg")):
            options["flags"] = "+ildct+ilme"
        options |= self.options
        if self.name.startswith("libx264"):
            private = {"mastering-display": traits.mastering, "cll": traits.light_level}
            private |= _X264_EXACT if "0" in (options.get("qp"), options.get("crf")) else {}
        elif self.name == "libx265":
            private = {"master-display": traits.mastering, "max-cll": traits.light_level}
            private["log-level"] = "none"
        else:
            return options
        key = f"{self.name.removeprefix('lib').removesuffix('rgb')}-params"
        settings = [f"{name}={value}" for name, value in private.items() if value]
        return options | {key: ":".join(filter(None, [*settings, options.get(key)]))}


def _formats(name: str) -> list[str]:
    """Return the pixel formats that an encoder takes; none are listed if it takes all."""
    try:
        codec = av.Codec(name, "w")
    except UnknownCodecError:
        raise unknown("encoder", name, av.codecs_available) from None
    if codec.type != "video":
        raise UsageError(f"{name} is not a video encoder")
    return [pixel_format.name for pixel_format in codec.video_formats or ()]


def lossless_encoders(
    traits: Traits, decoded_as: str, only: str | None = None
) -> Iterator[Encoder]:
    """Yield the encoders that may hold every sample, best first; `decoded_as` is its packing."""
    wanted = pixels.components(av.VideoFormat(traits.pixel_format))
    for name in [only] if only else LOSSLESS:
        if name not in av.codecs_available:
            continue
        formats = _formats(name) or list(dict.fromkeys([decoded_as, traits.pixel_format]))
        fitting = [
            candidate
            for candidate in formats
            if not av.VideoFormat(candidate).has_palette
            and all(part.bits >= 8 for part in av.VideoFormat(candidate).components)
            and pixels.components(av.VideoFormat(candidate)) == wanted
            and (traits.layout.full_range or not candidate.startswith("yuvj"))
        ]
        fitting.sort(key=lambda candidate: candidate != decoded_as)
        for candidate in fitting[: 2 if name == "rawvideo" else 1]:
            encoder = Encoder(name, candidate, LOSSLESS.get(name, {}))
            yield encoder
            if name == "ffv1":  # Version 3 cuts frames into slices, which tiny ones cannot take.
                yield replace(encoder, options={"g": "1"})


def image_encoders(traits: Traits, decoded_as: str, name: str) -> Iterator[Encoder]:
    """Yield the forms of an image format that may show the same RGB, best first."""
    if traits.layout.colour != "yuv":
        yield from lossless_encoders(traits, decoded_as, name)
        yield chosen_encoder(Encoding(), name, traits)
    alpha = pixels.components(av.VideoFormat(traits.pixel_format)).alpha
    plain = ("rgba", "bgra", "rgb24", "bgr24") if alpha else ("rgb24", "bgr24")
    yield from (Encoder(name, candidate) for candidate in plain if candidate in _formats(name))


def chosen_encoder(encoding: Encoding, name: str, traits: Traits, threads: int = 0) -> Encoder:
    """Return the encoder that a user named, in the pixel format nearest to the source's."""
    formats = _formats(name)
    if name == "mjpeg":
        formats = [candidate for candidate in formats if candidate.startswith("yuvj")]
    pixel_format = encoding.pixel_format or traits.pixel_format
    if pixel_format not in format_names:
        raise unknown("pixel format", pixel_format, format_names)
    if formats and pixel_format not in formats:
        if encoding.pixel_format:
            raise UsageError(f"{name} cannot encode {pixel_format}; it takes {', '.join(formats)}")
        usable = [candidate for candidate in formats if candidate != "pal8"]
        alpha = pixels.components(av.VideoFormat(pixel_format)).alpha
        best, _ = find_best_pix_fmt_of_list(usable, pixel_format, alpha)
        pixel_format = best.name if best else usable[0]
    return Encoder(name, pixel_format, encoding.options, threads)


def drain(stream: av.VideoStream, frames: int) -> list[av.Packet]:
    """Return the packets that an encoder still holds after `frames` frames."""
    packets = stream.encode(None)
    if frames <= 2:  # Too few to be reordered; x265 then leaves their decoding times undefined.
        for packet in packets:
            packet.dts = packet.pts
    return packets


def refusal(error: Exception) -> str:
    """Return why FFmpeg refused a setting: its last log line says more than its error code."""
    logged = getattr(error, "log", None)
    return str(logged[2]).strip() if logged else reason(error)
