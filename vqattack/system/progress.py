"""Telling a caller how far the work has come."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    done: float
    """Frames, or for an audit its cells. A window under way counts in part."""
    total: int | None
    """An estimate; None where the input does not say."""


OnProgress = Callable[[Progress], None]


def ignore(_: object) -> None:
    """The callback of a caller who does not want to know."""
