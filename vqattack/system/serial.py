"""Results as JSON, and short digests of whatever decides them."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def plain(value: Any, *, exact: bool = False) -> Any:
    """Return a result as JSON's own types.

    JSON has no infinity, so that becomes null; with `exact`, text that `float` reads back.
    """
    if dataclasses.is_dataclass(value):
        return plain(vars(value), exact=exact)
    if isinstance(value, Mapping):
        return {key: plain(item, exact=exact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, exact=exact) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value) if exact else None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:24]
