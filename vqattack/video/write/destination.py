"""Where an output's bytes go: a pipe, or a hidden file that takes its name once whole."""

import io
import select
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from vqattack.system import files, sequences
from vqattack.video.traits import Traits
from vqattack.video.write.aspect import HEADER_BYTES, with_aspect


class _File(io.FileIO):
    """Takes every byte that it is given, and knows its size even if it is a pipe."""

    def __init__(self, descriptor: int, partial: Path | None, traits: Traits) -> None:
        super().__init__(descriptor, "w")
        self.size = 0
        self._partial, self._traits = partial, traits
        self.name = str(partial or "pipe")  # FFmpeg reads an MP4 by name to move its index.

    def seekable(self) -> bool:
        return self._partial is not None  # Not a stream redirected to a file: `>>` cannot seek.

    def write(self, data: Any, /) -> int:
        start = self.tell() if self.seekable() else self.size
        whole = with_aspect(data, self._traits) if start < HEADER_BYTES else data
        files.write_all(self.fileno(), whole)
        self.size = max(self.size, start + len(whole))
        return len(data)


class Destination:
    """An output in the making. `stdout` is the descriptor that `-` stands for."""

    def __init__(self, target: Path, traits: Traits, stdout: int = 1) -> None:
        self.target = files.real_path(target)
        self.partial: Path | None = None
        self._file: _File | None = None
        self.handle: IO[bytes] | str
        if files.is_stream(target):
            self.handle = self._file = _File(files.open_stream(target, stdout), None, traits)
            return
        self.partial = files.partial_path(self.target)
        if sequences.is_sequence(target):
            self.target.parent.mkdir(parents=True, exist_ok=True)
            self.partial.mkdir(0o700)
            self.handle = sequences.for_ffmpeg(self.partial / target.name)
        else:
            descriptor = files.create_partial(self.partial, self.target)
            self.handle = self._file = _File(descriptor, self.partial, traits)

    @property
    def size(self) -> int:
        """The bytes of the output so far."""
        if self._file:
            return self._file.size
        assert self.partial
        pattern = self.partial / self.target.name if self.partial.exists() else self.target
        return sum(image.stat().st_size for image in sequences.members(pattern).values())

    def check_reader(self) -> None:
        """Raise at once if a pipe's reader has gone, rather than at the next write."""
        if self.partial is None and self._file and hasattr(select, "poll"):
            poll = select.poll()
            poll.register(self._file, select.POLLERR)
            if poll.poll(0):
                raise BrokenPipeError(32, "the reader closed the pipe")

    def publish(self) -> None:
        if self._file:
            self._file.close()
        if self.partial and self._file:
            files.commit(self.partial, self.target)
        elif self.partial:
            earlier = set(sequences.members(self.target).values())
            for image in list(self.partial.iterdir()):
                files.replace_file(image, self.target.with_name(image.name))
                earlier.discard(self.target.with_name(image.name))
            for stale in earlier:  # They would pass for the new sequence's end.
                stale.unlink()
            self.partial.rmdir()

    def discard(self) -> None:
        """Remove whatever was not published."""
        if self._file:
            self._file.close()
        if self.partial and self.partial.is_dir():
            shutil.rmtree(self.partial, ignore_errors=True)
        elif self.partial:
            with suppress(OSError):
                self.partial.unlink()
