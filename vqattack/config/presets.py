"""Presets: an attack with its settings, by name or from a file."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from vqattack.attacks import controls
from vqattack.attacks.attackvqa import AttackVqa
from vqattack.attacks.function import FromFunction
from vqattack.attacks.gradient.methods import Gradient, WhiteBox
from vqattack.attacks.gradient.surrogates import Surrogate
from vqattack.attacks.ioi import Ioi
from vqattack.attacks.method import Method
from vqattack.attacks.square import Square
from vqattack.attacks.trained import Trained, shipped_folder
from vqattack.config.recipe import Recipe
from vqattack.errors import UsageError, reason, unknown
from vqattack.models import imports
from vqattack.models.filter_file import read_record
from vqattack.models.imports import Spec, name_of
from vqattack.system.schema import as_list, build, check_value, defaults

DEFAULT, DEFAULT_EPS = "resnet+clip", 10 / 255
METHODS: dict[str, type[Method]] = {
    "gradient": Gradient,
    "white-box": WhiteBox,
    "trained": Trained,
    "ioi": Ioi,
    "square": Square,
    "attackvqa": AttackVqa,
    "noise": controls.Noise,
    "sharpen": controls.Sharpen,
    "contrast": controls.Contrast,
    "gamma": controls.Gamma,
}
_COMMON = {
    "version": 1,
    "name": "custom",
    "description": "",
    "attack": "gradient",
    "eps": DEFAULT_EPS,
    "window": None,
    "train": {},
}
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


class Preset:
    """An attack with its settings and budget. Each key can be read as an attribute.

    Args:
        **keys: The keys of a preset file, which docs/presets.md lists. From Python, `attack` may
            also be a function or a `Method`, and `eps` is a share of the range.
    """

    def __init__(self, **keys: Any) -> None:
        if "surrogates" in keys:
            keys["surrogates"] = tuple(map(_surrogate, as_list(keys["surrogates"])))
        self.keys = keys
        self.changes: dict[str, Any] = {}
        """The keys that `changed` has overridden."""
        common: dict[str, Any] = _COMMON | {key: keys[key] for key in _COMMON.keys() & keys.keys()}
        if common["version"] != 1:
            raise UsageError(f"version {common['version']} needs a newer vqattack")
        self.name: str = check_value("name", common["name"], str, None)
        self.description: str = check_value("description", common["description"], str, None)
        self.eps: float = check_value("eps", common["eps"], float, (0, 1))
        self.window: int | None = common["window"]
        self.attack: Spec = common["attack"]
        if not isinstance(common["train"], Mapping):
            raise UsageError("train must be a table")
        self.recipe = build(Recipe, common["train"])
        self.method = _method(self.attack, {k: v for k, v in keys.items() if k not in _COMMON})
        self.overlap: int = getattr(self.method, "overlap", 0)
        if self.window is not None:
            check_value("window", self.window, int, (1, 1024))
            if self.overlap >= self.window:
                raise UsageError(f"--overlap must be less than the window of {self.window} frames")

    def __getattr__(self, key: str) -> Any:
        if "method" not in vars(self) or key not in (
            known := self._usual() | self.keys | self._values()
        ):
            raise AttributeError(key)
        return known[key]

    def _usual(self) -> dict[str, Any]:
        return _COMMON | defaults(Gradient) | defaults(type(self.method))

    def _values(self) -> dict[str, Any]:
        return {key: getattr(self.method, key) for key in defaults(type(self.method))}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preset) and self.keys == other.keys

    def __repr__(self) -> str:
        return f"Preset({', '.join(f'{key}={value!r}' for key, value in self.keys.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.keys,)  # A class from a user's file cannot be pickled.

    @property
    def is_users_own(self) -> bool:
        return not isinstance(self.attack, str) or self.attack not in METHODS

    def takes(self, key: str) -> bool:
        return key in _COMMON or key in defaults(type(self.method))

    def changed(self, **values: Any) -> "Preset":
        """Return a copy with the given keys changed; a value of None changes nothing."""
        changes = {key: value for key, value in values.items() if value is not None}
        if "eps" in changes:
            changes["eps"] = parse_eps(changes["eps"])
        preset = self.with_keys(**changes)
        preset.changes = self.changes | {key: preset.keys[key] for key in changes}
        for key in changes:
            if not preset.takes(key) or key in preset.method.idle_keys:
                raise UsageError(f"{key} has no effect in the preset {self.name}")
        return preset

    def with_keys(self, **keys: Any) -> "Preset":
        return Preset(**self.keys | keys)

    def aimed_at(self, metric: Spec) -> "Preset":
        assert self.method.target_key is not None
        return self.with_keys(**{self.method.target_key: metric})

    def describe(self) -> dict[str, Any]:
        """Return every setting as plain data."""
        common = {key: self.keys.get(key, usual) for key, usual in _COMMON.items()}
        return _described(common | self._values())

    def choices(self) -> dict[str, Any]:
        """Return the settings that are not the defaults, so that a new key outdates nothing."""
        usual = self._usual()
        chosen = {key: value for key, value in self.keys.items() if value != usual.get(key)}
        return _described({"surrogates": ()} | chosen)


def _rebuilt(keys: dict[str, Any]) -> Preset:
    return Preset(**keys)


def _described(keys: dict[str, Any]) -> dict[str, Any]:
    named = {k: name_of(v) if callable(v) or isinstance(v, Method) else v for k, v in keys.items()}
    if "surrogates" in keys:
        named["surrogates"] = [surrogate.describe() for surrogate in keys["surrogates"]]
    return {key: value for key, value in named.items() if key not in ("description", "train")}


def _method(attack: Any, settings: dict[str, Any]) -> Method:
    if isinstance(attack, str) and ":" not in attack:
        if attack not in METHODS:
            raise unknown("attack", attack, [*METHODS, "module:object"])
        found: Any = METHODS[attack]
    else:
        found = imports.find(attack)
    kind = found if isinstance(found, type) else type(found)
    # Format 1 lets any attack carry the gradient attack's keys, which are then without effect.
    own = {k: v for k, v in settings.items() if k in defaults(kind) or k not in defaults(Gradient)}
    if isinstance(found, type) and issubclass(found, Method) and is_dataclass(found):
        return build(found, own)
    for key in own.keys() - defaults(kind).keys():
        raise unknown("key", key, [*_COMMON, *defaults(kind)])
    found = imports.instantiate(found, name_of(attack))
    if isinstance(found, Method):
        return replace(found, **own) if own else found  # type: ignore[type-var]
    if not callable(found):
        raise UsageError(f"{name_of(attack)} is neither a function nor a vqattack.Method")
    return FromFunction(found)


def _surrogate(value: Any) -> Surrogate:
    if isinstance(value, Surrogate):
        return value
    if not isinstance(value, Mapping):
        return Surrogate(value)
    for key in value.keys() & {*_COMMON, *(each.name for each in fields(Gradient))}:
        raise UsageError(f"'{key}' belongs above the first [[surrogates]]")
    return build(Surrogate, value)


def built_in() -> dict[str, Path]:
    files = sorted(shipped_folder().glob("*.toml"), key=lambda path: path.stem)
    return {path.stem: path for path in files}


def preset_file(name: str | Path) -> Path | None:
    """Return the file behind a built-in name or a user's path, and None for `module:object`."""
    shipped = built_in()
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    path = Path(name)
    if path.is_file() or path.suffix in (".toml", ".safetensors"):
        return path
    if ":" in path.name:
        return None
    if name in _ENCODER_SPEEDS:
        raise UsageError(f"--preset chooses the attack; for the encoder use --enc preset={name}")
    if path.exists() or len(path.parts) > 1:
        return path
    raise unknown("preset", str(name), shipped)


def load_preset(name: "Spec | Path | Preset | Method" = DEFAULT) -> Preset:
    """Return a preset.

    Args:
        name: A built-in name, the path of a preset or a trained filter, `module:object`, or an
            attack itself: a function `attack(clip, eps)` or a `Method`.
    """
    if isinstance(name, Preset):
        return name
    if not isinstance(name, str | Path) or (path := preset_file(name)) is None:
        return Preset(name=name_of(name), attack=name)
    if path.suffix == ".safetensors":
        eps = read_record(path)["eps"]
        return Preset(name=path.stem, attack="trained", eps=eps, file=str(path.resolve()))
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for table, key in [
            (keys, "file"),
            *((s, "directions") for s in as_list(keys.get("surrogates", ()))),
        ]:
            if isinstance(table, dict) and isinstance(table.get(key), str):
                table[key] = str((path.parent / table[key]).resolve())
        if "eps" in keys:
            keys["eps"] = parse_eps(keys["eps"])
        return Preset(**{"name": path.stem} | keys)
    except UnicodeDecodeError:
        raise UsageError(f"preset {path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"preset {path}: {reason(error)}") from None
