"""Listening to FFmpeg's log, the only place where it states some facts."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import av.logging

_LEVEL_LOCK = threading.Lock()

logging.getLogger("libav").addHandler(logging.NullHandler())
if av.logging.get_level() is None:
    av.logging.set_level(av.logging.ERROR)
# Otherwise the second of two files with the same fault would log nothing.
av.logging.set_skip_repeated(False)
os.environ.setdefault("SVT_LOG", "1")  # SVT-AV1 prints by itself, twenty lines for each file.


@contextmanager
def verbose_capture() -> Iterator[list[tuple[int, str, str]]]:
    """Collect this thread's messages, informative ones included."""
    with _LEVEL_LOCK, av.logging.Capture() as messages:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            yield messages
        finally:
            av.logging.set_level(level)
