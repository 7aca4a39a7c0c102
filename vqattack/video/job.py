"""One video in and one out, opened and checked before any model is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vqattack.system.files import check_target
from vqattack.video.options import Encoding, Reading
from vqattack.video.read.source import Source
from vqattack.video.write.sink import Sink

_FRAMES_AHEAD, _PIXELS_AHEAD = 8, 8 * 1920 * 1080


@dataclass(frozen=True)
class Job:
    """`-` is standard input as the source, and the descriptor `stdout` as the target."""

    source: Path
    target: Path
    reading: Reading = field(default_factory=Reading)
    encoding: Encoding = field(default_factory=Encoding)
    overwrite: bool = False
    stdout: int = 1
    also_reads: Sequence[Path] = ()
    """Other files that the command reads, such as a preset, which the target may not replace."""
    self_contained: bool = False
    """Refuse a format without tags if its reader would need options for the budget to hold."""

    def check_target(self) -> None:
        reads = (self.source, *self.also_reads)
        check_target(self.target, reads, overwrite=self.overwrite, stdout=self.stdout)


class OpenJob:
    """A job that is already decoding. Its output is planned, but not yet begun."""

    def __init__(self, job: Job, comment: str | None) -> None:
        job.check_target()
        self.job, self.source = job, Source(job.source, job.reading)
        try:
            self.sink = Sink(
                self.source,
                job.target,
                job.encoding,
                comment,
                job.stdout,
                self_contained=job.self_contained,
            )
        except BaseException:
            self.source.close()
            raise
        layout = self.source.layout
        self.depth = max(min(_PIXELS_AHEAD // (layout.width * layout.height), _FRAMES_AHEAD), 1)
        """How many frames may wait to be attacked, and how many to be encoded."""
        self.frames = self.source.frames(self.depth, self.sink.check_reader)

    def close(self) -> None:
        self.source.close()
