"""Reading opinion scores from a CSV file, as spreadsheets and data sets save it."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from vqattack.errors import InputError, reason

FEWEST = 3
# In order of preference, and as `_heading` spells them.
_SCORE_HEADINGS = ("mos|mosfull", "dmos", "(mean)?opinion(score)?", "score")
_NAME_HEADING = re.compile(r".*name|.*path|.+id|file|video|vid|clip")


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").replace("\\", "/").casefold()


def _heading(cell: str) -> str:
    """Return a heading without its unit, spaces and punctuation."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", _clean(cell))


def _heads_names(cell: str) -> bool:
    return bool(_NAME_HEADING.fullmatch(_heading(cell)))


def _headed_as_scores(header: list[str]) -> list[int]:
    for pattern in _SCORE_HEADINGS:
        if found := [n for n, cell in enumerate(header) if re.fullmatch(pattern, _heading(cell))]:
            return found
    return []


def _number(cell: str) -> float | None:
    # No opinion scale reaches a thousand, so a comma can only be a decimal one.
    text = _clean(cell).replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text) and math.isfinite(float(text)):
        return float(text)
    return None


def _cell(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def _width(row: list[str]) -> int:
    return max((number for number, cell in enumerate(row, 1) if cell.strip()), default=0)


def _aliases(clips: Sequence[str]) -> dict[str, set[str]]:
    """Map each way of naming a clip (its path, name or stem) to the clips that it could mean."""
    aliases = defaultdict(set)
    for clip in clips:
        path = PurePosixPath(_clean(clip))
        for alias in (str(path), str(path.with_suffix("")), path.name, path.stem):
            aliases[alias].add(clip)
    return aliases


@dataclass
class _Table:
    """One way of reading a file: with this separator, and this column for the names."""

    rows: list[list[str]]
    separator: str
    names: int
    clips: dict[int, set[str]]
    """For each line that names a clip, those that it could mean."""

    @cached_property
    def header(self) -> list[str]:
        """The widest row above the scores that has a known heading, or else is all words."""
        above = [row for row in self.rows[: min(self.clips)] if _width(row) > 1]
        known = [row for row in above if _headed_as_scores(row)]
        words = [row for row in above if all(_number(cell) is None for cell in row)]
        return max(known or words, key=_width, default=[])

    def counts_rows(self, column: int) -> bool:
        """Tell whether a column only numbers the rows, as the first does that pandas writes."""
        heading = _heading(_cell(self.header, column))
        if self.header:
            return heading in ("", "index", "unnamed0", "no", "nr", "row")
        numbers = [_number(row[column]) for row in self.rows if _width(row) > max(column, 1)]
        return column == 0 and any(numbers == list(range(n, n + len(numbers))) for n in (0, 1))

    @property
    def worded(self) -> bool:
        """Whether the names are more than numbers, which may match a clip's stem by chance."""
        return any(_number(self.rows[line][self.names]) is None for line in self.clips)

    @property
    def headed(self) -> bool:
        return _heads_names(_cell(self.header, self.names))

    def is_chance(self) -> bool:
        """Tell whether scores or row numbers have matched the stems of numbered clips."""
        if self.worded or self.headed:
            return False
        row = self.rows[min(self.clips)]
        if self.counts_rows(self.names) and any(cell and _number(cell) is None for cell in row):
            return True
        if not self.header:
            return self.names == _width(row) - 1
        return self.names in _headed_as_scores(self.header) or any(map(_heads_names, self.header))

    def rank(self) -> tuple[int, ...]:
        """Say how surely this is the column of names."""
        enough, named = len(self.clips) >= FEWEST, len(set().union(*self.clips.values()))
        return self.worded, enough, self.headed, not self.counts_rows(self.names), named


def read_opinions(path: Path, clips: Sequence[str], column: str | None = None) -> dict[str, float]:
    """Return the opinion score of each of `clips` that the file has.

    `column` is the heading of the scores, or the number of their column, counted from 1.
    """
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        table = _find_names(_tables(text, _aliases(clips)))
        return _scores(table, _find_scores(table, column))
    except (OSError, csv.Error, InputError) as error:
        raise InputError(f"cannot read opinion scores from {path}: {reason(error)}") from error


def _tables(text: str, aliases: dict[str, set[str]]) -> list[_Table]:
    tables = []
    for separator in ";\t,":
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        columns: dict[int, dict[int, set[str]]] = defaultdict(dict)
        for line, row in enumerate(rows):
            for column, cell in enumerate(map(_clean, row if len(row) > 1 else ())):
                if meant := aliases.get(cell) or aliases.get(cell.rpartition("/")[2]):
                    columns[column][line] = meant
        tables += [_Table(rows, separator, *column) for column in sorted(columns.items())]
    return tables


def _find_names(tables: list[_Table]) -> _Table:
    tables = [table for table in tables if not table.is_chance()]
    best = max(tables, key=_Table.rank, default=None)
    if best is None or len(best.clips) < FEWEST:
        raise InputError(
            f"it names {len(best.clips) if best else 0} of the clips, and {FEWEST} are needed; it "
            "should be saved as CSV UTF-8, with a column of file names and one headed mos"
        )
    for other in tables:
        if other.rows is best.rows and other.rank() == best.rank() and other.clips != best.clips:
            raise InputError(
                f"columns {best.names + 1} and {other.names + 1} could both name the clips; "
                "head only the right one name"
            )
    names = (_cell(row, best.names) for row in best.rows[min(best.clips) :])
    if any("\N{REPLACEMENT CHARACTER}" in name for name in names):
        raise InputError("some of its names are not UTF-8; save it as CSV UTF-8")
    return best


def _find_scores(table: _Table, wanted: str | None) -> int:
    header, rows = table.header, {line: table.rows[line] for line in table.clips}
    widest = max(map(_width, rows.values()))
    if header and widest > _width(header):
        line = next(line for line, row in rows.items() if _width(row) > _width(header))
        raise InputError(f"row {line + 1} has more cells than the header; quote any decimal comma")
    others = [column for column in range(max(widest, _width(header))) if column != table.names]
    numeric = [
        n for n in others if any(_number(_cell(row, n)) is not None for row in rows.values())
    ]
    if wanted is not None:
        found = [n for n in others if _clean(_cell(header, n)) == _clean(wanted)]
        found = found or [n for n in others if str(n + 1) == wanted.strip()]
    elif header:
        found = _headed_as_scores(header)
        found = found or [column for column in numeric if not table.counts_rows(column)]
    elif table.separator == "," and _may_be_split(list(rows.values()), others):
        raise InputError(
            "it is not clear which column holds the scores, or whether they have decimal commas; "
            f"quote any decimal comma, or choose with --mos-column {widest}"
        )
    else:
        last = max(map(len, rows.values())) - 1
        found = [last] if last in numeric else numeric
    if len(found) == 1:
        return found[0]
    problem = "it is not clear which column holds the scores"
    if wanted is not None and not found:
        problem = f"it has no column '{wanted}'"
    if not numeric:
        raise InputError("it has no column of numbers beside the names")
    choices = ", ".join(_label(header, column) for column in found or numeric)
    raise InputError(f"{problem}; --mos-column NAME chooses one of {choices}")


def _label(header: list[str], column: int) -> str:
    """Return a column's heading, or its number if that does not tell it from the others."""
    heading = _cell(header, column)
    unique = [_clean(cell) for cell in header].count(_clean(heading)) == 1
    return " ".join(heading.split()) if heading and unique else str(column + 1)


def _may_be_split(rows: list[list[str]], columns: list[int]) -> bool:
    """Tell whether some row's last two cells could be the halves of a number like 3,25."""
    cells = [[_cell(row, n) for n in columns if _cell(row, n)] for row in rows]
    if any("." in cell and _number(cell) is not None for row in cells for cell in row):
        return False
    return any(re.fullmatch(r"[-+−]?\d+;\d+", ";".join(row[-2:])) for row in cells)


def _scores(table: _Table, column: int) -> dict[str, float]:
    opinions: dict[str, float] = {}
    for line, meant in table.clips.items():
        row, where = table.rows[line], f"row {line + 1}"
        clip, *others = sorted(meant)
        if others:
            raise InputError(f"{where}: '{row[table.names]}' could be {clip} or {others[0]}")
        if not (cell := _cell(row, column)):
            continue
        if (value := _number(cell)) is None:
            raise InputError(f"{where}: '{cell}' is not a number")
        if opinions.setdefault(clip, value) != value:
            raise InputError(f"{where}: {clip} already has another score")
    return opinions
