"""An audit's results, for Python and as files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqattack.audit.findings import findings
from vqattack.audit.gate import Gate
from vqattack.audit.judging import Judge
from vqattack.audit.rows import Row, as_csv
from vqattack.audit.store import Store
from vqattack.audit.tasks import Clip, Pairing
from vqattack.audit.verdict import Verdict
from vqattack.system.files import write_whole
from vqattack.system.serial import to_json

if TYPE_CHECKING:
    from vqattack.audit.bd_rate import BdRate
    from vqattack.audit.comparisons import DefenceCost, Difference
    from vqattack.audit.statistics import Effect, Trend

FORMAT = 1
_PACKAGES = "vqattack torch torchvision timm open_clip_torch pyiqa av numpy scipy"


@dataclass(frozen=True)
class Audit:
    """An audit's results, which docs/audit.md explains. `folder` holds the same as files."""

    folder: Path
    findings: dict[str, list[str]]
    rows: list[Row]
    effects: "list[Effect]"
    trends: "list[Trend]"
    failures: dict[str, str]
    verdicts: list[Verdict]
    differences: "list[Difference]"
    defence_costs: "list[DefenceCost]"
    bd_rates: "list[BdRate]"
    objections: list[str] | None
    """Why the gate was not passed: empty if it was, and None if there was no gate."""

    @property
    def passed(self) -> bool | None:
        return None if self.objections is None else not self.objections


def write_results(
    store: Store,
    judge: Judge,
    clips: Sequence[Clip],
    gate: Gate | None,
    untried: Mapping[Pairing, str],
    **extras: Any,
) -> Audit:
    # SciPy and Matplotlib are slow to import.
    from vqattack.audit import bd_rate, comparisons, statistics
    from vqattack.audit.pictures import pictures
    from vqattack.audit.report import render_report

    folder, grid, rows, verdicts = store.folder, store.grid, judge.rows, judge.verdicts
    lowering = {
        n
        for n, each in grid.attacks.items()
        if getattr(getattr(each, "method", None), "goal", None) == "lower"
    }
    audit = Audit(
        folder,
        findings(verdicts),
        rows,
        statistics.effects(rows, extras["opinions"], lowering),
        statistics.trends(rows),
        extras["failures"],
        verdicts,
        list(comparisons.differences(verdicts)) if grid.protocol != "codec" else [],
        list(comparisons.defence_costs(verdicts, judge.clean)),
        list(bd_rate.bd_rates(rows)),
        list(judge.objections(gate, extras["failures"])) if gate else None,
    )
    skipped = [
        c
        for c, own in judge.rows_by_cell.items()
        if not own and (c.attack, c.target) not in untried
    ]
    record: dict[str, Any] = {
        "format": FORMAT,
        "settings": grid.describe(),
        "packages": _versions(),
        "checkpoints": store.facts.checkpoints,
        "clips": {clip.video.name: clip.sha256 for clip in clips},
        "gate": gate and {"max_gain": str(gate), "fear": gate.fear, "passed": audit.passed},
        "untried": [{"attack": a, **t._asdict(), "reason": why} for (a, t), why in untried.items()],
        "skipped": [{"attack": c.attack, "eps": c.eps, **c.target._asdict()} for c in skipped],
        **extras,
        **{key: value for key, value in vars(audit).items() if key not in ("folder", "rows")},
    }
    write_whole(folder / "scores.csv", as_csv(rows))
    write_whole(folder / "audit.json", to_json(record, indent=1).encode())
    write_whole(folder / "report.html", render_report(record, audit, pictures(store, judge, clips)))
    return audit


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(_PACKAGES.split())
    for name in versions:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
