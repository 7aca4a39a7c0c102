"""What a user can say about reading and writing a video. Nothing here needs PyAV."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from vqattack.errors import UsageError

RAW_SUFFIXES = (".yuv", ".rgb", ".raw")
MAX_SIDE, MAX_PIXELS = 16384, 8192 * 8192

_FORMAT_ALIASES = {
    "y4m": "yuv4mpegpipe",
    "mkv": "matroska",
    "ts": "mpegts",
    "fmp4": "mp4",
    "yuv": "rawvideo",
}
_RESERVED_OPTIONS = {"pix_fmt": "--pix-fmt", "pixel_format": "--pix-fmt", "c:v": "-c:v"}


@dataclass(frozen=True)
class Reading:
    """How much of an input to read, and what a raw file or image sequence cannot say itself."""

    frames: int | None = None
    video_size: str | None = None
    pixel_format: str | None = None
    framerate: str | None = None

    def __post_init__(self) -> None:
        if self.frames is not None and self.frames < 1:
            raise UsageError(f"--frames must be at least 1, not {self.frames}")
        if self.video_size and not re.fullmatch(r"[1-9]\d*x[1-9]\d*", self.video_size):
            raise UsageError(f"the size must look like 1920x1080, not '{self.video_size}'")
        try:
            valid = self.framerate is None or Fraction(self.framerate) > 0
        except (ValueError, ZeroDivisionError):
            valid = False
        if not valid:
            raise UsageError(f"the rate must look like 25 or 30000/1001, not '{self.framerate}'")


@dataclass(frozen=True)
class Encoding:
    """How to write a video. With no encoder and no options, it is lossless."""

    encoder: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    pixel_format: str | None = None
    container: str | None = None

    def __post_init__(self) -> None:
        for key in _RESERVED_OPTIONS.keys() & self.options.keys():
            raise UsageError(f"'{key}' is not an encoder option; use {_RESERVED_OPTIONS[key]}")

    @property
    def lossless_by_default(self) -> bool:
        return self.encoder is None and not self.options

    @property
    def muxer(self) -> str | None:
        return _FORMAT_ALIASES.get(self.container or "", self.container)

    @classmethod
    def parse(cls, spec: str) -> "Encoding":
        """Read `ENCODER:KEY=VALUE:KEY=VALUE`, such as `libx264:crf=23`."""
        encoder, *options = spec.split(":")
        if not encoder or "=" in encoder:
            raise UsageError(f"a codec must look like libx264:crf=23, not '{spec}'")
        return cls(encoder, key_values(options, f"an option of {encoder}"))


def key_values(pairs: Iterable[str], what: str) -> dict[str, str]:
    """Read words of the form KEY=VALUE."""
    result = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not key or not value:
            raise UsageError(f"{what} must look like KEY=VALUE, not '{pair}'")
        result[key] = value
    return result
