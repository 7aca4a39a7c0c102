"""Opening an input so that it can reach nothing but itself."""

import os
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import av
import av.logging
from av.container import InputContainer
from av.video.format import names as format_names

from vqattack.errors import InputError, UsageError, reason, unknown
from vqattack.system import sequences
from vqattack.system.files import PIPE
from vqattack.video.options import MAX_PIXELS, MAX_SIDE, RAW_SUFFIXES, Reading
from vqattack.video.read.file import InputFile

_PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"<?xml", b"<MPD", b"v=0")
# FFmpeg will draw a text file as a video.
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")


@dataclass
class Opened:
    container: InputContainer
    file: InputFile | None
    messages: list[tuple[int, str, str]]
    """What FFmpeg logged while it looked at the start."""

    @property
    def demuxer(self) -> str:
        return self.container.format.name.partition(",")[0]

    @property
    def is_pipe(self) -> bool:
        return self.file is not None and not self.file.seekable()

    def close(self) -> None:
        self.container.close()
        if self.file:
            self.file.close()


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"its frames are {width}x{height}; the limit is {MAX_SIDE} on a side "
            "and 8192x8192 in area"
        )


def open_input(path: Path, reading: Reading, stop: Event) -> Opened:
    if sequences.is_sequence(path):
        return _open_sequence(path, reading)
    is_raw = path.suffix.lower() in RAW_SUFFIXES or (path == PIPE and bool(reading.video_size))
    options = _raw_options(reading) if is_raw else {}
    if path == PIPE and os.isatty(0):
        raise UsageError("the input is '-', but nothing is piped in")
    file = InputFile(path, stop)
    try:
        with av.logging.Capture() as messages:
            container = av.open(
                file,
                "r",
                format="rawvideo" if is_raw else None,
                container_options={"protocol_whitelist": "none", **options},
                metadata_errors="surrogateescape",
            )
    except (av.FFmpegError, OSError) as error:
        with file:
            raise InputError(_why_unreadable(file, error)) from error
    opened = Opened(container, file, messages)
    if opened.demuxer in _TEXT_FORMATS:
        opened.close()
        raise InputError("it is text, not a video")
    return opened


def _why_unreadable(file: InputFile, error: Exception) -> str:
    if not file.head:
        return "it is empty"
    if file.head.removeprefix(b"\xef\xbb\xbf").startswith(_PLAYLISTS):
        return "it is a playlist or script that names other files, which are never opened"
    if file.head[4:8] == b"ftyp":
        return "it is incomplete or damaged: its index is missing"
    return f"it is not a video, or is damaged ({reason(error)})"


def _raw_options(reading: Reading) -> dict[str, str]:
    if not reading.video_size or not reading.pixel_format:
        raise UsageError(
            "raw video needs its size, pixel format and rate, as in "
            "-video_size 1920x1080 -pixel_format yuv420p -framerate 25"
        )
    if reading.pixel_format not in format_names:
        raise unknown("pixel format", reading.pixel_format, format_names)
    check_size(*map(int, reading.video_size.split("x")))
    return {
        "video_size": reading.video_size,
        "pixel_format": reading.pixel_format,
        "framerate": reading.framerate or "25",
    }


def _open_sequence(pattern: Path, reading: Reading) -> Opened:
    numbers = list(sequences.members(pattern))
    if not numbers:
        raise InputError("no file matches this pattern")
    for expected, number in enumerate(numbers, numbers[0]):
        if number != expected:  # FFmpeg would take the gap for the end.
            raise InputError(f"{sequences.member(pattern, expected).name} is missing")
    options = {
        "protocol_whitelist": "file",
        "pattern_type": "sequence",
        "start_number": str(numbers[0]),
        "framerate": reading.framerate or "25",
    }
    container = av.open(sequences.for_ffmpeg(pattern), "r", "image2", container_options=options)
    return Opened(container, None, [])
