"""An audit's results as rows: one for each cell and metric."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields

from vqattack.audit.tasks import AuditJob, Clip


@dataclass(frozen=True)
class Row:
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
    clean_bytes: int
    attacked_bytes: int
    frames: int
    width: int
    height: int
    seconds: float


def collect_rows(job: AuditJob, clips: Sequence[Clip]) -> Iterator[Row]:
    entries, cells = job.journal().read(), job.grid.cells()
    for clip in clips:
        for index, cell in enumerate(cells):
            for codec in job.grid.codecs:
                for entry in entries.get(job.key(clip, codec, index), [])[-1:]:
                    facts = {
                        k: entry[k] for k in ("queries", "frames", "width", "height", "seconds")
                    }
                    for iters in cell.iters:
                        for gain in entry["gains"]:
                            values = gain | entry["price"] | facts
                            # JSON stores an infinite value, as from identical frames, as null.
                            values |= {
                                k: math.inf
                                for k in ("psnr", "clean", "attacked")
                                if values[k] is None
                            }
                            values["gain"] = math.nan if values["gain"] is None else values["gain"]
                            yield Row(
                                clip.video.name,
                                cell.preset.name,
                                cell.preset.eps,
                                iters,
                                codec,
                                **values,
                            )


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
