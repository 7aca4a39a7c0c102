"""An output folder's memory: which outputs are ours, and what they were made from."""

import os
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from vqattack.batch.discovery import Video
from vqattack.batch.journal import Entry, Journal
from vqattack.config.identity import Behaviour
from vqattack.system.files import PARTIAL, owner_key, sha256
from vqattack.system.serial import digest

RECORD_NAME, CLAIMS_NAME = "vqattack.jsonl", ".vqattack-claims"

State = Literal["missing", "current", "outdated", "foreign"]


class Made(NamedTuple):
    """How outputs are made now, to judge earlier ones by."""

    fingerprints: tuple[str, ...]
    """The present one, then those of the same command in earlier releases."""
    behaviour: Behaviour | None = None
    """That of the user's own code, where there is any."""
    trusts_bare: bool = True
    """Whether entries stand that record no behaviour, as those of 0.1.0."""

    def is_how(self, entry: Entry) -> bool:
        if entry["fingerprint"] not in self.fingerprints:
            return False
        if entry["lossless"] and not entry["within_budget"]:  # 0.1.0 let these pass.
            return False
        if self.behaviour is None or "behaviour" not in entry:
            return self.trusts_bare
        return self.behaviour.matches(Behaviour(*entry["behaviour"]))


def stamp(path: Path) -> Entry:
    status = path.stat()
    return {"bytes": status.st_size, "modified_ns": status.st_mtime_ns, "sha256": sha256(path)}


def unchanged(path: str, stamped: Entry) -> bool:
    """Trust the size and time; where only the time differs, as after a copy, read the file."""
    try:
        status = os.stat(path)  # noqa: PTH116
        return status.st_size == stamped["bytes"] and (
            status.st_mtime_ns == stamped["modified_ns"] or sha256(Path(path)) == stamped["sha256"]
        )
    except OSError:
        return False


def output_names(video: Video, suffix: str | None) -> list[str]:
    """Return the names that a video's output may have, the preferred one first."""
    stem, own = posixpath.splitext(video.name)
    return [stem + suffix] if suffix else list(dict.fromkeys([stem + own, f"{stem}.mkv"]))


class Record:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = Journal(folder / RECORD_NAME)

    def is_intact(self, entry: Entry) -> bool:
        return "output_file" in entry and unchanged(
            f"{self.folder}/{entry['name']}", entry["output_file"]
        )

    def state(self, video: Video, name: str, made: Made, entries: list[Entry]) -> tuple[State, str]:
        """Judge a video's output, which would be `name` unless an earlier run chose otherwise."""
        for entry in reversed(entries):
            if self.is_intact(entry):
                same = made.is_how(entry) and unchanged(video.path, entry["input_file"])
                return "current" if same else "outdated", entry["name"]
        return "foreign" if os.path.lexists(f"{self.folder}/{name}") else "missing", name

    def claim(self, parent: str, owner: str) -> FileLock:
        """Return the lock held while an output is written. The system frees it at any death."""
        return FileLock(self.folder / CLAIMS_NAME / digest([parent, owner]))

    def claim_for(self, name: str) -> FileLock:
        return self.claim(posixpath.dirname(name), owner_key(Path(name)))

    def clear_leftovers(self, parents: set[str]) -> None:
        """Delete the half-written files in some subfolders that no living run has claimed."""
        for parent in parents:
            for path in (self.folder / parent).glob(".vqattack-*.part"):
                if (match := PARTIAL.fullmatch(path.name)) and match["owner"] != owner_key(
                    self.journal.path
                ):
                    with suppress(Timeout, OSError), self.claim(parent, match["owner"]).acquire(0):
                        path.unlink()
        for path in (self.folder / CLAIMS_NAME).glob("*"):
            with suppress(Timeout, OSError), FileLock(path).acquire(0):
                path.unlink()

    def tidy(self) -> None:
        def best(entries: list[Entry]) -> Entry:
            if len(entries) == 1:
                return entries[0]
            return next(filter(self.is_intact, reversed(entries)), entries[-1])

        self.journal.tidy(best)
