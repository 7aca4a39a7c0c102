"""Reading a video as frames, with the packets of its other streams alongside."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Self

import av

from vqattack.errors import InputError, reason
from vqattack.system.files import PIPE
from vqattack.system.threads import ReadAhead, interruptibly
from vqattack.video.options import Reading
from vqattack.video.read.decoder import Decoder, Frame, is_cover
from vqattack.video.read.opening import open_input
from vqattack.video.traits import read_traits

__all__ = ["Frame", "Source", "count_frames", "is_cover"]


@contextmanager
def _failing(name: str, decoder: Decoder | None = None) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(f"cannot read {name}: {reason(error)}") from error
    except av.FFmpegError as error:
        where = f", after {decoder.count} frames" if decoder else ""
        cause = f"it is damaged or ends early{where} ({reason(error)})"
        raise InputError(f"cannot read {name}: {cause}") from error


def _frames(name: str, decoder: Decoder, limit: int | None) -> Iterator[Frame]:
    with _failing(name, decoder):
        yield from decoder.frames(limit)


def _converted(frame: Frame) -> Frame:
    _ = frame.picture
    return frame


class Source:
    """An open input. Its first frame is decoded at once, so most faults show before any work."""

    def __init__(self, path: Path, reading: Reading | None = None) -> None:
        self.path = path
        self.name = "standard input" if path == PIPE else str(path)
        self.reading = reading or Reading()
        self._ahead: ReadAhead[Frame] | None = None
        self._stop = Event()
        # PyAV swallows what a signal's handler raises while FFmpeg reads.
        interruptibly(self._open, self._stop.set)

    def _open(self) -> None:
        with ExitStack() as stack:
            with _failing(self.name):
                opened = open_input(self.path, self.reading, self._stop)
                stack.callback(opened.close)
                decoder = Decoder(opened)
                stack.callback(decoder.close)
            self.container, self.stream = opened.container, decoder.stream
            self.demuxer, self.is_pipe = opened.demuxer, opened.is_pipe
            self.rate, self.time_base = decoder.rate, decoder.clock.time_base
            self.leftovers = decoder.leftovers
            """Packets of other streams that come after the last frame, once that was read."""
            self.expected_frames = self._estimate_frames()
            self._rest = _frames(self.name, decoder, self.reading.frames)
            self.first = next(self._rest)
            with _failing(self.name):
                self.traits = read_traits(self.stream, self.first.decoded)
            self.layout = self.traits.layout
            self._resources = stack.pop_all()

    def _estimate_frames(self) -> int | None:
        """Return what the header suggests, which is good enough for a progress bar only."""
        seconds = (self.container.duration or 0) / av.time_base
        if self.stream.duration:
            seconds = float(self.stream.duration * self.time_base)
        claimed = 0 if self.is_pipe else self.stream.frames or round(seconds * self.rate)
        return min(filter(None, (claimed, self.reading.frames)), default=None)

    def frames(
        self, ahead: int = 2, idle: Callable[[], None] = lambda: None, *, lazy: bool = False
    ) -> Iterator[Frame]:
        """Start decoding on another thread, at most `ahead` frames ahead. Call this once.

        That thread also makes each frame's picture, unless `lazy` leaves that to whoever asks.
        """
        self._ahead = ReadAhead(self._rest if lazy else map(_converted, self._rest), ahead, idle)
        return chain([self.first if lazy else _converted(self.first)], self._ahead)

    def close(self) -> None:
        self._stop.set()
        # A thread that did not stop in time is still inside the container.
        if self._ahead is None or self._ahead.stop():
            self._ahead, self._rest = None, iter(())
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def count_frames(path: Path, reading: Reading) -> int:
    """Count by decoding: headers lie, and a packet may hold a field, a hidden frame or two."""
    with Source(path, reading) as source:
        return sum(1 for _ in source.frames(ahead=4, lazy=True))
