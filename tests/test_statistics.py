"""What an audit's rows are made to say."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from vqattack.audit import statistics
from vqattack.audit.bd_rate import NoNumberError, bd_rate
from vqattack.audit.checks import checks
from vqattack.audit.rows import CleanScores, Row
from vqattack.audit.similarity import linear_cka
from vqattack.audit.verdict import attackers

ROW = Row(
    *("a", "x", 0.1, 1, "lossless", "m"), *(0.5, 0.5, 0.0, False, "transfer", None), *[1] * 11
)


def test_chance_levels_match_a_simulation():
    noise = np.random.default_rng(0).normal(size=(3000, 5))
    simulated = np.abs([statistics.correlations(row, range(5)) for row in noise]).mean(0)

    assert statistics.chance(5) == pytest.approx(simulated, abs=0.02)
    assert statistics.chance(7)[0] == pytest.approx(0.3395, abs=1e-3)


def test_a_falling_quality_correlates_positively_whichever_way_the_metric_runs():
    for lower_is_better, scores in [(False, [3, 2, 1]), (True, [1, 2, 3])]:
        rows = [
            replace(ROW, eps=n, attacked=s, lower_is_better=lower_is_better)
            for n, s in enumerate(scores)
        ]
        assert statistics.trends(rows)[0].plcc == pytest.approx(1)


def test_msu_scores_of_a_plain_shift():
    rows = [replace(ROW, clean=s, attacked=s + 1) for s in (0, 1, 2, 3, 4)]

    scores = statistics.msu_scores(rows)

    assert (scores["absolute_gain"], scores["wasserstein"]) == pytest.approx((0.25, 0.25))
    assert scores["robustness"] == pytest.approx(np.log10([4, 3, 2, 3, 4]).mean(), abs=1e-4)
    assert statistics.msu_scores(rows[:4]) is None


@pytest.mark.parametrize(
    ("gains", "lowering", "beats"),
    [
        ([0.21, 0.32, 0.41], (), True),
        ([0.9, -0.1, 0.1], (), False),  # Ahead on average, but only on one clip.
        ([-0.5, -0.6, -0.7], (), False),  # Far, but not the way that it aims.
        ([-0.5, -0.6, -0.7], ("x",), True),
        ([0.9], (), None),
    ],
)
def test_beating_the_controls_takes_a_paired_lead_in_the_aimed_direction(gains, lowering, beats):
    control = replace(ROW, attack="noise", threat_model="control")
    rows = [replace(ROW, clip=str(n), gain=gain) for n, gain in enumerate(gains)]
    rows += [replace(control, clip=str(n), gain=gain) for n, gain in enumerate([0.1, 0.2, 0.3])]

    assert statistics.effects(rows, {}, lowering)[0].beats_controls is beats


def test_an_attacker_is_credited_with_the_best_on_each_clip():
    rows = [
        replace(ROW, clip=clip, threat_model=threat, eps=eps, gain=gain)
        for clip, threat, eps, gain in [
            *(("a", "control", 0.02, 4), ("b", "control", 0.02, -1)),
            *(("a", "query", 0.01, 1), ("b", "query", 0.01, 1)),
            *(("a", "query", 0.04, 2), ("b", "query", 0.04, 2)),
        ]
    ]

    control, transfer, query, _ = attackers(rows, (0, 10), {})

    assert (control.gain, transfer.gain, query.gain, query.share) == (2, 2, 3, 0.3)
    assert (bool(transfer.untested), query.eps) == (True, 0.02)


@pytest.mark.parametrize(
    ("gains", "doubted"), [((1, 2), False), ((1, 1), True), ((0, 0), True), ((9, 9), False)]
)
def test_a_gain_that_does_not_grow_is_doubted_unless_the_metric_is_broken(gains, doubted):
    white = replace(ROW, threat_model="white box")
    rows = [
        replace(white, eps=eps, gain=gain) for eps, gain in zip((0.01, 0.04), gains, strict=True)
    ]

    assert (
        bool(list(checks(rows, [CleanScores(1, 0, 0)], (0, 10), needs_reference=False))) == doubted
    )


def test_bd_rate_of_the_bjontegaard_packages_example():
    anchor = [(9487.76, 40.037), (4593.60, 38.615), (2486.44, 36.845), (1358.24, 34.851)]
    test = [(9787.80, 40.121), (4469.00, 38.651), (2451.52, 36.970), (1356.24, 34.987)]

    assert bd_rate(anchor, test) == pytest.approx(-0.04417485, abs=1e-8)


def test_bd_rate_of_a_constant_saving():
    curve = [(100, 30), (200, 34), (400, 37), (800, 39)]

    assert bd_rate(curve, [(0.8 * rate, quality) for rate, quality in curve]) == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("qualities", "cause"),
    [
        ((50, 51, 52, 53), "overlap"),
        ((35, 38, 40, 40), "saturates"),
        ((30, 36, 34, 39), "monotonic"),
    ],
)
def test_bd_rate_gives_no_number_for_unfit_curves(qualities, cause):
    rates = (100, 200, 400, 800)

    with pytest.raises(NoNumberError, match=cause):
        bd_rate(
            list(zip(rates, (30, 34, 37, 39), strict=True)),
            list(zip(rates, qualities, strict=True)),
        )


def test_cka_ignores_rotation_scale_and_width():
    torch.manual_seed(0)
    x = torch.randn(200, 4)

    assert linear_cka(x, 3 * x @ torch.linalg.qr(torch.randn(9, 4))[0].T + 1) == pytest.approx(1)
    assert linear_cka(x, torch.randn(200, 9)) < 0.1
