"""Writing files so that a reader never finds half of one."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vqattack.errors import OutputError, reason
from vqattack.system import sequences

PIPE = Path("-")
PARTIAL = re.compile(r"\.vqattack-(?P<owner>[0-9a-f]{16})-[0-9a-f]{8}\.part")


def owner_key(target: Path) -> str:
    """Return the part of a temporary name that says which file it will become."""
    return hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]


def partial_path(target: Path) -> Path:
    """Return a hidden sibling of `target`, unique to this attempt and short for any name."""
    return target.with_name(f".vqattack-{owner_key(target)}-{secrets.token_hex(4)}.part")


@contextmanager
def writing(target: Path | str) -> Iterator[None]:
    """Report the system's errors as a failure to write `target`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {target}: {reason(error)}") from error


def commit(partial: Path, target: Path) -> None:
    """Give a finished file its name, once it is safely on disk."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(target)


def write_whole(target: Path, data: bytes) -> None:
    """Write `data` to `target`, leaving any earlier file as it was on failure."""
    partial = partial_path(target)
    with writing(target):
        try:
            partial.write_bytes(data)
            commit(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()


def is_stream(target: Path) -> bool:
    """Tell a pipe or device, such as /dev/null, which must be written and never replaced."""
    return target == PIPE or (target.exists() and not target.is_file() and not target.is_dir())


def check_target(source: Path, target: Path, *, overwrite: bool) -> None:
    """Refuse an output that would destroy something."""
    with writing(target):
        if is_stream(target):
            return
        if target.is_dir():
            raise OutputError(f"cannot write {target}: it is a folder")
        existing = sequences.files_of(target)
        inputs = [os.fstat(0)] if source == PIPE else map(os.stat, sequences.files_of(source))
        identities = {(status.st_dev, status.st_ino) for status in inputs}
        if any((s.st_dev, s.st_ino) in identities for s in map(os.stat, existing)):
            raise OutputError(f"{target} is the input, which is never replaced")
        if existing and not overwrite:
            raise OutputError(f"{existing[0]} exists; give -y to replace it")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
