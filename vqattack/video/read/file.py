"""The bytes of an input, as FFmpeg reads them."""

import io
import os
import select
from pathlib import Path
from threading import Event

from vqattack.system.files import PIPE

KEPT_BYTES = 1 << 23
"""How much of the end of a pipe is remembered."""
_HEAD_BYTES, _TAIL_BYTES = 1 << 16, 1 << 18
_WAIT_MILLISECONDS = 50


class InputFile(io.FileIO):
    """A file or pipe that remembers how it began and ended. Setting `stop` ends it at once."""

    def __init__(self, path: Path, stop: Event) -> None:
        super().__init__(0 if path == PIPE else path, closefd=path != PIPE)
        # The extension helps FFmpeg guess; the rest of a name could be taken for a pattern or URL.
        self.name = f"input{path.suffix}".replace("%", "")
        self.head = b""
        self._stop, self._count, self._tail = stop, 0, bytearray()

    def read(self, size: int | None = -1, /) -> bytes:
        data = self._wait_and_read(size)
        if self._count == len(self.head) < _HEAD_BYTES:
            self.head = (self.head + data)[:_HEAD_BYTES]
        self._count += len(data)
        if not self.seekable():
            self._tail += data
            del self._tail[:-KEPT_BYTES]
        return data

    def _wait_and_read(self, size: int | None) -> bytes:
        while not self._stop.is_set():
            # A non-blocking pipe gives None while it is empty.
            if self._is_ready() and (data := super().read(size)) is not None:
                return data
        return b""

    def _is_ready(self) -> bool:
        if self.seekable() or not hasattr(select, "poll"):  # Windows cannot poll a pipe.
            return True
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(_WAIT_MILLISECONDS))

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError:  # FFmpeg tries impossible places, and copes with being told so.
            return -1

    @property
    def size(self) -> int:
        """The length in bytes; a pipe's is known only once it has ended."""
        return os.fstat(self.fileno()).st_size if self.seekable() else self._count

    def part(self, start: int, length: int) -> bytes:
        """Return some bytes of a file that FFmpeg has finished. Of a pipe only the end is left."""
        if self.seekable():
            self.seek(start)
            return super().read(length)
        start -= self._count - len(self._tail)
        return bytes(self._tail[start : start + length]) if start >= 0 else b""

    def tail(self) -> bytes:
        return self.part(max(self.size - _TAIL_BYTES, 0), _TAIL_BYTES)
