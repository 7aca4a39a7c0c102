"""The file of a trained filter: safetensors, which cannot run code. Reading this needs no torch."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from vqattack.errors import UsageError, reason

FORMAT, KEY = 1, "vqattack"


def read_record(path: Path) -> dict[str, Any]:
    """Return what a filter's file says of itself: its format, objective and threat model."""
    try:
        with safe_open(path, "numpy") as file:
            record = json.loads((file.metadata() or {})[KEY])
        version = record["format"]
    except (OSError, SafetensorError) as error:
        raise UsageError(f"cannot read the filter {path}: {reason(error)}") from error
    except (KeyError, ValueError, TypeError):
        raise UsageError(f"{path} is not a filter from `vqattack train`") from None
    if version != FORMAT:
        raise UsageError(f"{path} is in format {version}, which needs a newer vqattack")
    return dict(record)
