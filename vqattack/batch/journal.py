"""A JSON Lines file that many processes append to, and that a kill cannot spoil."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from vqattack.errors import InputError
from vqattack.system.files import write_whole, writing
from vqattack.system.serial import to_json

VERSION = 1

Entry = dict[str, Any]


class Journal:
    """Entries grouped by their `key`, oldest first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = FileLock(path.with_name(f".{path.name}.lock"))
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._position, self._last_line, self._lines = 0, b"", 0

    def read(self) -> dict[str, list[Entry]]:
        """Return every entry, reading only the lines that are new since the last call."""
        if not self.path.exists():
            return self._entries
        with writing(self.path), self.path.open("rb") as file:
            file.seek(self._position - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:  # Another run has tidied it.
                self._entries.clear()
                self._position = self._lines = file.seek(0)
            for line in file:
                if line.endswith(b"\n"):
                    self._position, self._last_line = self._position + len(line), line
                    self._lines += 1
                self._take(line)
        return self._entries

    def _take(self, line: bytes) -> None:
        try:
            entry = json.loads(line)
            version = entry["format"]
        except (ValueError, KeyError, TypeError):  # A line torn by a kill or a full disk.
            return
        if version != VERSION:
            raise InputError(f"{self.path} is in format {version}, which needs a newer vqattack")
        self._entries[entry["key"]].append(entry)

    def append(self, key: str, entry: Entry) -> None:
        line = to_json({"format": VERSION, "key": key, **entry}).encode() + b"\n"
        with writing(self.path), self.lock, self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            torn = file.read(1) not in b"\n"
            file.write(b"\n" * torn + line)
            file.flush()
            os.fsync(file.fileno())

    def tidy(self, choose: Callable[[list[Entry]], Entry]) -> None:
        """Leave one whole line for each key."""
        if not self.path.exists():
            return
        with writing(self.path), self.lock:
            entries = self.read()
            if self._lines != len(entries) or self._position != self.path.stat().st_size:
                lines = [to_json(choose(group)) + "\n" for group in entries.values()]
                write_whole(self.path, "".join(lines).encode())
