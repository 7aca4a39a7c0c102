"""The cells of an audit, in the order that makes each round worth its time."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import product
from pathlib import Path

from vqattack.attacks.gradient.methods import Gradient, WhiteBox
from vqattack.audit.grid import LOSSLESS, Grid, Target
from vqattack.config.presets import Preset

ALWAYS_WHITE_BOX = 5 / 255


class Round(Enum):
    CLEAN = "clean clips"
    ONE_PASS = "one-pass attacks"
    NEEDED = "optimised attacks"
    LARGEST = "optimised attacks at the largest budget"
    """Passed over if the same attacker has broken the metric already."""
    REST = "the remaining attacks"
    """Passed over if any attacker has."""
    COMPRESSED = "attacks on badly compressed clips"


@dataclass(frozen=True)
class Cell:
    """One attack on one target, which is run on every clip."""

    attack: str
    eps: float
    iters: tuple[int, ...]
    """Several, if it does not iterate; one run then stands for them all."""
    target: Target
    codecs: tuple[str, ...]
    survive: str | None = None
    """The codec that a white box knows of."""
    on_compressed: bool = False


def preset_of(grid: Grid, cell: Cell) -> Preset:
    """Return a cell's attack with its budget, iterations and queries; not yet aimed."""
    preset = grid.attacks[cell.attack]
    assert isinstance(preset, Preset)
    keys: dict[str, object] = {"eps": cell.eps}
    if preset.takes("iters"):
        keys["iters"] = cell.iters[0]
    if cell.survive:
        keys["survive"] = cell.survive
    if preset.method.wants_target and preset.takes("queries") and grid.queries:
        keys |= {"queries": grid.queries, "steer": grid.metrics[cell.target.metric]}
        if not grid.iters and not isinstance(preset.method, Gradient):
            # A search's own iterations would stop it before it had spent them.
            keys |= {"iters": min(grid.queries, 10_000), "window": grid.reading.frames}
    return preset.with_keys(**keys)


def plan(grid: Grid) -> Iterator[tuple[Round, Cell]]:
    codecs = tuple(grid.codecs)
    for name, attack in grid.attacks.items():
        if isinstance(attack, Path):  # Its budget is whatever it turns out to have used.
            counts = tuple(grid.iters) or (1,)
            yield from ((Round.ONE_PASS, Cell(name, 0, counts, t, codecs)) for t in grid.targets)
            continue
        counts = tuple(grid.iters) or (attack.iters,)
        groups = [(count,) for count in counts] if attack.takes("iters") else [counts]
        for eps, iters, target in product(grid.eps, groups, grid.targets):
            when = _round_of(grid, attack, eps)
            if isinstance(attack.method, WhiteBox) and not attack.survive:
                for codec in codecs:
                    survive = None if codec == LOSSLESS else codec
                    yield when, Cell(name, eps, iters, target, (codec,), survive)
            else:
                yield when, Cell(name, eps, iters, target, codecs)


def _round_of(grid: Grid, attack: Preset, eps: float) -> Round:
    if not attack.takes("iters"):
        return Round.ONE_PASS
    if not grid.is_automatic or grid.chosen & {"eps", "iters"}:
        return Round.NEEDED
    if isinstance(attack.method, WhiteBox):
        return Round.NEEDED if eps <= ALWAYS_WHITE_BOX else Round.LARGEST
    undirected = "goal" in attack.method.idle_keys  # It seldom raises a score.
    if eps < grid.eps[-1] or undirected:
        return Round.REST
    return (
        Round.NEEDED if "queries" in grid.chosen and attack.method.wants_target else Round.LARGEST
    )
