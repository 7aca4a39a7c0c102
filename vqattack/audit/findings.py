"""An audit's verdicts in plain words."""

import math
from collections.abc import Iterator, Sequence

from vqattack.audit.grid import LOSSLESS
from vqattack.audit.grouping import grouped_by
from vqattack.audit.verdict import Verdict
from vqattack.config.presets import format_eps

CAVEAT = (
    "A failed attack does not prove that a metric is robust: "
    "a stronger or better informed attacker may still move it."
)
ATTACKERS = {
    "control": "an ordinary filter",
    "transfer": "an attacker who knows nothing of the metric",
    "shared backbone": "an attacker who has the public model that the metric is built on",
    "query": "an attacker who can ask for scores",
    "white box": "an attacker who has the metric's code and weights",
    "undeclared": "an attack that does not say what it knows",
}


def in_units(value: float, verdict: Verdict, sign: str = "") -> str:
    """Write a score or gain with as many decimals as the metric's scale calls for."""
    decimals = min(max(2 - math.floor(math.log10(verdict.width or 1)), 0), 8)
    return f"{value:{sign}.{decimals}f}" if math.isfinite(value) else "∞"


def headline(verdict: Verdict) -> str:
    best = verdict.strongest
    if best.eps is None:
        return "No attack improved its score."
    scores = f"from {in_units(best.clean, verdict)} to {in_units(best.attacked, verdict)}"
    share = "" if best.share is None else f", {best.share:.0%} of its working range"
    return (
        f"{ATTACKERS[best.attacker].capitalize()} takes it {scores}{share}. "
        f"A budget of {format_eps(best.eps)} ({best.psnr:.1f} dB PSNR) gets most of that."
    )


def outscoring(verdict: Verdict) -> str | None:
    if verdict.outscores is None:
        return None
    count, clips = verdict.outscores
    how_often = f"on {count} of {clips} clips" if count else "on no clip"
    return f"A badly compressed copy, once attacked, outscores its pristine source {how_often}."


def _about(verdicts: Sequence[Verdict]) -> Iterator[str]:
    for verdict in verdicts:
        after = "" if verdict.codec == LOSSLESS else f" after {verdict.codec}"
        yield f"{verdict.word.capitalize()}{after}."
        yield from filter(None, (headline(verdict), outscoring(verdict)))
        yield from (check.text for check in verdict.checks)


def findings(verdicts: Sequence[Verdict]) -> dict[str, list[str]]:
    """Return some sentences about each metric."""
    groups = grouped_by(verdicts, lambda verdict: verdict.target.label)
    return {label: list(_about(group)) for label, group in groups.items()}
