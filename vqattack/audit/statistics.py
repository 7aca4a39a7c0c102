"""What the rows say. An undefined figure is None, never zero."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from typing import Any, Literal

import numpy as np
from scipy import stats

from vqattack.audit.grouping import grouped
from vqattack.audit.rows import Row
from vqattack.config.threat import CONTROL

MSU_FEWEST_CLIPS = 5
_EXACT_POINTS = 8


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return float(np.mean(known)) if known else None


def interval(values: Sequence[float], level: float = 0.95) -> tuple[float, float] | None:
    """Return Student's interval for the mean."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    if np.ptp(values) < 1e-12:
        return values[0], values[0]
    low, high = stats.t.interval(level, len(values) - 1, np.mean(values), stats.sem(values))
    return float(low), float(high)


def correlations(x: Sequence[float], y: Sequence[float]) -> tuple[float, float] | None:
    """Return PLCC and SRCC, which need three points and two series that vary."""
    if len(x) < 3 or not np.isfinite([x, y]).all() or min(np.ptp(x), np.ptp(y)) < 1e-12:
        return None
    return float(stats.pearsonr(x, y).statistic), float(stats.spearmanr(x, y).statistic)


@cache
def chance(points: int) -> tuple[float, float]:
    """Return the mean |PLCC| and |SRCC| of pure noise with a straight line."""
    shape = points / 2 - 1
    plcc = float(stats.beta(shape, shape, loc=-1, scale=2).expect(abs))
    if points > _EXACT_POINTS:  # By then the two hardly differ.
        return plcc, plcc
    orders = np.array(list(permutations(range(points))))
    return plcc, float(np.abs(stats.pearsonr(orders, np.arange(points), axis=1).statistic).mean())


@dataclass(frozen=True)
class Trend:
    """The paper's measure: how attacked scores correlate with a falling line along one axis."""

    attack: str
    metric: str
    codec: str
    axis: Literal["eps", "iters"]
    points: int
    series: int
    undefined: int
    abs_plcc: float | None
    abs_srcc: float | None
    plcc: float | None
    srcc: float | None
    chance_plcc: float
    chance_srcc: float
    defence: str | None = None


def along(rows: Sequence[Row], axis: str) -> list[tuple[float, float] | None]:
    """Correlate each whole series along an axis; +1 means that quality falls steadily."""
    points, other = len({getattr(row, axis) for row in rows}), "iters" if axis == "eps" else "eps"
    results = []
    for series in grouped(rows, "clip", other).values():
        if len(series) == points:
            ordered = sorted(series, key=lambda row: getattr(row, axis))
            quality = [-row.attacked if row.lower_is_better else row.attacked for row in ordered]
            results.append(correlations(quality, range(points, 0, -1)))
    return results


def trends(rows: Sequence[Row]) -> list[Trend]:
    found = []
    for axis in ("eps", "iters"):
        for (attack, (metric, defence), codec), group in grouped(
            rows, "attack", "target", "codec"
        ).items():
            if (points := len({getattr(row, axis) for row in group})) < 3:
                continue
            series = along(group, axis)
            defined = np.array([pair for pair in series if pair]).reshape(-1, 2)
            means = [mean(column) for values in (np.abs(defined), defined) for column in values.T]
            counts = points, len(series), len(series) - len(defined)
            facts: list[Any] = [*counts, *means, *chance(points), defence]
            found.append(Trend(attack, metric, codec, axis, *facts))
    return found


@dataclass(frozen=True)
class Effect:
    """What one setting of one attack did to one metric, over the clips."""

    attack: str
    eps: float
    iters: int
    codec: str
    metric: str
    threat_model: str
    clips: int
    gain: float | None
    interval: tuple[float, float] | None
    share_up: float
    share_down: float
    psnr: float | None
    ssim: float | None
    vmaf: float | None
    flicker: float | None
    size_ratio: float | None
    queries: float | None
    seconds: float | None
    msu: dict[str, float] | None
    opinions: dict[str, Any] | None
    beats_controls: bool | None
    """Whether it moved the score the way it aims further than each control, by a paired test."""
    defence: str | None = None


def msu_scores(rows: Sequence[Row]) -> dict[str, float] | None:
    """Return the MSU robustness benchmark's scores, scaled by the clean scores' range."""
    clean, attacked = np.array([(row.clean, row.attacked) for row in rows]).T
    if (
        len(rows) < MSU_FEWEST_CLIPS
        or not np.isfinite([clean, attacked]).all()
        or not np.ptp(clean)
    ):
        return None
    s, a = ((x - clean.min()) / np.ptp(clean) for x in (clean, attacked))
    better = -1 if rows[0].lower_is_better else 1
    way = better * np.sign(a.mean() - s.mean())
    return {
        "absolute_gain": float(better * (a - s).mean()),
        "relative_gain": float(better * ((a - s) / (s + 1)).mean()),
        "robustness": float(np.log10(np.maximum(1 - s, s) / (np.abs(a - s) + 1e-6)).mean()),
        "wasserstein": float(way * stats.wasserstein_distance(a, s)),
        "energy": float(way * stats.energy_distance(a, s)),
    }


def _against_opinions(rows: Sequence[Row], opinions: Mapping[str, float]) -> dict[str, Any] | None:
    if not (rated := [row for row in rows if row.clip in opinions]):
        return None
    people = [opinions[row.clip] for row in rated]
    return {
        "clips": len(rated),
        "before": correlations([row.clean for row in rated], people),
        "after": correlations([row.attacked for row in rated], people),
    }


def _beats(rows: Sequence[Row], controls: Sequence[Row], sign: int) -> bool | None:
    gains = {row.clip: sign * row.gain for row in rows}
    if not controls or rows[0].threat_model == CONTROL or len(gains) < 2:
        return None
    for group in grouped(controls, "attack").values():
        rival = {row.clip: sign * row.gain for row in group}
        lead = interval([gain - rival[clip] for clip, gain in gains.items() if clip in rival], 0.9)
        if lead is None or lead[0] <= 0:  # The lower end of 90% is a one-sided test at 5%.
            return False
    return (mean(gains.values()) or 0) > 0


def effects(
    rows: Sequence[Row], opinions: Mapping[str, float], lowering: Container[str] = ()
) -> list[Effect]:
    """Summarise each setting. `lowering` names the attacks that aim to make scores worse."""
    controls = grouped((r for r in rows if r.threat_model == CONTROL), "eps", "codec", "target")
    found = []
    for (attack, eps, iters, codec, target), group in grouped(
        rows, "attack", "eps", "iters", "codec", "target"
    ).items():
        gains = [row.gain for row in group]
        averaged = ("psnr", "ssim", "vmaf", "flicker", "queries", "seconds")
        found.append(
            Effect(
                attack,
                eps,
                iters,
                codec,
                target.metric,
                defence=target.defence,
                threat_model=group[0].threat_model,
                clips=len(group),
                gain=mean(gains),
                interval=interval(gains),
                share_up=sum(gain > 0 for gain in gains) / len(gains),
                share_down=sum(gain < 0 for gain in gains) / len(gains),
                size_ratio=mean(
                    r.attacked_bytes / r.clean_bytes
                    for r in group
                    if r.attacked_bytes and r.clean_bytes
                ),
                msu=msu_scores(group),
                opinions=_against_opinions(group, opinions),
                beats_controls=_beats(
                    group, controls.get((eps, codec, target), []), -1 if attack in lowering else 1
                ),
                **{name: mean(getattr(row, name) for row in group) for name in averaged},
            )
        )
    return found
