"""Noticing that a file ends early, which FFmpeg often takes for an ordinary end."""

import re
from collections.abc import Iterable

import av

from vqattack.errors import InputError
from vqattack.video.opening import Opened

ENDS_EARLY = "it ends early: the file is truncated"
INDEX_LAST = "this MP4's index comes last, so it cannot be piped; give its path instead"

_LOGGED_CUT = re.compile("ended prematurely|partial file")
_LOGGED_DAMAGE = re.compile("invalid as first byte|exceeds containing master|EBML number too large")
_TS_PACKET_SIZES = (188, 192, 204)


class Integrity:
    """Watches the packets of one input go by."""

    def __init__(self, opened: Opened) -> None:
        self._opened = opened
        self._last_start = self._last_end = 0

    def see(self, packet: av.Packet) -> None:
        if packet.pos is not None and packet.pos >= self._last_start:
            self._last_start, self._last_end = packet.pos, packet.pos + packet.size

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
        if self._is_short():
            raise InputError(ENDS_EARLY)

    def _is_short(self) -> bool:
        container, file = self._opened.container, self._opened.file
        if file is None:
            return False
        match container.format.name.partition(",")[0]:
            case "mov":
                entries = (entry for s in container.streams for entry in s.index_entries)
                return any(entry.pos + entry.size > file.size for entry in entries)
            case "yuv4mpegpipe":
                return self._last_end < file.size
            case "mpegts":
                return all((file.size - self._last_start) % size for size in _TS_PACKET_SIZES)
            case "avi":  # One that was written to a pipe has a placeholder for its length.
                return file.size < int.from_bytes(file.head[4:8], "little") + 8 < 2**32
            case "gif" if file.seekable():
                file.seek(-1, 2)
                return file.read(1) not in b";\0"
        return False
