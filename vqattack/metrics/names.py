"""The names by which metrics are asked for. Importing this is cheap."""

from collections.abc import Callable
from typing import Any

from vqattack.errors import unknown
from vqattack.models.table import name_of

MetricSpec = str | Callable[..., Any]

LEARNED = ("vsfa", "mdtvsfa", "tivqa")
VMAF_MODELS = {"vmaf": "vmaf_v0.6.1", "vmaf-neg": "vmaf_v0.6.1neg"}
FULL_REFERENCE = ("psnr", "ssim", *VMAF_MODELS)
DEFAULT = ("vsfa", "mdtvsfa")


def metric_name(spec: MetricSpec) -> str:
    """Return what a metric is called in results, refusing a name that cannot be one."""
    if not isinstance(spec, str):
        return name_of(spec)
    if ":" not in spec and spec not in (*LEARNED, *FULL_REFERENCE):
        forms = ("pyiqa:NAME", "module:object", "cmd:PROGRAM")
        raise unknown("metric", spec, (*LEARNED, *FULL_REFERENCE, *forms))
    return spec
