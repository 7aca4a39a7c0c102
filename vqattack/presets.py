"""Presets: TOML files that say which attack to run, and how."""

import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    model_validator,
)

from vqattack.errors import UsageError, reason, unknown
from vqattack.media import Encoding
from vqattack.models.table import MODELS, STAGES, model

DEFAULT = "resnet+clip"
STEERING_QUERIES = 50
Degradation = Literal["blur", "motion", "jpeg", "noise", "contrast", "dark"]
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


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def __init__(self, /, **values: Any) -> None:
        for key in values:
            if key not in type(self).model_fields:
                raise unknown("key", key, type(self).model_fields)
        try:
            super().__init__(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            if isinstance(cause := fault.get("ctx", {}).get("error"), UsageError):
                raise cause from None
            got = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
            raise UsageError(f"{fault['loc'][0]}: {fault['msg'].lower()}{got}") from None


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


class Surrogate(_Table):
    """A model whose gradient guides the attack."""

    model: str | Callable[..., Any]
    """A row of the model table, `pyiqa:NAME`, `module:object`, or from Python a module itself."""
    objective: Literal["cosine", "quality", "score"] = "cosine"
    tap: Annotated[tuple[str, ...], BeforeValidator(_as_tuple)] = ()
    weight: float = Field(1.0, gt=0)
    degradations: dict[Degradation, float] = Field(
        {"blur": 1, "jpeg": 1, "noise": 0.5}, min_length=1
    )
    """For `quality`: the mix of degradations that the direction points away from."""
    directions: str | None = None
    """For `quality`: a file from `vqattack fit`, in place of the shipped one."""

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        return getattr(self.model, "__name__", type(self.model).__name__)

    @property
    def built_in(self) -> bool:
        return isinstance(self.model, str) and ":" not in self.model

    @property
    def taps(self) -> tuple[str, ...]:
        if self.objective == "score":
            return ("score",)
        return self.tap or (MODELS[self.name].taps[:1] if self.built_in else ())

    @property
    def label(self) -> str:
        return " ".join((self.name, *self.taps))

    @field_serializer("model")
    def _by_name(self, value: object) -> str:
        return self.name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.objective == "quality" and not (self.built_in and set(self.taps) <= set(STAGES)):
            raise UsageError(f"the quality objective needs a ResNet's stages, not {self.label}")
        if self.objective != "quality" and len(self.tap) > 1:
            raise UsageError(f"{self.name} can have only one tap with this objective")
        if not self.built_in:
            return self
        if not (offered := model(self.name).taps):
            raise UsageError(f"{self.name} has no gradient, so it cannot be a surrogate")
        for tap in (*self.tap, *self.taps):
            if tap not in offered:
                raise unknown(f"tap of {self.name}", tap, offered)
        if self.objective == "cosine" and self.taps == ("score",):
            raise UsageError(f'a score has no cosine; give {self.name} objective = "score"')
        return self


class Preset(_Table):
    """An attack and its settings. docs/presets.md explains each key."""

    version: Literal[1] = 1
    name: str = "custom"
    description: str = ""
    attack: Literal["gradient", "ioi", "square", "attackvqa", "noise", "sharpen"] = "gradient"
    goal: Literal["raise", "lower"] = "raise"
    eps: Annotated[float, BeforeValidator(parse_eps)] = 10 / 255
    iters: int = Field(10, ge=1, le=10_000)
    window: int | None = Field(None, ge=1, le=1024)
    surrogates: Annotated[
        tuple[Annotated[Surrogate, Field(strict=False)], ...], BeforeValidator(_as_tuple)
    ] = ()
    combine: Literal["turns", "sum", "weighted"] = "turns"
    step: Literal["adam", "sign"] = "adam"
    rate: float = Field(0.25, gt=0, le=2)
    schedule: Literal["constant", "spread", "falling"] = "constant"
    momentum: float = Field(0.9, ge=0, lt=1)
    start: Literal["flat", "zero", "previous"] = "flat"
    warm_up: int = Field(0, ge=0, le=10_000)
    temporal: Literal["rms", "printed", "none"] = "rms"
    temporal_weight: float = Field(1.0, ge=0)
    chroma: float = Field(1.0, ge=0, le=1)
    shift: int = Field(0, ge=0, le=64)
    smooth_relu: bool = False
    hide: float = Field(0.0, ge=0, le=1)
    survive: str | None = None
    steer: str | None = None
    queries: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.attack in ("gradient", "ioi")) != bool(self.surrogates):
            needs = "takes no" if self.surrogates else "needs at least one entry in"
            raise UsageError(f"the {self.attack} attack {needs} [[surrogates]]")
        if self.attack == "ioi" and any(s.objective != "score" for s in self.surrogates):
            raise UsageError('the ioi attack needs surrogates with objective = "score"')
        if self.survive is not None:
            Encoding.parse(self.survive)
            if self.attack not in ("gradient", "square", "attackvqa"):
                raise UsageError(f"--survive has nothing to optimise in the {self.attack} attack")
        searches = self.attack in ("square", "attackvqa")
        if searches and not self.steer:
            raise UsageError(f"the {self.attack} attack needs a metric to query: give --steer")
        if self.steer and not searches and all(s.objective != "quality" for s in self.surrogates):
            raise UsageError("--steer needs a preset with a quality direction, such as inflate")
        if self.queries and not self.steer:
            raise UsageError("--queries needs --steer")
        return self

    @property
    def query_cap(self) -> int | None:
        """The most queries for one video. The baselines have no cap unless one is given."""
        return self.queries or (
            STEERING_QUERIES if self.steer and self.attack == "gradient" else None
        )

    def changed(self, **values: Any) -> "Preset":
        """Return a copy with the given keys changed; a value of None changes nothing."""
        changes = {key: value for key, value in values.items() if value is not None}
        merged: dict[str, Any] = dict(self) | {"eps": f"{self.eps!r}/1"} | changes
        return Preset(**merged)


def built_in() -> dict[str, Path]:
    package = Path(__file__).resolve().parent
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
        return Preset(**values)
    except UnicodeDecodeError:
        raise UsageError(f"preset {path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"preset {path}: {reason(error)}") from None
