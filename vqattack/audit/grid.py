"""What an audit covers: attacks, budgets, iterations, codecs and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from vqattack.config.presets import Preset, load_preset, parse_eps
from vqattack.config.settings import Runtime, Settings
from vqattack.errors import UsageError, unknown
from vqattack.metrics import names
from vqattack.metrics.names import MetricSpec, metric_name
from vqattack.system.serial import code_identity, digest
from vqattack.video.options import Encoding, Reading

LOSSLESS = "lossless"
ABLATIONS = ("cross-layer", "no-temporal")
_ONE_SHOT = ("noise", "sharpen", "ioi")


class Protocol(NamedTuple):
    attacks: Sequence[str]
    eps: Sequence[str]
    iters: Sequence[int]
    metrics: Sequence[str]
    frames: int
    size: int | None


PROTOCOLS = {
    "quick": Protocol(
        ("resnet+clip", "inflate", "noise", "sharpen"),
        ("2/255", "5/255", "10/255"),
        (),
        names.DEFAULT,
        8,
        None,
    ),
    "paper": Protocol(
        (
            *("square", "attackvqa", "pgd-nima", "pgd-paq2piq", "pgd-spaq"),
            *("spaq+clip", "nima+clip", "paq2piq+clip", "noise", "sharpen"),
        ),
        [f"{levels}/255" for levels in (1, 2, 5, 10, 15, 20, 50)],
        (1, 2, 5, 10, 20),
        names.LEARNED,
        75,
        540,
    ),
}


class Cell(NamedTuple):
    """One attack on a clip. It stands for several iteration counts if it does not iterate."""

    preset: Preset
    iters: tuple[int, ...]
    metrics: tuple[str, ...]
    """A query attack is aimed at one metric, and scored by that one."""


@dataclass(frozen=True)
class Grid:
    attacks: Sequence[Preset]
    eps: Sequence[float]
    iters: Sequence[int]
    """Empty for each preset's own."""
    codecs: Sequence[str]
    metrics: Sequence[MetricSpec]
    reading: Reading
    size: int | None = None
    seed: int = 0
    runtime: Runtime = field(default_factory=Runtime)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(map(metric_name, self.metrics))

    def cells(self) -> list[Cell]:
        cells = []
        for attack in self.attacks:
            counts = tuple(self.iters) or (attack.iters,)
            groups = [counts] if attack.attack in _ONE_SHOT else [(count,) for count in counts]
            aims: list[tuple[str | None, tuple[str, ...]]] = [(None, self.metric_names)]
            if attack.steer:
                aims = [(name, (name,)) for name in self.metric_names]
            cells += [
                Cell(
                    attack.changed(eps=repr(eps) + "/1", iters=group[0], steer=aim), group, metrics
                )
                for aim, metrics in aims
                for eps in self.eps
                for group in groups
            ]
        return cells

    def settings(self, cell: Cell) -> Settings:
        return Settings(cell.preset, self.seed, self.runtime)

    def checkpoints(self) -> dict[str, dict[str, str]]:
        found = self.runtime.checkpoints(self.metric_names)
        for cell in self.cells():
            found |= self.settings(cell).checkpoints()
        return found

    def keys(self) -> tuple[str, list[str]]:
        """Return digests of what decides the clean scores, and of what else decides each cell."""
        code = [code_identity(metric) for metric in self.metrics]
        scoring = digest(
            [code, self.runtime.checkpoints(self.metric_names), self.reading, self.size]
        )
        each = map(self.settings, self.cells())
        return scoring, [digest([settings.identity(), settings.checkpoints()]) for settings in each]

    def describe(self) -> dict[str, Any]:
        return {
            "attacks": [attack.describe() for attack in self.attacks],
            "eps": list(self.eps),
            "iters": list(self.iters),
            "codecs": list(self.codecs),
            "metrics": list(self.metric_names),
            "frames": self.reading.frames,
            "size": self.size,
            "seed": self.seed,
            "precision": self.runtime.precision,
        }


def is_ic2vqa(preset: Preset) -> bool:
    return len(preset.surrogates) > 1 and all(s.objective == "cosine" for s in preset.surrogates)


def load_attack(spec: str | Path | Preset) -> Preset:
    """Load a preset, or with `:cross-layer` or `:no-temporal` the paper's ablation of it."""
    base, _, ablation = spec.rpartition(":") if isinstance(spec, str) else ("", "", "")
    if not base or ablation not in ABLATIONS:
        return load_preset(spec)
    return _ablated(load_preset(base), ablation)


def _ablated(preset: Preset, ablation: str) -> Preset:
    kept = [s for s in preset.surrogates if ablation == "no-temporal" or s.name != "clip"]
    return preset.changed(name=f"{preset.name}:{ablation}", temporal="none", surrogates=kept)


def make_grid(
    *,
    protocol: str = "quick",
    attacks: Sequence[str | Path | Preset] = (),
    eps: Sequence[str | float] = (),
    iters: Sequence[int] = (),
    codecs: Sequence[str] = (),
    metrics: Sequence[MetricSpec] = (),
    reading: Reading,
    size: int | None = None,
    seed: int = 0,
    runtime: Runtime,
) -> Grid:
    """Fill in whatever was not given from a protocol."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    base = PROTOCOLS[protocol]
    presets = [load_attack(spec) for spec in attacks or base.attacks]
    if protocol == "paper" and (full := next(filter(is_ic2vqa, presets), None)):
        presets += [_ablated(full, ablation) for ablation in ABLATIONS]
    named: dict[str, Preset] = {}
    for preset in presets:
        if named.setdefault(preset.name, preset) != preset:
            raise UsageError(f"two different attacks are both called {preset.name}")
    if size is not None and not 16 <= size <= 4320:
        raise UsageError(f"--size must lie between 16 and 4320, not {size}")
    encodes = [codec for codec in dict.fromkeys(codecs) if codec != LOSSLESS]
    for codec in encodes:
        Encoding.parse(codec)
    grid = Grid(
        list(named.values()),
        sorted(set(map(parse_eps, eps or base.eps))),
        sorted(set(iters or base.iters)),
        [LOSSLESS, *encodes],
        list(dict.fromkeys(metrics or base.metrics)),
        replace(reading, frames=reading.frames or base.frames),
        size or base.size,
        seed,
        runtime,
    )
    grid.settings(grid.cells()[0])  # So that a bad value is refused now.
    return grid
