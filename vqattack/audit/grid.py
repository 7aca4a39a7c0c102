"""What an audit is asked to cover: attacks, budgets, codecs, metrics and defences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from vqattack.config.presets import Preset, built_in, load_preset, parse_eps
from vqattack.config.settings import Settings
from vqattack.errors import UsageError, unknown
from vqattack.metrics import names
from vqattack.models.imports import Spec
from vqattack.models.runtime import Runtime
from vqattack.system.schema import check_value
from vqattack.transforms.names import parse_transform
from vqattack.video.options import Encoding, Reading

LOSSLESS = "lossless"
HEAVY = "libx264:crf=42"
"""Makes the badly compressed copies that mark the lower end of a metric's working range."""
ABLATIONS = ("cross-layer", "no-temporal")
DEFAULT_QUERIES = 50
GIVEAWAYS = ("vmaf-neg", "psnr")


class Protocol(NamedTuple):
    attacks: Sequence[str]
    eps: Sequence[str]
    metrics: Sequence[str]
    frames: int
    iters: Sequence[int] = ()
    codecs: Sequence[str] = ()
    size: int | None = None


PROTOCOLS = {
    "quick": Protocol(
        ("noise", "sharpen", "instant", "white-box", "inflate", "resnet+clip", "inflate:steer"),
        ("2/255", "5/255", "10/255"),
        names.DEFAULT,
        frames=8,
    ),
    "paper": Protocol(
        (
            *("square", "attackvqa", "pgd-nima", "pgd-paq2piq", "pgd-spaq"),
            *("spaq+clip", "nima+clip", "paq2piq+clip", "noise", "sharpen"),
        ),
        [f"{levels}/255" for levels in (1, 2, 5, 10, 15, 20, 50)],
        names.LEARNED,
        frames=75,
        iters=(1, 2, 5, 10, 20),
        size=540,
    ),
    "codec": Protocol(
        (
            *(f"contrast:{amount}" for amount in (1.03, 1.06, 1.09, 1.15)),
            *(f"gamma:{amount}" for amount in (0.9, 0.95, 1.1)),
            *(f"sharpen:{amount}" for amount in (0.3, 0.7, 1.5)),
            *("vmaf-boost", "vmaf-neg-boost"),
        ),
        ("10/255",),
        ("vmaf",),
        frames=48,
        codecs=("libx264",),
    ),
}
_LADDERS = {
    "libx264": (25, 30, 35, 40),
    "libx265": (25, 30, 35, 40),
    "libvpx-vp9": (33, 41, 49, 57),
    "libsvtav1": (36, 44, 52, 60),
    "libaom-av1": (36, 44, 52, 60),
}
RATE_OPTIONS = {"crf", "qp", "b", "q", "cq", "global_quality"}


class Target(NamedTuple):
    """A metric, perhaps behind a defence."""

    metric: str
    defence: str | None = None

    @property
    def label(self) -> str:
        return self.metric if self.defence is None else f"{self.metric} behind {self.defence}"


@dataclass(frozen=True)
class Grid:
    protocol: str
    attacks: Mapping[str, Preset | Path]
    """A path is a folder of videos that were attacked elsewhere."""
    eps: Sequence[float]
    iters: Sequence[int]
    """Empty for each preset's own."""
    codecs: Sequence[str]
    metrics: Mapping[str, Spec]
    defences: Mapping[str, Spec]
    reading: Reading
    size: int | None
    queries: int | None
    seed: int
    runtime: Runtime
    chosen: frozenset[str]
    """The axes that the user named, which are run in full."""

    @property
    def is_automatic(self) -> bool:
        """Whether vqattack chose the attacks, and so answers for their being enough."""
        return self.protocol == "quick" and "attacks" not in self.chosen

    @property
    def targets(self) -> list[Target]:
        return [
            Target(name, defence) for name in self.metrics for defence in (None, *self.defences)
        ]

    @property
    def clean_codecs(self) -> list[str]:
        return list(dict.fromkeys([*self.codecs, HEAVY]))

    def defence_of(self, target: Target) -> Spec | None:
        return None if target.defence is None else self.defences[target.defence]

    def settings(self, preset: Preset, target: Target) -> Settings:
        """Return an attack's settings against a target, which it may know nothing of."""
        method = preset.method
        aimed = preset.aimed_at(self.metrics[target.metric]) if method.wants_target else preset
        defence = self.defence_of(target) if method.knows_defence else None
        return Settings(aimed, self.seed, self.runtime, defence)

    def describe(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "attacks": [
                each.describe() if isinstance(each, Preset) else {"name": name, "folder": str(each)}
                for name, each in self.attacks.items()
            ],
            "eps": list(self.eps),
            "iters": list(self.iters),
            "codecs": list(self.codecs),
            "metrics": list(self.metrics),
            "defences": list(self.defences),
            "frames": self.reading.frames,
            "size": self.size,
            "queries": self.queries,
            "seed": self.seed,
            "precision": self.runtime.precision,
        }


def load_attack(spec: Any) -> Preset | Path:
    """Load an attack, a folder of its outputs, or `PRESET:VARIANT`."""
    if isinstance(spec, str | Path) and spec not in built_in() and Path(spec).is_dir():
        return Path(spec)
    base, _, variant = spec.rpartition(":") if isinstance(spec, str) else ("", "", "")
    if base and variant in ABLATIONS:
        return _ablated(load_preset(base), variant)
    if base in built_in() or base.endswith(".toml"):
        if variant == "steer":  # The audit aims it at each of its own metrics.
            return load_preset(base).changed(name=spec, steer=names.DEFAULT[0])
        if variant.replace(".", "", 1).isdecimal():
            return load_preset(base).changed(name=spec, amount=float(variant))
    return load_preset(spec)


def _is_ic2vqa(attack: Preset | Path) -> bool:
    surrogates = getattr(attack, "surrogates", ())
    return len(surrogates) > 1 and all(each.objective == "cosine" for each in surrogates)


def _ablated(preset: Preset, ablation: str) -> Preset:
    kept = [s for s in preset.surrogates if ablation == "no-temporal" or s.name != "clip"]
    return preset.changed(name=f"{preset.name}:{ablation}", temporal="none", surrogates=kept)


def _attacks(specs: Sequence[Any], protocol: str) -> dict[str, Preset | Path]:
    attacks = [load_attack(spec) for spec in specs]
    if protocol == "paper" and isinstance(full := next(filter(_is_ic2vqa, attacks), None), Preset):
        attacks += [_ablated(full, ablation) for ablation in ABLATIONS]
    unique = [each for index, each in enumerate(attacks) if each not in attacks[:index]]
    called = [
        each.name if isinstance(each, Preset) else f"{each.resolve().name}/" for each in unique
    ]
    return dict(zip(names.numbered(called), unique, strict=True))


def _ladder(codec: str) -> list[str]:
    """Return an encoder at four rates, unless it comes with its own."""
    encoding = Encoding.parse(codec)
    if RATE_OPTIONS & encoding.options.keys():
        return [codec]
    if encoding.encoder not in _LADDERS:
        raise UsageError(
            f"give --codec four times for {codec}, each with its rate, as in {codec}:b=500k"
        )
    return [f"{codec}:crf={crf}" for crf in _LADDERS[encoding.encoder]]


def make_grid(
    *,
    protocol: str = "quick",
    attacks: Sequence[Any] = (),
    eps: Sequence[str | float] = (),
    iters: Sequence[int] = (),
    codecs: Sequence[str] = (),
    metrics: Sequence[Spec] = (),
    defences: Sequence[Spec] = (),
    reading: Reading,
    size: int | None = None,
    queries: int | None = None,
    seed: int = 0,
    runtime: Runtime,
) -> Grid:
    """Fill in whatever was not given from a protocol, and refuse what cannot be run."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    base = PROTOCOLS[protocol]
    for name, value, span in (("--size", size, (16, 4320)), ("--queries", queries, (1, 10**9))):
        if value is not None:
            check_value(name, value, int, span)
    encodes = [codec for codec in codecs or base.codecs if codec != LOSSLESS]
    metrics = list(metrics or base.metrics)
    if protocol == "codec":
        encodes, metrics = [step for c in encodes for step in _ladder(c)], [*metrics, *GIVEAWAYS]
    for check, specs in (
        (Encoding.parse, encodes),
        (names.parse_metric, metrics),
        (parse_transform, defences),
    ):
        for spec in specs:
            check(spec)  # type: ignore[arg-type]
    given = {"attacks": attacks, "eps": eps, "iters": iters, "queries": queries, "codecs": codecs}
    return Grid(
        protocol,
        _attacks(attacks or base.attacks, protocol),
        sorted(set(map(parse_eps, eps or base.eps))),
        sorted(set(iters or base.iters)),
        [LOSSLESS, *dict.fromkeys(encodes)],
        names.by_name(metrics),
        names.by_name(defences),
        replace(reading, frames=reading.frames or base.frames),
        size or base.size,
        # In the paper's protocol, the iterations set the queries.
        DEFAULT_QUERIES if queries is None and protocol != "paper" and not iters else queries,
        seed,
        runtime,
        frozenset(axis for axis, value in given.items() if value),
    )
