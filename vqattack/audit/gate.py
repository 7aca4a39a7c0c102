"""Passing or failing an audit, for continuous integration."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vqattack.audit.verdict import Best, Verdict, open_to
from vqattack.config.threat import UNDECLARED, WEAKEST_FIRST
from vqattack.errors import UsageError, unknown


@dataclass(frozen=True)
class Gate:
    """The most that any feared attacker may gain on any metric, as a mean over the clips."""

    limit: float
    is_share: bool
    fear: tuple[str, ...]
    """The attackers that were named. With none named, all are feared."""

    @classmethod
    def parse(cls, limit: str | float | None, fear: Sequence[str]) -> "Gate | None":
        if limit is None:
            if fear:
                raise UsageError("--fear limits the gate, so it needs --max-gain")
            return None
        text = str(limit).strip()
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise UsageError(f"--max-gain must look like 0.05 or 10%, not '{text}'")
        named = tuple(name.replace("-", " ") for name in fear)
        for name in set(named) - {*WEAKEST_FIRST, UNDECLARED}:
            raise unknown("attacker", name, [each.replace(" ", "-") for each in WEAKEST_FIRST])
        return cls(value / 100 if text.endswith("%") else value, text.endswith("%"), named)

    def __str__(self) -> str:
        return f"{100 * self.limit:g}% of the working range" if self.is_share else f"{self.limit:g}"

    def fears(self, attacker: str) -> bool:
        return not self.fear or any(attacker in open_to(name) for name in self.fear)

    def _allowed(self, verdict: Verdict) -> float:
        return self.limit * verdict.width if self.is_share else self.limit

    def exceeded_by(self, verdict: Verdict) -> Best | None:
        feared = (best for best in verdict.attackers if self.fears(best.attacker))
        return next((best for best in feared if best.gain > self._allowed(verdict)), None)

    def objections(self, verdict: Verdict) -> Iterator[str]:
        """Say why a verdict does not pass."""
        if best := self.exceeded_by(verdict):
            yield f"{verdict.label}: {best.attacker} gains {best.gain:.4g}, and {self} is allowed."
            return
        for best in verdict.attackers:
            if best.untested and best.attacker in self.fear:
                yield f"{verdict.label}: {best.attacker} is feared, but was not tested."
            elif self.fears(best.attacker) and best.gain + 2 * best.scatter > self._allowed(
                verdict
            ):
                yield f"{verdict.label}: it is too random to show that {best.attacker} gains less."
        for check in verdict.checks:
            if check.attacker and self.fears(check.attacker):
                yield f"{verdict.label} is in doubt. {check.text}"
