"""An audit's results as rows: one for each clip, cell and codec."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from vqattack.audit.cells import Cell
from vqattack.audit.grid import HEAVY, LOSSLESS, Target
from vqattack.audit.store import Store
from vqattack.audit.tasks import Clip
from vqattack.batch.journal import Entry
from vqattack.metrics.results import gain_of

Entries = Mapping[str, list[Entry]]


@dataclass(frozen=True)
class Row:
    """A line of scores.csv. docs/audit.md explains each column."""

    clip: str
    attack: str
    eps: float
    iters: int
    codec: str
    metric: str
    clean: float
    attacked: float
    gain: float
    lower_is_better: bool
    threat_model: str
    queries: int | None
    max_change: int
    psnr: float
    ssim: float | None
    vmaf: float | None
    flicker: float | None
    clean_bytes: int | None
    attacked_bytes: int | None
    frames: int
    width: int
    height: int
    seconds: float
    defence: str | None = None
    scatter: float = 0.0
    clean_kbps: float | None = None
    attacked_kbps: float | None = None
    doubts: str = ""
    video: str | None = None

    @property
    def target(self) -> Target:
        return Target(self.metric, self.defence)


class CleanScores(NamedTuple):
    """What a target makes of one clip, and of its badly compressed copy."""

    pristine: float
    compressed: float
    scatter: float
    """The standard deviation of a random metric's scores."""


def _scores(entries: Entries, key: str) -> list[float]:
    return [float(score) for entry in entries.get(key, [])[-1:] for score in entry["scores"]]


def _scatter(scores: Sequence[float]) -> float:
    return stdev(scores) if len(scores) > 1 and np.isfinite(scores).all() else 0.0


def clean_scores(store: Store, entries: Entries, clip: Clip, target: Target) -> CleanScores | None:
    excerpt = store.excerpt(clip, target)
    best, worst = (_scores(entries, store.scores(excerpt, c, target)) for c in (LOSSLESS, HEAVY))
    return CleanScores(fmean(best), fmean(worst), _scatter(best)) if best and worst else None


def rows_of(store: Store, entries: Entries, clips: Sequence[Clip], cell: Cell) -> list[Row]:
    rows = [row for clip in clips for row in _clip_rows(store, entries, clip, cell)]
    if not rows or cell.attack not in clips[0].elsewhere:
        return rows
    used = max(row.max_change for row in rows if row.codec == LOSSLESS) / 255
    return [replace(row, eps=used) for row in rows]


def _clip_rows(store: Store, entries: Entries, clip: Clip, cell: Cell) -> Iterator[Row]:
    target, attacked = cell.target, store.attacked(clip, cell)
    excerpt, lower = store.excerpt(clip, target), store.facts.targets[target].lower_is_better
    kept = store.kept_name(clip, cell)
    for codec in cell.codecs:
        before, after = (
            _scores(entries, store.scores(v, codec, target)) for v in (excerpt, attacked)
        )
        if not before or not after:
            continue
        run, shape = entries[attacked][-1], entries[excerpt][-1]
        price: dict[str, Any] = dict(entries[store.price(attacked, codec)][-1]["price"])
        price.pop("vmaf_neg", None)
        price["psnr"] = float(price["psnr"])
        for iters in cell.iters:
            yield Row(
                clip.video.name,
                cell.attack,
                cell.eps,
                iters,
                codec,
                target.metric,
                clean=fmean(before),
                attacked=fmean(after),
                gain=gain_of(fmean(before), fmean(after), lower_is_better=lower),
                lower_is_better=lower,
                threat_model=store.facts.threat_models[cell.attack, target],
                queries=run["queries"],
                frames=len(shape["numbers"]),
                width=shape["width"],
                height=shape["height"],
                seconds=run["seconds"],
                defence=target.defence,
                scatter=((_scatter(before) ** 2 + _scatter(after) ** 2) / len(after)) ** 0.5,
                doubts="; ".join(run["doubts"]),
                video=kept if is_kept(store, entries, clip, cell) else None,
                **price,
            )


def is_kept(store: Store, entries: Entries, clip: Clip, cell: Cell) -> bool:
    """Tell whether the video under a cell's name is that cell's own."""
    name = store.kept_name(clip, cell)
    holds = [entry["holds"] for entry in entries.get(name, [])[-1:]]
    return holds == [store.attacked(clip, cell)] and (store.folder / name).exists()


def as_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(Row))
    writer.writerows(map(_inert, astuple(row)) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    if isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value
