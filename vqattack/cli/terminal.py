"""Results go to standard output, and everything else to standard error."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, Self, TextIO

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from vqattack.batch.work import Activity
from vqattack.system.progress import Progress
from vqattack.system.serial import plain, to_json

_LINE_SECONDS = 10
messages = Console(stderr=True, highlight=False, markup=False, emoji=False)


@cache
def results() -> TextIO:
    """Take standard output for ourselves, and send whatever a library prints to standard error."""
    sys.stdout.flush()
    ours = os.dup(1)
    os.dup2(2, 1)
    return os.fdopen(ours, "w", buffering=1, errors="backslashreplace")


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot break a line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str, *, always: bool = False) -> None:
    quiet, messages.quiet = messages.quiet, messages.quiet and not always
    messages.print(printable(text), soft_wrap=True)
    messages.quiet = quiet


def emit(kind: str, *parts: Any, file: TextIO | None = None) -> None:
    """Print one JSON line, made of the fields of all `parts`."""
    fields = {key: value for part in parts for key, value in plain(part).items()}
    print(to_json({"type": kind, **fields}), file=file or results(), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: int = 0) -> None:
    """Print a table whose last `numbers` columns are figures."""
    columns = [
        Column(name, justify="right", no_wrap=True)
        if n < numbers
        else Column(name, overflow="fold")
        for n, name in enumerate(reversed(headings))
    ]
    grid = Table(*reversed(columns), box=None, pad_edge=False, show_header=any(headings))
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    file = results()
    Console(file=file, width=None if file.isatty() else 4000).print(grid)


def figure(value: float | None, spec: str = ".4f") -> str:
    return "n/a" if value is None else format(value, spec)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Meter:
    """Progress: bars on a terminal, a plain line now and then elsewhere."""

    def __init__(self, unit: str) -> None:
        self._unit, self._round = unit, ""
        self._started: float | None = None
        self._said, self._base = time.monotonic(), 0.0
        self._rows: dict[str, bars.TaskID] = {}
        self._bars = bars.Progress(
            bars.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=30)
            ),
            bars.BarColumn(None),
            bars.TextColumn("{task.fields[facts]}", markup=False),
            console=messages,
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not messages.is_terminal or messages.quiet,
        )
        self._show("", "", Progress(0, None), "starting")

    def _show(self, key: str, label: str, progress: Progress, facts: str) -> None:
        if key not in self._rows:
            self._rows[key] = self._bars.add_task("", total=None, facts="")
        self._bars.update(
            self._rows[key],
            description=label,
            completed=progress.done,
            total=progress.total,
            facts=facts,
        )

    def restart(self, name: str) -> None:
        """Begin a round of work whose pace has nothing to do with the last one's."""
        self._round, self._started = f"{name}: ", None

    def __call__(self, progress: Progress) -> None:
        now, (done, total) = time.monotonic(), progress
        if self._started is None:  # Loading models is no part of the rate.
            self._started, self._base = now, done
        rate = (done - self._base) / max(now - self._started, 1e-3)
        facts = f"{self._round}{int(done)}{f'/{total}' if total else ''} {self._unit}"
        if rate:
            facts += f", {rate:.3g}/s" + (
                f", {duration(max(total - done, 0) / rate)} left{' of these' * bool(self._round)}"
                if total
                else ""
            )
        self._show("", "", progress, facts)
        if self._bars.disable and now - self._said > _LINE_SECONDS:
            self._said = now
            say(facts)

    def workers(self, finished: int, total: int, activities: list[Activity]) -> None:
        """Show the whole run, and under it what each worker is on."""
        shares = [
            min(each.progress.done / each.progress.total, 0.99)
            for each in activities
            if each.progress.total
        ]
        self(Progress(finished + sum(shares), total))
        for worker, task, progress in activities:
            label = printable(f"{worker}: {getattr(task, 'video', task).name}")
            self._show(
                worker, label, progress, f"{int(progress.done)}/{progress.total or '?'} frames"
            )
        for idle in self._rows.keys() - {"", *(each.worker for each in activities)}:
            self._bars.remove_task(self._rows.pop(idle))

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bars.disable:
            self._bars.stop()
