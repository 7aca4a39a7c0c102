"""Telling whether a user's code is what it was."""

import math
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vqattack.metrics.names import parse_metric
from vqattack.models.imports import Spec, named_files
from vqattack.system.files import sha256
from vqattack.system.serial import digest


class Behaviour(NamedTuple):
    """A checksum of some loaded code and tensors, and what they make of a fixed clip."""

    checksum: str
    probes: list[float]

    @classmethod
    def joined(cls, parts: Sequence["Behaviour"]) -> "Behaviour":
        return cls(digest([p.checksum for p in parts]), [x for p in parts for x in p.probes])

    def matches(self, other: "Behaviour") -> bool:
        return self.checksum == other.checksum and are_close(self.probes, other.probes)


def are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    """Allow for the rounding of another machine or number of threads."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(math.isclose(*pair, rel_tol=2e-5) for pair in pairs)


def files_named_by(spec: Spec) -> list[Path]:
    """Return the files that the name of a metric, attack or defence points to."""
    if not isinstance(spec, str) or ":" not in spec:
        return []
    name = parse_metric(spec)
    if (words := name.command) is not None:
        return [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113
    source = str(name.source)
    return [] if source.startswith(("pyiqa:", "timm:")) else named_files(source)


def code_identity(spec: Spec) -> list[str]:
    if not isinstance(spec, str):
        return [secrets.token_hex()]  # Nothing shows that an object is the same as last time.
    return [spec, *map(sha256, files_named_by(spec))]
