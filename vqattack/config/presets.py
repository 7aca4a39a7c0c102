"""Presets: TOML files that say which attack to run, and how."""

import math
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from vqattack.config.schema import build, check_fields, check_value, within
from vqattack.errors import UsageError, reason, unknown
from vqattack.models.table import MODELS, STAGES, model, name_of
from vqattack.video.options import Encoding

DEFAULT = "resnet+clip"
STEERING_QUERIES, MOST_STEERING_QUERIES = 50, 2000
DEGRADATIONS = ("blur", "motion", "jpeg", "noise", "contrast", "dark")
_ENCODER_SPEEDS = {"ultrafast", "superfast", "veryfast", "faster", "medium"}
_ENCODER_SPEEDS |= {"slow", "slower", "veryslow", "placebo"}


def parse_eps(value: object) -> float:
    """Read a budget such as `10/255` or `0.04`, as a share of the full range."""
    text = str(value).strip()
    top, slash, bottom = text.partition("/")
    try:
        eps = float(top) / float(bottom if slash else 1)
    except (ValueError, ZeroDivisionError):
        eps = math.nan
    if math.isnan(eps):
        raise UsageError(f"eps must look like 10/255 or 0.04, not '{text}'")
    if 1 <= eps <= 255 and not slash:
        raise UsageError(f"eps {text} is ambiguous; for {eps:g} levels of 255, write {eps:g}/255")
    if not 0 <= eps <= 1:
        raise UsageError(f"eps must lie between 0 and 255/255, not {text}")
    return eps


def format_eps(eps: float) -> str:
    return f"{eps * 255:.6g}/255"


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@dataclass(frozen=True)
class Surrogate:
    """A model whose gradient guides the attack."""

    model: Callable[..., Any] | str
    """A row of the model table, `pyiqa:NAME`, `module:object`, or from Python a module itself."""
    objective: Literal["cosine", "quality", "score"] = "cosine"
    tap: Sequence[str] | str = ()
    weight: float = within(0.001, 1000, 1.0)
    degradations: Mapping[str, float] = field(
        default_factory=lambda: {"blur": 1, "jpeg": 1, "noise": 0.5}
    )
    """For `quality`: the mix of degradations that the direction points away from."""
    directions: str | None = None
    """For `quality`: a file from `vqattack fit`, in place of the shipped one."""

    def __post_init__(self) -> None:
        check_fields(self)
        if not callable(self.model):
            check_value("model", self.model, str, None)
        if not isinstance(self.degradations, Mapping) or not self.degradations:
            raise UsageError("degradations must be a table, such as { blur = 1, jpeg = 1 }")
        for name, weight in self.degradations.items():
            if name not in DEGRADATIONS:
                raise unknown("degradation", name, DEGRADATIONS)
            check_value(name, weight, float, (-100, 100))
        self._check_taps()

    def _check_taps(self) -> None:
        given = _as_tuple(self.tap)
        if not self.built_in:
            if given or self.objective == "quality":
                raise UsageError(f"{self.name} has no taps; its whole output is used")
            return
        if not (offered := model(self.name).taps):
            raise UsageError(f"{self.name} has no gradient, so it cannot be a surrogate")
        for tap in (*given, *self.taps):
            if tap not in offered:
                raise unknown(f"tap of {self.name}", str(tap), offered)
        if self.objective == "quality" and not set(self.taps) <= set(STAGES):
            raise UsageError(f"the quality objective needs a ResNet's stages, not {self.label}")
        if self.objective != "quality" and len(given) > 1:
            raise UsageError(f"{self.name} can have only one tap with this objective")
        if self.objective == "cosine" and self.taps == ("score",):
            raise UsageError(f'a score has no cosine; give {self.name} objective = "score"')

    @property
    def name(self) -> str:
        return name_of(self.model)

    @property
    def built_in(self) -> bool:
        return isinstance(self.model, str) and ":" not in self.model

    @property
    def taps(self) -> tuple[str, ...]:
        if self.objective == "score":
            return ("score",)
        return _as_tuple(self.tap) or (MODELS[self.name].taps[:1] if self.built_in else ())

    @property
    def label(self) -> str:
        return " ".join((self.name, *self.taps))

    def describe(self) -> dict[str, Any]:
        table = vars(self) | {"model": self.name, "tap": list(self.taps)}
        unused = () if self.objective == "quality" else ("degradations", "directions")
        return {key: value for key, value in table.items() if key not in unused}


@dataclass(frozen=True, kw_only=True)
class Preset:
    """An attack and its settings. docs/presets.md explains each key."""

    version: Literal[1] = 1
    name: str = "custom"
    description: str = ""
    attack: Literal["gradient", "ioi", "square", "attackvqa", "noise", "sharpen"] = "gradient"
    goal: Literal["raise", "lower"] = "raise"
    eps: float = within(0, 1, 10 / 255)
    iters: int = within(1, 10_000, 10)
    window: int | None = within(1, 1024, None)
    surrogates: Sequence[Surrogate] = ()
    combine: Literal["turns", "sum", "weighted"] = "turns"
    step: Literal["adam", "sign"] = "adam"
    rate: float = within(0.001, 2, 0.25)
    schedule: Literal["constant", "spread", "falling"] = "constant"
    momentum: float = within(0, 0.999, 0.9)
    start: Literal["flat", "zero", "previous"] = "flat"
    warm_up: int = within(0, 10_000, 0)
    temporal: Literal["rms", "printed", "none"] = "rms"
    temporal_weight: float = within(0, 1000, 1.0)
    chroma: float = within(0, 1, 1.0)
    shift: int = within(0, 64, 0)
    smooth_relu: bool = False
    hide: float = within(0, 1, 0.0)
    survive: str | None = None
    steer: str | None = None
    queries: int | None = within(1, 10**9, None)

    def __post_init__(self) -> None:
        check_fields(self)
        if (self.attack in ("gradient", "ioi")) != bool(self.surrogates):
            needs = "takes no" if self.surrogates else "needs at least one entry in"
            raise UsageError(f"the {self.attack} attack {needs} [[surrogates]]")
        if self.attack == "ioi" and any(s.objective != "score" for s in self.surrogates):
            raise UsageError('the ioi attack needs surrogates with objective = "score"')
        if self.hide and self.attack != "gradient":
            raise UsageError(f"--hide works with gradient attacks, not {self.attack}")
        if self.survive is not None:
            Encoding.parse(self.survive)
            if self.attack not in ("gradient", "square", "attackvqa"):
                raise UsageError(f"--survive has nothing to optimise in the {self.attack} attack")
        self._check_queries()

    def _check_queries(self) -> None:
        searches = self.attack in ("square", "attackvqa")
        if searches and not self.steer:
            raise UsageError(f"the {self.attack} attack needs a metric to query: give --steer")
        if self.steer and not searches and all(s.objective != "quality" for s in self.surrogates):
            raise UsageError("--steer needs a preset with a quality direction, such as inflate")
        if self.queries and not self.steer:
            raise UsageError("--queries needs --steer")
        if self.attack == "gradient" and (self.queries or 0) > MOST_STEERING_QUERIES:
            raise UsageError(f"steering can use at most {MOST_STEERING_QUERIES} queries")

    @property
    def models(self) -> list[str]:
        """The built-in surrogates and the queried metric, by name."""
        return [s.name for s in self.surrogates if s.built_in] + [*filter(None, [self.steer])]

    @property
    def query_cap(self) -> int | None:
        """The most queries for one video. The baselines have no cap unless one is given."""
        steering = self.steer and self.attack == "gradient"
        return self.queries or (STEERING_QUERIES if steering else None)

    def changed(self, **values: Any) -> "Preset":
        """Return a copy with the given keys changed; a value of None changes nothing."""
        changes = {key: value for key, value in values.items() if value is not None}
        return build(Preset, vars(self) | _converted(changes))

    def describe(self, *, defaults: bool = True) -> dict[str, Any]:
        """Return the settings as plain data, with or without those that were left alone."""
        usual = {} if defaults else {each.name: each.default for each in fields(self)}
        table = {k: v for k, v in vars(self).items() if k not in usual or v != usual[k]}
        table.pop("description", None)
        return table | {"surrogates": [surrogate.describe() for surrogate in self.surrogates]}


def _converted(values: dict[str, Any]) -> dict[str, Any]:
    """Turn what a user writes for `eps` and `surrogates` into what a preset holds."""
    if "eps" in values:
        values["eps"] = parse_eps(values["eps"])
    if "surrogates" in values:
        values["surrogates"] = tuple(map(_surrogate, _as_tuple(values["surrogates"])))
    return values


def _surrogate(value: Any) -> Surrogate:
    if isinstance(value, Surrogate):
        return value
    if not isinstance(value, Mapping):
        return Surrogate(value)
    for key in value.keys() & {each.name for each in fields(Preset)}:
        raise UsageError(f"'{key}' belongs above the first [[surrogates]]")
    return build(Surrogate, value)


def built_in() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "_presets" if (package / "_presets").is_dir() else package.parent / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.toml"), key=lambda path: path.stem)}


def preset_file(name: str | Path) -> Path:
    """Return the file behind a built-in name or a user's path."""
    shipped = built_in()
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    path = Path(name)
    if path.exists() or path.suffix == ".toml" or len(path.parts) > 1:
        return path
    if name in _ENCODER_SPEEDS:
        raise UsageError(f"--preset chooses the attack; for the encoder use --enc preset={name}")
    raise unknown("preset", str(name), shipped)


def load_preset(name: "str | Path | Preset" = DEFAULT) -> Preset:
    """Return a built-in preset by name, or a user's by its path."""
    if isinstance(name, Preset):
        return name
    path = preset_file(name)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for surrogate in _as_tuple(values.get("surrogates", ())):
            if isinstance(surrogate, dict) and isinstance(surrogate.get("directions"), str):
                surrogate["directions"] = str((path.parent / surrogate["directions"]).resolve())
        values.setdefault("name", path.stem)
        return build(Preset, _converted(values))
    except UnicodeDecodeError:
        raise UsageError(f"preset {path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"preset {path}: {reason(error)}") from None
