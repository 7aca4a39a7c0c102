"""Noticing that bare HEVC stops inside a picture, which the decoder finishes from nothing."""

from contextlib import suppress

import av
import av.logging

from vqattack.video import pixels

_START, _PICTURE_PARAMETERS = b"\0\0\1", b"\0\0\1\x44\x01"
_FIRST_NON_SLICE = 32


class HevcEnding:
    """Keeps the last packet, and those without which it cannot be parsed."""

    def __init__(self) -> None:
        self._setup: list[bytes] = []
        self._last = b""

    def see(self, packet: av.Packet) -> None:
        if _PICTURE_PARAMETERS in self._last:
            self._setup.append(self._last)
        self._last = bytes(packet)
        if packet.is_keyframe and _PICTURE_PARAMETERS in self._last:
            self._setup.clear()
        del self._setup[1:-4]

    def is_cut(self) -> bool:
        """A whole slice decodes alike, whatever comes after it."""
        _, found, unit = self._last.rpartition(_START)
        if not (found and unit) or unit[0] >> 1 >= _FIRST_NON_SLICE:
            return False
        return self._decoded(b"\x55") != self._decoded(b"\xc3")

    def _decoded(self, filler: bytes) -> list[bytes]:
        decoder = av.CodecContext.create("hevc", "r")
        # The pictures that the last one refers to are missing, which does not affect parsing.
        decoder.options = {"flags": "output_corrupt", "flags2": "showall", "threads": "1"}
        frames = []
        for data in (*self._setup, self._last + 4096 * filler, None):
            with av.logging.Capture(), suppress(av.FFmpegError):
                frames += decoder.decode(av.Packet(data) if data else None)
        return [plane.tobytes() for frame in frames for plane in pixels.views(frame)]
