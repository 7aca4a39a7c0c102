"""Two metrics, or a metric with and without a defence, side by side on the same clips."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from vqattack.audit.grid import Target
from vqattack.audit.rows import CleanScores
from vqattack.audit.statistics import correlations, interval
from vqattack.audit.verdict import Verdict


@dataclass(frozen=True)
class Difference:
    """How much more of its working range the second target loses to an attacker than the first."""

    first: str
    second: str
    codec: str
    attacker: str
    shares: tuple[float, float]
    interval: tuple[float, float] | None
    """Student's 95% interval for the mean difference, clip by clip."""


@dataclass(frozen=True)
class DefenceCost:
    """What a defence does to the scores of clean clips."""

    metric: str
    defence: str
    shift: float
    """The mean change of the score."""
    share: float | None
    """The mean size of that change, as a share of the bare metric's working range."""
    range_kept: float | None
    """The defended metric's working range against the bare one's."""
    srcc: float | None
    """How well the clips keep their order."""


def differences(verdicts: Sequence[Verdict]) -> Iterator[Difference]:
    for first, second in combinations(verdicts, 2):
        related = first.metric == second.metric or first.defence == second.defence
        one, other = first.width, second.width
        if first.codec != second.codec or not related or not one or not other:
            continue
        for a in first.attackers:
            if (b := second.of(a.attacker)) is None or a.untested or b.untested:
                continue
            pairs = [
                (gain / one, b.clips[clip] / other)
                for clip, gain in a.clips.items()
                if clip in b.clips
            ]
            shares = fmean(x for x, _ in pairs), fmean(y for _, y in pairs)
            labels = first.target.label, second.target.label
            yield Difference(
                *labels, first.codec, a.attacker, shares, interval([y - x for x, y in pairs])
            )


def defence_costs(
    verdicts: Sequence[Verdict], clean: Mapping[Target, Mapping[str, CleanScores]]
) -> Iterator[DefenceCost]:
    widths = {verdict.target: verdict.width for verdict in verdicts}
    for target, width in widths.items():
        if target.defence is None or (bare := Target(target.metric)) not in widths:
            continue
        clips = [clip for clip in clean[target] if clip in clean[bare]]
        before, after = ([clean[each][clip].pristine for clip in clips] for each in (bare, target))
        shifts = [0.0 if x == y else y - x for x, y in zip(before, after, strict=True)]
        full, order = widths[bare], correlations(before, after)
        yield DefenceCost(
            target.metric,
            target.defence,
            fmean(shifts),
            fmean(map(abs, shifts)) / full if full else None,
            width / full if full else None,
            order[1] if order else None,
        )
