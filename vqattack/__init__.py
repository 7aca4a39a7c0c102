"""Test how easily video quality metrics are fooled. docs/python.md has examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqattack.api import Attack, compare, run_audit, score
    from vqattack.audit.run import Audit
    from vqattack.batch.work import Workers
    from vqattack.config.presets import Preset, Surrogate, load_preset
    from vqattack.config.settings import VERSION as __version__
    from vqattack.config.settings import Runtime
    from vqattack.errors import (
        InputError,
        MetricError,
        OutputError,
        UsageError,
        VqattackError,
        WeightsError,
    )
    from vqattack.metrics.panel import Score
    from vqattack.metrics.scoring import Comparison
    from vqattack.pipeline.summary import Summary
    from vqattack.system.progress import Progress
    from vqattack.video.options import Encoding, Reading

__all__ = [
    "Attack",
    "Audit",
    "Comparison",
    "Encoding",
    "InputError",
    "MetricError",
    "OutputError",
    "Preset",
    "Progress",
    "Reading",
    "Runtime",
    "Score",
    "Summary",
    "Surrogate",
    "UsageError",
    "VqattackError",
    "WeightsError",
    "Workers",
    "__version__",
    "compare",
    "load_preset",
    "run_audit",
    "score",
]

# Loaded on first use, since some of these import torch, which takes seconds.
_HOMES = {
    "Audit": "audit.run",
    "Comparison": "metrics.scoring",
    "Score": "metrics.panel",
    "Summary": "pipeline.summary",
    "Surrogate": "config.presets",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'vqattack' has no attribute '{name}'")
    if name == "__version__":
        return import_module("vqattack.config.settings").VERSION
    home = "errors" if name.endswith("Error") else _HOMES.get(name, "api")
    return getattr(import_module(f"vqattack.{home}"), name)
