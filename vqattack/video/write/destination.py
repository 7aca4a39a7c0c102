"""Where an output's bytes go: a pipe, or a hidden file that takes its name once whole."""

import io
import select
import shutil
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

from vqattack.system import sequences
from vqattack.system.files import PIPE, commit, is_stream, partial_path
from vqattack.video.write.plan import with_aspect


class _File(io.FileIO):
    aspect = Fraction(1)

    def write(self, data: Any, /) -> int:
        if self.aspect == 1:
            return super().write(data)
        start, self.aspect = with_aspect(data, self.aspect), Fraction(1)
        while start:
            start = start[super().write(start) :]
        return len(data)


class Destination:
    """An output in the making. `stdout` is the descriptor that `-` stands for."""

    def __init__(self, target: Path, aspect: Fraction, stdout: int = 1) -> None:
        self.target = target
        self.partial: Path | None = None
        self._file: _File | None = None
        self.handle: IO[bytes] | str
        if sequences.is_sequence(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            self.partial = partial_path(target)
            self.partial.mkdir()
            self.handle = sequences.for_ffmpeg(self.partial / target.name)
            return
        if target == PIPE:
            self._file = _File(stdout, "w", closefd=False)
        elif is_stream(target):
            self._file = _File(target, "w")
        else:
            self.target = target.resolve()  # Write through a link, as other programs do.
            self.partial = partial_path(self.target)
            self._file = _File(self.partial, "x")
        self._file.aspect = aspect
        if is_stream(target):  # Even redirected to a file, since `>>` cannot seek.
            self._file.seekable = lambda: False  # type: ignore[method-assign]
        self.handle = self._file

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
            commit(self.partial, self.target)
        elif self.partial:
            earlier = set(sequences.files_of(self.target))
            written = {p.replace(self.target.with_name(p.name)) for p in self.partial.iterdir()}
            for stale in earlier - written:  # They would pass for the new sequence's end.
                stale.unlink()

    def discard(self) -> None:
        """Remove whatever was not published."""
        if self._file:
            self._file.close()
        if self.partial and self.partial.is_dir():
            shutil.rmtree(self.partial, ignore_errors=True)
        elif self.partial:
            with suppress(OSError):
                self.partial.unlink()
