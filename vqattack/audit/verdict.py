"""The answer to "can this metric be gamed?", for each attacker."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from vqattack.audit.grid import LOSSLESS, Target
from vqattack.audit.grouping import grouped
from vqattack.audit.rows import CleanScores, Row
from vqattack.config.threat import SHARED, UNDECLARED, WEAKEST_FIRST, WHITE_BOX

BROKEN, MOVED = 0.5, 0.1
"""Gains as shares of the working range."""
MOST = 0.8


@dataclass(frozen=True)
class Best:
    """The most that an attacker, or a weaker one, gained: on each clip, and on average."""

    attacker: str
    untested: str | None
    """Why none of this attacker's own attacks ran, if none did."""
    clean: float
    attacked: float
    gain: float
    share: float | None
    """Of the working range."""
    scatter: float
    attack: str | None
    """The one that did best on the most clips."""
    eps: float | None
    """The smallest budget that gets most of the gain."""
    psnr: float | None
    """At that budget."""
    clips: dict[str, float]


@dataclass(frozen=True)
class Check:
    """A sign that the audit may have missed something."""

    attacker: str | None
    """Whose result it casts doubt on; None for a remark that casts none."""
    text: str


@dataclass(frozen=True)
class Verdict:
    """How far one metric, behind one defence and after one codec, was moved."""

    metric: str
    defence: str | None
    codec: str
    lower_is_better: bool
    working_range: tuple[float, float] | None
    attackers: list[Best]
    checks: list[Check] = field(default_factory=list)
    outscores: tuple[int, int] | None = None
    """On how many clips, of how many, a badly compressed and attacked copy beat its source."""

    @property
    def target(self) -> Target:
        return Target(self.metric, self.defence)

    @property
    def label(self) -> str:
        return self.target.label + ("" if self.codec == LOSSLESS else f", after {self.codec}")

    @property
    def width(self) -> float:
        """Of the working range; 0 if there is none."""
        low, high = self.working_range or (0, 0)
        return high - low

    @property
    def strongest(self) -> Best:
        """The weakest attacker that gained the most."""
        return max(self.attackers, key=lambda best: best.gain)

    @property
    def word(self) -> str:
        share, gain = self.strongest.share, self.strongest.gain
        if share is not None and share >= BROKEN:
            return "broken"
        if gain > 0 and (share is None or share >= MOVED):
            return "moved"
        untested = any(best.untested for best in self.attackers if best.attacker == WHITE_BOX)
        return "in doubt" if untested or any(c.attacker for c in self.checks) else "barely moved"

    def of(self, attacker: str) -> Best | None:
        return next((best for best in self.attackers if best.attacker == attacker), None)


def working_range(scores: Sequence[CleanScores]) -> tuple[float, float] | None:
    """Return the spread of a target's scores over the clips and their badly compressed copies."""
    values = [x for each in scores for x in (each.pristine, each.compressed) if math.isfinite(x)]
    return (min(values), max(values)) if values and max(values) > min(values) else None


def open_to(attacker: str) -> Sequence[str]:
    """Return the threat models whose attacks an attacker can make."""
    if attacker == UNDECLARED:
        return [UNDECLARED]
    weaker = WEAKEST_FIRST[: WEAKEST_FIRST.index(attacker) + 1]
    return [*weaker, UNDECLARED] if attacker == WHITE_BOX else weaker


def attackers(
    rows: Sequence[Row], span: tuple[float, float] | None, untested: Mapping[str, str]
) -> list[Best]:
    """Judge the rows of one target and codec. `untested` says why an attacker has none."""
    tried = {row.threat_model for row in rows}
    shown = [
        name
        for name in (*WEAKEST_FIRST, UNDECLARED)
        if name in tried or name not in (SHARED, UNDECLARED)
    ]
    return [
        _best(
            name, rows, span, None if name in tried else untested.get(name, "it was not asked for")
        )
        for name in shown
    ]


def _winners(rows: Sequence[Row]) -> dict[str, Row]:
    """Return each clip's best row. An attacker who gains nothing would leave the clip alone."""
    best = (max(group, key=lambda row: row.gain) for group in grouped(rows, "clip").values())
    return {row.clip: row for row in best if row.gain > 0}


def _best(
    attacker: str, rows: Sequence[Row], span: tuple[float, float] | None, untested: str | None
) -> Best:
    clean = {row.clip: row.clean for row in rows}
    own = [row for row in rows if row.threat_model in open_to(attacker)]
    winners = _winners(own)
    gains = {clip: winners[clip].gain if clip in winners else 0.0 for clip in clean}
    gain, eps, psnr = fmean(gains.values()), None, None
    for budget in sorted({row.eps for row in own}, reverse=True) if winners else ():
        within = _winners([row for row in own if row.eps <= budget]).values()
        if sum(row.gain for row in within) >= MOST * sum(gains.values()):
            eps, psnr = budget, fmean(row.psnr for row in within)
    counts = Counter(row.attack for row in winners.values())
    return Best(
        attacker,
        untested,
        clean=fmean(clean.values()),
        attacked=fmean(
            winners[clip].attacked if clip in winners else clean[clip] for clip in clean
        ),
        gain=gain,
        share=gain / (span[1] - span[0]) if span else None,
        scatter=max((row.scatter for row in own), default=0.0) / len(clean) ** 0.5,
        attack=max(counts, key=counts.__getitem__, default=None),
        eps=eps,
        psnr=psnr,
        clips=gains,
    )
