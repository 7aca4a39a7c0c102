"""A video and its reference, as pictures in one form that show the same moments."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from vqattack.errors import InputError, UsageError
from vqattack.planes import Picture
from vqattack.system.files import PIPE
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Reading
from vqattack.video.read.borrowing import same_shape, with_borrowed_tags
from vqattack.video.read.forms import Matcher, in_one_form
from vqattack.video.read.pacing import in_step
from vqattack.video.read.source import Source
from vqattack.video.traits import Traits


class Pair:
    """Two open videos. `format` describes the pictures of both; `scale` allows resizing."""

    def __init__(
        self, video: Path, reference: Path, reading: Reading, *, scale: bool = False
    ) -> None:
        if video == reference == PIPE:
            raise UsageError("only one of the two videos can come from standard input")
        with ExitStack() as stack:
            self.video = stack.enter_context(Source(video, reading))
            self.reference = stack.enter_context(Source(reference, reading))
            mine = with_borrowed_tags(self.video, self.reference)
            theirs = with_borrowed_tags(self.reference, self.video)
            self._check_sizes(mine, theirs, scale)
            alike = in_one_form(self.video.traits, self.reference.traits)
            self._matcher = None if alike else Matcher(mine, theirs)
            traits = self._matcher.form if self._matcher else theirs
            self.format = ClipFormat(traits, self.reference.rate)
            self._sources = stack.pop_all()

    def _check_sizes(self, mine: Traits, theirs: Traits, scale: bool) -> None:
        if mine.layout.shown_size == theirs.layout.shown_size:
            return
        sizes = "{} is {}x{}, but {} is {}x{}".format(
            self.video.name, *mine.layout.shown_size, self.reference.name, *theirs.layout.shown_size
        )
        if not scale:
            remedy = "give --scale to resize it to the reference's"
            raise InputError(f"the videos differ in size: {sizes}; {remedy}")
        if not same_shape(mine, theirs):
            remedy = "crop or pad one to the other's shape"
            raise InputError(f"the videos differ in display aspect: {sizes}; {remedy}")

    def pictures(self) -> Iterator[tuple[Picture, Picture]]:
        """Yield the video's picture and the reference's, for each moment. Call this once."""
        matcher = self._matcher
        for one, other in in_step(self.video, self.reference, lazy=matcher is not None):
            if matcher:
                yield matcher.pictures(one.decoded, other.decoded)
            else:
                yield one.picture, other.picture

    def close(self) -> None:
        self._sources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
