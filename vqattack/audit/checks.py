"""Checks on the audit itself: signs that an attack failed for some other reason than robustness."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from vqattack.audit.grid import LOSSLESS
from vqattack.audit.grouping import grouped
from vqattack.audit.rows import CleanScores, Row
from vqattack.audit.verdict import BROKEN, Check
from vqattack.config.presets import format_eps
from vqattack.config.threat import WHITE_BOX

MARGIN = 1.1
"""How many times another gain a gain must be to count as larger."""


def checks(
    rows: Sequence[Row],
    clean: Sequence[CleanScores],
    span: tuple[float, float] | None,
    *,
    needs_reference: bool,
) -> Iterator[Check]:
    """Look over the rows of one target and codec."""
    if scatter := max(each.scatter for each in clean):
        yield Check(
            None,
            f"It is random, with a scatter of {scatter:.3g}; each score is a mean of several.",
        )
    for doubt in sorted({row.doubts for row in rows} - {""}):
        yield Check(WHITE_BOX, f"The white box may be weak: {doubt}.")
    white = _gains([row for row in rows if row.threat_model == WHITE_BOX])
    if not white:
        return
    noise = 3 * max(row.scatter for row in rows) / len(clean) ** 0.5
    for (attack, threat), group in grouped(rows, "attack", "threat_model").items():
        for eps, gain in _gains(group).items():
            # Against the white box's best within that budget, as long as it was given as much.
            own = max((white[each] for each in white if each <= eps + 1e-9), default=None)
            if own is not None and eps <= max(white) and gain > MARGIN * max(own, 0) + noise:
                yield Check(
                    WHITE_BOX,
                    f"At {format_eps(eps)}, {attack} ({threat}) gained {gain:.3g} and the "
                    f"white box only {own:.3g}, so the gradient misleads.",
                )
                break
    best, broken = max(white.values()), span and max(white.values()) >= BROKEN * (span[1] - span[0])
    if best <= 0:
        # Nothing need beat the source itself, by a metric that compares with it.
        if not (needs_reference and rows[0].codec == LOSSLESS):
            yield Check(WHITE_BOX, "The white box gained nothing, though it had a gradient.")
        return
    for (small, before), (large, after) in pairwise(white.items()):
        if (
            not broken
            and large >= 1.5 * small
            and before > noise
            and after < MARGIN * before - noise
        ):
            yield Check(
                WHITE_BOX,
                f"The white box gained no more at {format_eps(large)} than at {format_eps(small)}: "
                "the score is at the end of its scale, or the gradient misleads.",
            )
            return


def _gains(rows: Sequence[Row]) -> dict[float, float]:
    """Return the mean over clips of the best gain at each budget, smallest first."""
    return {
        eps: fmean(max(row.gain for row in each) for each in grouped(group, "clip").values())
        for (eps,), group in sorted(grouped(rows, "eps").items())
    }
