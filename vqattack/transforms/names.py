"""The names by which transforms are asked for. Importing this is cheap."""

import math
from typing import NamedTuple

from vqattack.errors import UsageError
from vqattack.models.imports import Spec
from vqattack.video.options import Encoding


class _Setting(NamedTuple):
    word: str
    low: float
    high: float
    whole: bool = False


DEFENCES = {
    "blur": _Setting("SIGMA", 0.1, 50),
    "jpeg": _Setting("QUALITY", 1, 100, whole=True),
    "resize": _Setting("FACTOR", 0.05, 4),
    "median": _Setting("SIZE", 3, 15, whole=True),
    "crop": _Setting("SHARE", 0.1, 1),
}


def parse_transform(spec: Spec) -> tuple[str, float] | Encoding | None:
    """Return a built-in defence with its setting, or a codec, or None for a user's own."""
    if not isinstance(spec, str):
        return None
    name, colon, text = spec.partition(":")
    if name in DEFENCES and not text.isidentifier():
        return name, _checked(name, text)
    if not colon or "=" in text:
        return Encoding.parse(spec)
    if not text.rpartition(":")[2].replace(".", "_").isidentifier() or text[0].isdigit():
        forms = ", ".join(f"{name}:{setting.word}" for name, setting in DEFENCES.items())
        raise UsageError(f"unknown defence '{spec}'; choose from {forms}, module:object")
    return None


def _checked(name: str, text: str) -> float:
    word, low, high, whole = DEFENCES[name]
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high or (whole and value % 1) or (name == "median" and value % 2 == 0):
        kind = "an odd number" if name == "median" else "a whole number" if whole else "a number"
        raise UsageError(f"in {name}:{word}, {word} is {kind} from {low} to {high}, not '{text}'")
    return value
