"""Metrics that are other programs. They are run without a shell, and given paths."""

import math
import os
import shutil
import subprocess
import threading
import weakref
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from vqattack.errors import MetricError, UsageError, reason
from vqattack.metrics.base import Metric, Scoring, VideoInfo
from vqattack.models.identity import Identity
from vqattack.system.files import sha256
from vqattack.system.processes import kill_tree
from vqattack.video.clips import ClipWriter

_CHUNK, _MOST_OUTPUT = 1 << 16, 1 << 30
_EXIT_SECONDS = 1


class _Process:
    """A running program, of whose messages only the last are kept."""

    def __init__(self, name: str, words: list[str], stdin: int) -> None:
        self._name, self._messages = name, bytearray()
        try:
            self._process = process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},  # Or its answer might never be sent.
            )
        except OSError as error:
            raise MetricError(f"cannot run {words[0]}: {reason(error)}") from error
        assert process.stdout is not None
        self.input, self.output = process.stdin, process.stdout
        self._listener = threading.Thread(
            target=_keep_tail, args=(process.stderr, self._messages, math.inf), daemon=True
        )
        self._listener.start()
        self.close = weakref.finalize(self, _stop, process)

    def wait(self) -> int:
        return self._process.wait()

    def failure(self) -> MetricError:
        code = self.wait()
        self._listener.join(_EXIT_SECONDS)
        return MetricError(f"{self._name} exited with {code}: {_last_line(self._messages)}")

    def number(self, output: bytes | bytearray) -> float:
        line = _last_line(output)
        try:
            score = float(line)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise MetricError(f"the last line from {self._name} is not a number: '{line[:60]}'")
        return score


def _stop(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        kill_tree(process.pid)
        process.wait()


def _keep_tail(pipe: IO[bytes], tail: bytearray, most: float) -> bool:
    """Read a pipe to its end, and return whether that came within `most` bytes."""
    with pipe:
        while most > 0 and (data := os.read(pipe.fileno(), _CHUNK)):
            tail[:] = tail[-_CHUNK:] + data
            most -= len(data)
    return most > 0


def _last_line(output: bytes | bytearray) -> str:
    return "".join(output.decode(errors="replace").strip().splitlines()[-1:])[-300:]


class _Program(Metric):
    frames_together, _uses_reference = None, True

    def __init__(self, name: str, words: list[str]) -> None:
        if not words or shutil.which(words[0]) is None:
            raise UsageError(f"the program in '{name}' was not found, or is not executable")
        self.name, self._words = name, words
        real = [os.path.realpath(word) if os.path.isfile(word) else word for word in words]  # noqa: PTH113
        self.identity = Identity(frozenset([" ".join(word for word in real if word != "{}")]))

    def checksums(self) -> list[str]:
        named = [shutil.which(self._words[0]), *(word.split("=")[-1] for word in self._words[1:])]
        return [sha256(Path(word)) for word in named if word and os.path.isfile(word)]  # noqa: PTH113

    def score(self, paths: list[str]) -> float:
        raise NotImplementedError

    def watch(self, video: VideoInfo) -> Scoring:
        paths = list(video.paths[: 1 + (video.has_reference and self._uses_reference)])
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="vqattack-")))
            writers = {}
            for side, path in enumerate(paths):
                if path is None or not self._can_pass(path):
                    paths[side] = copy = folder / ("clip.mkv", "reference.mkv")[side]
                    writers[side] = ClipWriter(video.format, copy)
            while (view := (yield)) is not None:
                for side, writer in writers.items():
                    writer.add((view.original if side else view).picture.planes)
            for writer in writers.values():
                writer.close()
            # An absolute path cannot be taken for an option.
            return self.score([str(path.absolute()) for path in paths if path]), None

    def _can_pass(self, path: Path) -> bool:
        return True


class Command(_Program):
    """Runs once for each video, and prints the score last."""

    def __init__(self, name: str, words: list[str]) -> None:
        super().__init__(name, words if any("{}" in word for word in words) else [*words, "{}"])
        self.needs_reference = self._uses_reference = any("{ref}" in word for word in words)

    def score(self, paths: list[str]) -> float:
        words = [
            paths[-1].join(part.replace("{}", paths[0]) for part in word.split("{ref}"))
            for word in self._words
        ]
        with closing(_Process(self.name, words, subprocess.DEVNULL)) as process:
            if not _keep_tail(process.output, output := bytearray(), _MOST_OUTPUT):
                raise MetricError(f"{self.name} printed more than 1 GiB, and only a score is read")
            if process.wait():
                raise process.failure()
            return process.number(output)


class Server(_Program):
    """Starts once, then reads a path on each line and answers with a score on each line."""

    _process: _Process | None = None

    def _can_pass(self, path: Path) -> bool:
        return str(path.absolute()).isprintable()

    def score(self, paths: list[str]) -> float:
        # After any failure it may be out of step, so only a success keeps it.
        process = self._process or _Process(self.name, self._words, subprocess.PIPE)
        self._process = None
        assert process.input is not None
        with ExitStack() as stack:
            stack.callback(process.close)
            try:
                os.write(process.input.fileno(), os.fsencode("\t".join(paths)) + b"\n")
            except BrokenPipeError:
                raise process.failure() from None
            if not (answer := process.output.readline(_CHUNK)):
                raise process.failure()
            score = process.number(answer)
            stack.pop_all()
        self._process = process
        return score
