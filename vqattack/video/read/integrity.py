"""Noticing that a file ends early, which FFmpeg often takes for an ordinary end."""

import math
import re
from collections.abc import Iterable

import av
import av.logging

from vqattack.errors import InputError
from vqattack.video.read.endings import is_cut
from vqattack.video.read.hevc import HevcEnding
from vqattack.video.read.opening import Opened

ENDS_EARLY = "it ends early: the file is truncated"
INDEX_LAST = "this MP4's index comes last, so it cannot be piped; give its path instead"

_LOGGED_CUT = re.compile("ended prematurely|partial file")
_LOGGED_DAMAGE = re.compile("invalid as first byte|exceeds containing master|EBML number too large")


class Integrity:
    """Watches the packets of one input go by."""

    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self._last_packet = range(0)
        self._latest_pts = -math.inf
        self._hevc = HevcEnding()
        self._errors = av.logging.get_last_error()[0]

    def see(self, packet: av.Packet, *, video: bool) -> None:
        bare = self._opened.demuxer in ("hevc", "mpegts", "mpeg")
        if video and bare and packet.stream.codec_context.name == "hevc":
            self._hevc.see(packet)
        if video and packet.pts is not None and not packet.is_discard:
            self._latest_pts = max(self._latest_pts, packet.pts - (packet.duration or 0) / 2)
        if packet.pos is not None and packet.pos >= self._last_packet.start:
            self._last_packet = range(packet.pos, packet.pos + packet.size)

    def check_log(self, messages: Iterable[tuple[int, str, str]]) -> None:
        for *_, text in messages:
            if _LOGGED_CUT.search(text):
                raise InputError(self._cause())
            if _LOGGED_DAMAGE.search(text):
                raise InputError(f"it is damaged ({text.strip()})")

    def _cause(self) -> str:
        file = self._opened.file
        # On a pipe, the samples before a trailing index are gone by the time that it is read.
        piped_mp4 = file and not file.seekable() and file.head[4:8] == b"ftyp"
        return INDEX_LAST if piped_mp4 and not self._is_short() else ENDS_EARLY

    def check_end(self) -> None:
        if self._is_short() or self._hevc.is_cut():
            raise InputError(ENDS_EARLY)

    def check_drained(self, last_pts: int) -> None:
        """PyAV swallows an error among the frames that a decoder gives up at the end."""
        if last_pts < self._latest_pts and av.logging.get_last_error()[0] > self._errors:
            raise InputError("it is damaged or ends early: its last frame cannot be decoded")

    def _is_short(self) -> bool:
        container, file = self._opened.container, self._opened.file
        if file is None:
            return False
        if self._opened.demuxer == "mov":
            entries = (entry for stream in container.streams for entry in stream.index_entries)
            if any(entry.pos + entry.size > file.size for entry in entries):
                return True
        return is_cut(self._opened.demuxer, file, self._last_packet)
