"""Writing files so that a reader never finds half of one."""

import hashlib
import os
import re
import secrets
import select
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vqattack.errors import OutputError, reason
from vqattack.system import sequences

PIPE = Path("-")
PARTIAL = re.compile(r"\.vqattack-(?P<owner>[0-9a-f]{16})-[0-9a-f]{8}\.part")
_BINARY = getattr(os, "O_BINARY", 0)
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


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


def descriptor_of(target: Path, stdout: int = 1) -> int | None:
    """Return the open descriptor that a name such as `-` or /dev/fd/3 stands for."""
    name = os.path.normpath(target)
    number = int(match[1]) if (match := _DESCRIPTOR.fullmatch(name)) else None
    return stdout if target == PIPE or name == "/dev/stdout" or number == 1 else number


def _is_special(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


def real_path(target: Path) -> Path:
    """Return the file or pattern that is written for `target`: links are written through."""
    if sequences.is_sequence(target):
        return Path(os.path.realpath(target.parent), target.name)
    # A link to a pipe leads to no name that could be opened.
    return target if _is_special(target) else Path(os.path.realpath(target))


def is_stream(target: Path) -> bool:
    """Tell a pipe or device, such as /dev/null, which must be written and never replaced."""
    return descriptor_of(target) is not None or _is_special(real_path(target))


def open_stream(target: Path, stdout: int = 1) -> int:
    """Return a new descriptor that writes to a pipe or device."""
    descriptor = descriptor_of(target, stdout)
    if descriptor is None:
        return os.open(real_path(target), os.O_WRONLY | _BINARY)
    return os.dup(descriptor)


def create_partial(partial: Path, target: Path) -> int:
    """Return the descriptor of a new file, which is private if it is to replace another."""
    mode = 0o600 if target.exists() else 0o666
    return os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, mode)


def write_all(descriptor: int, data: bytes) -> None:
    """Write every byte, though the system takes only some, or a non-blocking pipe is full."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def replace_file(new: Path, target: Path) -> None:
    """Rename a file, giving it the permissions of the one that it replaces."""
    with suppress(OSError):  # There may be none, or the file system may have no permissions.
        old = target.stat()
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(new, -1, old.st_gid)
        new.chmod(old.st_mode & 0o777)
    new.replace(target)


def commit(partial: Path, target: Path) -> None:
    """Give a finished file its name, once it is safely on disk."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    replace_file(partial, target)


def write_whole(target: Path, data: bytes) -> None:
    """Write `data` to `target`, leaving any earlier file as it was on failure."""
    with writing(target):
        if is_stream(target):
            _write_and_close(open_stream(target), data)
            return
        real = real_path(target)
        partial = partial_path(real)
        try:
            _write_and_close(create_partial(partial, real), data)
            commit(partial, real)
        finally:
            with suppress(OSError):
                partial.unlink()


def _write_and_close(descriptor: int, data: bytes) -> None:
    try:
        write_all(descriptor, data)
    finally:
        os.close(descriptor)


def check_target(target: Path, reads: Iterable[Path], *, overwrite: bool, stdout: int = 1) -> None:
    """Refuse an output that would destroy one of `reads`, or any file without `overwrite`."""
    name = "standard output" if target == PIPE else target
    with writing(name):
        existing = [] if is_stream(target) else _replaced_by(target)
        descriptor = descriptor_of(target, stdout)
        written = _identities([*existing, real_path(target) if descriptor is None else descriptor])
        for path in reads if written else ():
            if written & _identities([0] if path == PIPE else sequences.files_of(path)):
                raise OutputError(f"{name} is the input, which is never replaced")
        if existing and not overwrite:
            shown = existing[0] if sequences.is_sequence(target) else target
            raise OutputError(f"{shown} exists; give -y to replace it")


def _replaced_by(target: Path) -> list[Path]:
    real = real_path(target)
    if sequences.is_sequence(target):
        return list(sequences.members(real).values())
    try:
        if stat.S_ISDIR(real.stat().st_mode):
            raise OutputError(f"cannot write {target}: it is a folder")
    except FileNotFoundError:
        return []
    return [real]


def _identities(files: Iterable[Path | int]) -> set[tuple[int, int]]:
    """Tell files apart by what they are, since one may have many names."""
    identities = set()
    for file in files:
        with suppress(OSError):
            status = os.fstat(file) if isinstance(file, int) else file.stat()
            # A terminal or socket can be read and written at once.
            if not stat.S_ISCHR(status.st_mode) and not stat.S_ISSOCK(status.st_mode):
                identities.add((status.st_dev, status.st_ino))
    return identities


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
