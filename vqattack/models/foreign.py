"""Other people's models: pyiqa's metrics, and whatever a user names as `module:object`."""

import importlib
import io
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vqattack.errors import MetricError, UsageError, WeightsError, reason, unknown
from vqattack.models.table import name_of
from vqattack.system.hardware import seeded

PYIQA, LOWER = "pyiqa:", "lower:"


class Foreign:
    """A callable on (frames, 3, height, width) RGB in [0, 1], left exactly as it was found."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.lower_is_better = bool(getattr(function, "lower_is_better", False))
        self.per_frame = bool(getattr(function, "per_frame", False))
        self.needs_reference = False

    def __call__(self, *clips: Tensor) -> Tensor:
        function, home = self.function, clips[0].device
        modules = list(function.modules()) if isinstance(function, nn.Module) else []
        modes = [module.training for module in modules]
        if isinstance(function, nn.Module):
            own = next(chain(function.parameters(), function.buffers()), clips[0])
            dtype = own.dtype if own.is_floating_point() else None
            clips = tuple(clip.to(own.device, dtype) for clip in clips)
        try:
            for module in modules:
                module.training = False
            return torch.as_tensor(function(*clips)).to(home, torch.float32)
        except torch.OutOfMemoryError:
            raise
        except (Exception, SystemExit) as error:
            kind = type(error).__name__
            raise MetricError(f"{self.name} failed: {kind}: {reason(error)}") from error
        finally:
            for module, mode in zip(modules, modes, strict=True):
                module.training = mode


def load_foreign(
    spec: str | Callable[..., Any], device: torch.device, *, gradients: bool = False
) -> Foreign:
    if not isinstance(spec, str):
        return Foreign(name_of(spec), spec)
    name = spec.removeprefix(LOWER)
    with seeded(0, device):
        if name.startswith(PYIQA):
            foreign = _pyiqa(name.removeprefix(PYIQA), device, gradients)
        else:
            foreign = Foreign(name, _imported(name, device))
    foreign.lower_is_better |= spec.startswith(LOWER)
    return foreign


@contextmanager
def _silenced() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def _pyiqa(name: str, device: torch.device, gradients: bool) -> Foreign:
    with _silenced():
        import pyiqa

        if name not in pyiqa.list_models():
            raise unknown("pyiqa metric", name, pyiqa.list_models())
        try:
            metric = pyiqa.create_metric(name, gradients, device=device, loss_reduction="none")
        except Exception as error:
            raise WeightsError(f"pyiqa cannot load {name}: {reason(error)}") from error
    foreign = Foreign(PYIQA + name, metric)
    foreign.lower_is_better, foreign.per_frame = metric.lower_better, True
    foreign.needs_reference = metric.metric_mode == "FR"
    return foreign


def _imported(spec: str, device: torch.device) -> Callable[..., Any]:
    where, _, attribute = spec.rpartition(":")
    is_file = where.endswith(".py")
    # As for `python -m`; a console script does not look in the working folder by itself.
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        if is_file:
            first, *rest = attribute.split(".")
            found = reduce(getattr, rest, runpy.run_path(where)[first])
        else:
            found = reduce(getattr, attribute.split("."), importlib.import_module(where))
        if isinstance(found, type):
            found = found()
            found = found.to(device) if isinstance(found, nn.Module) else found
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {spec}: {type(error).__name__}: {reason(error)}") from error
    if not callable(found):
        raise UsageError(f"{spec} is not callable")
    return found
