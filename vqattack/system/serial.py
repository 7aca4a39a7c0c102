"""Results as JSON, and short digests of whatever decides them."""

import dataclasses
import hashlib
import json
import math
import os
import secrets
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from vqattack.system.files import sha256


def plain(value: Any) -> Any:
    """Return a result as JSON's own types. JSON has no infinity, so that becomes null."""
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:24]


def code_identity(spec: object) -> list[str]:
    """Identify a user's metric by the files it names, so that editing it outdates old results."""
    if not isinstance(spec, str):
        return [secrets.token_hex()]  # Nothing shows that an object is the same as last time.
    name = spec.removeprefix("lower:")
    where, files = name.rpartition(":")[0], []
    if name.startswith("cmd:"):
        with suppress(ValueError):
            files = shlex.split(name.removeprefix("cmd:"))
    elif where.endswith(".py"):
        files = [where]
    elif where and where != "pyiqa":
        files = _module_files(where)
    return [spec, *(sha256(Path(file)) for file in files if os.path.isfile(file))]  # noqa: PTH113


def _module_files(module: str) -> list[str]:
    files, search = [], [*sys.path, str(Path.cwd())]
    for part in module.split("."):  # Without importing it, which may take long.
        if (found := PathFinder.find_spec(part, search)) is None:
            break
        files.append(found.origin or "")
        search = list(found.submodule_search_locations or ())
    return files
