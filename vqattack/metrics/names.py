"""The names by which metrics are asked for. Importing this is cheap."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from os import name as system
from typing import NamedTuple

from vqattack.errors import UsageError, reason, unknown
from vqattack.models.imports import Spec, name_of
from vqattack.models.table import is_row

LEARNED = ("vsfa", "mdtvsfa", "tivqa")
VMAF_MODELS = {"vmaf": "vmaf_v0.6.1", "vmaf-neg": "vmaf_v0.6.1neg"}
FULL_REFERENCE = ("psnr", "ssim", *VMAF_MODELS)
BUILT_IN = (*LEARNED, *FULL_REFERENCE)
DEFAULT = ("vsfa", "mdtvsfa")
PROGRAMS = ("cmd:", "serve:")


class MetricName(NamedTuple):
    """A metric's spec, and what its prefixes declare."""

    source: Spec
    lower_is_better: bool = False
    shares: tuple[str, ...] = ()

    @property
    def command(self) -> list[str] | None:
        """The words of its command line, if it is a program."""
        if not isinstance(self.source, str) or not self.source.startswith(PROGRAMS):
            return None
        line = self.source.partition(":")[2]
        try:
            return shlex.split(line.replace("\\", "\\\\") if system == "nt" else line)
        except ValueError as error:
            raise UsageError(f"cannot read the command '{line}': {reason(error)}") from None


def parse_metric(spec: Spec) -> MetricName:
    """Take the prefixes off a metric's spec, refusing one that cannot name a metric."""
    if not isinstance(spec, str):
        if not callable(spec):
            raise UsageError(f"a metric is a name or a callable, not a {type(spec).__name__}")
        return MetricName(spec)
    lower, shares = False, list[str]()
    while prefix := re.match(r"lower:|shares=([^:]+):", spec):
        lower |= not prefix[1]
        shares += prefix[1].split(",") if prefix[1] else []
        spec = spec[prefix.end() :]
    if ":" not in spec and spec not in BUILT_IN:
        forms = ("pyiqa:NAME", "module:object", "cmd:PROGRAM", "serve:PROGRAM")
        raise unknown("metric", spec, (*BUILT_IN, *forms))
    return MetricName(spec, lower, tuple(shares))


def is_built_in(spec: Spec) -> bool:
    """Tell vqattack's own metrics and models from those whose code a user can change."""
    return is_row(spec) or parse_metric(spec).source in BUILT_IN


def numbered(names: Sequence[str]) -> list[str]:
    """Tell equal names apart, as `net` and `net#2`."""
    seen, result = Counter[str](), []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return result


def by_name(specs: Sequence[Spec]) -> dict[str, Spec]:
    """Return each distinct spec under what it is called in results."""
    unique = [spec for index, spec in enumerate(specs) if spec not in specs[:index]]
    return dict(zip(numbered([name_of(spec) for spec in unique]), unique, strict=True))
