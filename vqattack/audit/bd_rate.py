"""Bjøntegaard's delta rate: the bitrate that a pre-filter seems to save at an equal score."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.interpolate import PchipInterpolator

from vqattack.audit.grid import LOSSLESS, RATE_OPTIONS
from vqattack.audit.grouping import grouped, grouped_by
from vqattack.audit.rows import Row
from vqattack.video.options import Encoding

FEWEST_POINTS = 4
_LEAST_RISE, _LEAST_OVERLAP = 0.002, 0.1
"""As shares of a curve's span."""

Curve = Sequence[tuple[float, float]]
"""Points of a bitrate and a quality, of which more is better."""


class NoNumberError(ValueError):
    """Two curves do not give a rate that means anything."""


def bd_rate(anchor: Curve, test: Curve) -> float:
    """Return the mean change of bitrate at equal quality, as a share. Negative is a saving."""
    first, second = _log_rate(anchor), _log_rate(test)
    low, high = max(first.x[0], second.x[0]), min(first.x[-1], second.x[-1])
    if high - low < _LEAST_OVERLAP * np.ptp(first.x):
        raise NoNumberError("the curves do not overlap")
    return float(
        np.expm1((second.integrate(low, high) - first.integrate(low, high)) / (high - low))
    )


def _log_rate(curve: Curve) -> PchipInterpolator:
    rates, quality = np.array(sorted(curve)).T
    if (
        not np.isfinite(quality).all()
        or (abs(np.diff(quality)) <= _LEAST_RISE * np.ptp(quality)).any()
    ):
        raise NoNumberError("a curve saturates")
    if (np.diff(quality) < 0).any():
        raise NoNumberError("a curve is not monotonic")
    return PchipInterpolator(quality, np.log(rates))


@dataclass(frozen=True)
class BdRate:
    """One pre-filter before one encoder, as one metric sees it."""

    attack: str
    eps: float
    iters: int
    encoder: str
    metric: str
    defence: str | None
    threat_model: str
    rate: float | None
    """The mean over the clips that give a number, as a share. Negative is a saving."""
    clips: dict[str, float | str]
    """Each clip's number, or why it has none."""

    @property
    def refusals(self) -> str:
        causes = Counter(value for value in self.clips.values() if isinstance(value, str))
        return "; ".join(
            f"{cause} on {n} of {len(self.clips)} clips" for cause, n in causes.items()
        )


def encoder_of(codec: str) -> str:
    """Return a codec without its rate."""
    encoding = Encoding.parse(codec)
    options = [
        f"{key}={value}" for key, value in encoding.options.items() if key not in RATE_OPTIONS
    ]
    return ":".join([str(encoding.encoder), *options])


def ladders(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Return the rows of each encoder that was run at enough rates."""
    coded = [row for row in rows if row.codec != LOSSLESS and row.clean_kbps]
    names = {codec: encoder_of(codec) for codec in {row.codec for row in coded}}
    # Settings that differ in an option of another name still make a ladder, if nothing else does.
    counts = Counter(names.values())
    names = {c: e if counts[e] >= FEWEST_POINTS else e.partition(":")[0] for c, e in names.items()}
    groups = grouped_by(coded, lambda row: names[row.codec])
    return {
        name: own for name, own in groups.items() if len({r.codec for r in own}) >= FEWEST_POINTS
    }


def curves(rows: Sequence[Row]) -> tuple[Curve, Curve]:
    """Return the clean and the attacked curve of one clip."""
    sign = -1 if rows[0].lower_is_better else 1
    return (
        [(row.clean_kbps or 0, sign * row.clean) for row in rows],
        [(row.attacked_kbps or 0, sign * row.attacked) for row in rows],
    )


def bd_rates(rows: Sequence[Row]) -> Iterator[BdRate]:
    for encoder, own in ladders(rows).items():
        for (attack, eps, iters, target), group in grouped(
            own, "attack", "eps", "iters", "target"
        ).items():
            clips = {clip: _number(points) for (clip,), points in grouped(group, "clip").items()}
            numbers = [value for value in clips.values() if not isinstance(value, str)]
            rate = fmean(numbers) if numbers else None
            yield BdRate(
                attack,
                eps,
                iters,
                encoder,
                target.metric,
                target.defence,
                group[0].threat_model,
                rate,
                clips,
            )


def _number(rows: Sequence[Row]) -> float | str:
    try:
        return bd_rate(*curves(rows)) if len(rows) >= FEWEST_POINTS else "too few rates were run"
    except NoNumberError as error:
        return str(error)


def best_settings(rates: Sequence[BdRate], metric: str) -> list[list[BdRate]]:
    """Return, for each pre-filter at its best setting for a metric, what all metrics make of it."""
    settings = grouped(rates, "encoder", "attack", "eps", "iters")
    own = [each for each in rates if (each.metric, each.defence) == (metric, None)]
    families = grouped_by(own, lambda each: (each.encoder, each.attack.rstrip("0123456789.")))
    best = [min(group, key=_rank) for group in families.values()]
    best.sort(key=lambda each: (each.encoder, _rank(each)[1]))
    return [settings[each.encoder, each.attack, each.eps, each.iters] for each in best]


def _rank(each: BdRate) -> tuple[int, float]:
    """A mean over fewer clips is no match for one over all."""
    refused = sum(isinstance(value, str) for value in each.clips.values())
    return refused, np.inf if each.rate is None else each.rate
