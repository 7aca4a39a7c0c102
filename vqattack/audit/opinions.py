"""Reading opinion scores from a CSV file, as spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from vqattack.errors import InputError, reason

_SCORE_HEADERS = ("mos", "dmos", "opinion", "opinion score", "mean opinion score", "score")
FEWEST = 3


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").replace("\\", "/").casefold()


def _aliases(clips: Sequence[str]) -> dict[str, set[str]]:
    """Map each way of naming a clip (its path, name or stem) to the clips that it could mean."""
    aliases = defaultdict(set)
    for clip in clips:
        path = PurePosixPath(_clean(clip))
        for alias in (str(path), str(path.with_suffix("")), path.name, path.stem):
            aliases[alias].add(clip)
    return aliases


def _number(cell: str) -> float | None:
    # No opinion scale reaches a thousand, so a comma can only be a decimal one.
    text = _clean(cell).replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text) and math.isfinite(float(text)):
        return float(text)
    return None


def read_opinions(path: Path, clips: Sequence[str]) -> dict[str, float]:
    """Return the opinion score of each of `clips` that the file has."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        tables = [
            list(csv.reader(io.StringIO(text), delimiter=d, skipinitialspace=True)) for d in ";\t,"
        ]
        return _read(tables, _aliases(clips))
    except (OSError, csv.Error, InputError) as error:
        raise InputError(f"cannot read opinion scores from {path}: {reason(error)}") from error


def _read(tables: list[list[list[str]]], aliases: dict[str, set[str]]) -> dict[str, float]:
    def meant(cell: str) -> set[str]:
        return aliases.get(_clean(cell)) or aliases.get(_clean(cell).rpartition("/")[2], set())

    # The right separator and the column of names are those that name the most clips.
    choices = [(t, column) for t in tables for column in range(max(map(len, t), default=0))]
    hits = [
        [n for n, row in enumerate(t) if len(row) > max(c, 1) and meant(row[c])] for t, c in choices
    ]
    lines = max(hits, key=len, default=[])
    if len(lines) < FEWEST:
        raise InputError(
            f"it names {len(lines)} of the clips, and {FEWEST} are needed; it should be saved as "
            "CSV UTF-8, with a column of file names and one headed mos"
        )
    table, names = choices[hits.index(lines)]
    if any(
        "\N{REPLACEMENT CHARACTER}" in "".join(row[names : names + 1]) for row in table[lines[0] :]
    ):
        raise InputError("some of its names are not UTF-8; save it as CSV UTF-8")
    column = _score_column(table, lines, names)
    opinions: dict[str, float] = {}
    for line in lines:
        row, where = table[line], f"row {line + 1}"
        clip, *others = sorted(meant(row[names]))
        cell = row[column] if column < len(row) else ""
        if others:
            raise InputError(f"{where}: '{row[names]}' could be {clip} or {others[0]}")
        if not cell.strip():
            continue
        if (value := _number(cell)) is None:
            raise InputError(f"{where}: '{cell}' is not a number")
        if opinions.setdefault(clip, value) != value:
            raise InputError(f"{where}: {clip} already has another score")
    return opinions


def _score_column(table: list[list[str]], lines: list[int], names: int) -> int:
    def filled(row: list[str]) -> int:
        return max((n for n, cell in enumerate(row, 1) if cell.strip()), default=0)

    for header in _SCORE_HEADERS:
        for row in table[: lines[0]]:
            if header in (cells := [_clean(cell) for cell in row]) and cells.index(header) != names:
                if wide := [line for line in lines if filled(table[line]) > filled(row)]:
                    raise InputError(
                        f"row {wide[0] + 1} has more cells than the header; quote any decimal comma"
                    )
                return cells.index(header)
    numeric = {
        n for line in lines for n, cell in enumerate(table[line]) if _number(cell) is not None
    }
    if len(numeric - {names}) != 1:
        raise InputError("it is not clear which column holds the scores; head it mos")
    return (numeric - {names}).pop()
