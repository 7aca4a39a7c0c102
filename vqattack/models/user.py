"""Other people's models: pyiqa's metrics, and whatever a user names or passes."""

import hashlib
import inspect
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from fractions import Fraction
from importlib.metadata import version
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from vqattack.errors import MetricError, NoGradientError, UsageError, WeightsError, reason, unknown
from vqattack.models import imports
from vqattack.models.identity import ADDRESS, Identity
from vqattack.models.imports import Spec, name_of, users_code
from vqattack.models.rounding import SlopeOfOne
from vqattack.system.files import sha256
from vqattack.system.hardware import seeded
from vqattack.system.schema import as_list

PYIQA = "pyiqa:"
_UNMARKED_DISTANCES = ("dmm",)


class UserModel:
    """A callable on (frames, 3, height, width) RGB in [0, 1], left exactly as it was found."""

    def __init__(self, name: str, function: Callable[..., Any], identity: Identity) -> None:
        if not callable(function):
            raise UsageError(f"{name} is not callable")
        self.name, self.function = name, function
        self._owner: Any = function.__self__ if inspect.ismethod(function) else function
        parameters = _parameters(function)
        self._sees_through_casts = True
        self._takes_rate = "fps" in parameters
        self.needs_reference = sum(p for key, p in parameters.items() if key != "fps") == 2
        self.identity = identity.sharing(map(identify, as_list(self.declared("shares", ()))))

    def declared(self, name: str, default: Any = None) -> Any:
        """Return an attribute of the callable, or of the object whose method it is."""
        return getattr(self.function, name, getattr(self._owner, name, default))

    def __call__(self, *clips: Tensor, rate: Fraction = Fraction(25)) -> Tensor:
        home, extras = clips[0].device, {"fps": float(rate)} if self._takes_rate else {}
        if isinstance(self._owner, nn.Module):
            own = next(chain(self._owner.parameters(), self._owner.buffers()), clips[0])
            dtype = own.dtype if own.is_floating_point() else None
            clips = tuple(clip.to(own.device, dtype) for clip in clips)
        result = (
            self._differentiably(clips, extras)
            if clips[0].requires_grad
            else self._call(clips, extras)
        )
        if isinstance(result, Tensor):
            return result.to(home, result.dtype if result.dtype == torch.float64 else torch.float32)
        try:
            return torch.as_tensor(result, dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            kind = type(result).__name__
            raise MetricError(f"{self.name} returned a {kind}, not one score or tensor") from None

    def _call(self, clips: Sequence[Tensor], extras: dict[str, float]) -> Any:
        with _evaluating(self._owner), users_code(self.name):
            return self.function(*clips, **extras)

    def _differentiably(self, clips: Sequence[Tensor], extras: dict[str, float]) -> Any:
        """Call it on copies, since it may write to them, seeing through any rounding."""
        try:
            with SlopeOfOne(casts=self._sees_through_casts):
                return self._call([clip.clone() for clip in clips], extras)
        except MetricError as error:
            if self._sees_through_casts:  # It may need real integers, as indices.
                self._sees_through_casts = False
                return self._differentiably(clips, extras)
            with torch.no_grad():  # Raises if it fails even without a gradient.
                self._call([clip.detach().clone() for clip in clips], extras)
            cause = reason(error.__cause__ or error)
            raise NoGradientError(f"{self.name} has no gradient: {cause}") from error

    def checksums(self) -> list[str]:
        """Return checksums of its code and of the tensors that it holds."""
        if self.name.startswith(PYIQA):
            return [version("pyiqa")]
        tensors = hashlib.sha256()
        if isinstance(self._owner, nn.Module):
            for tensor in chain(self._owner.parameters(), self._owner.buffers()):
                tensors.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
        return [*sorted(map(sha256, imports.source_files(self.function))), tensors.hexdigest()]


def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    """Map each parameter to whether it must be given."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # Built-in and scripted functions do not say.
        return {}
    return {
        name: each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for name, each in signature.parameters.items()
    }


@contextmanager
def _evaluating(owner: object) -> Iterator[None]:
    modules = list(owner.modules()) if isinstance(owner, nn.Module) else []
    modes = [module.training for module in modules]
    try:
        for module in modules:
            # cuDNN has no backward pass for recurrent layers in evaluation mode. Without
            # dropout, their two modes are the same.
            recurrent = isinstance(module, nn.RNNBase) and not module.dropout
            module.training = recurrent and torch.is_grad_enabled()
        yield
    finally:
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode


def identify(spec: Spec, found: Any = None) -> Identity:
    """Return a model's identity without building it. `found` is its object, if already had."""
    if isinstance(spec, str) and (":" not in spec or spec.startswith((PYIQA, "timm:"))):
        return Identity.of(spec)
    found = imports.find(spec) if found is None else found
    address = ADDRESS + str(id(found.__self__ if inspect.ismethod(found) else found))
    if not isinstance(spec, str):
        return Identity(frozenset([address]))
    # A file is run afresh each time, so there the address says nothing.
    return Identity(frozenset(imports.origin(spec, found) + [address] * (".py:" not in spec)))


def load_user_model(spec: Spec, device: torch.device) -> UserModel:
    name = name_of(spec)
    with seeded(0, device):
        if name.startswith(PYIQA):
            return UserModel(name, _Pyiqa(name.removeprefix(PYIQA), device), identify(name))
        found = imports.find(spec)
        function = imports.instantiate(found, name)
        if function is not found and isinstance(function, nn.Module):
            function.to(device).requires_grad_(False)
    return UserModel(name, function, identify(spec, found))


class _Pyiqa(nn.Module):
    """A pyiqa network without its wrapper, which would turn TF32 on and gradients off."""

    per_frame = True

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__()
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            try:
                import pyiqa

                metric = pyiqa.list_models().count(name) and pyiqa.create_metric(
                    name, device=device
                )
            except Exception as error:
                remedy = "; install libGL, which its OpenCV needs" * ("libGL" in str(error))
                raise WeightsError(f"pyiqa cannot load {name}: {reason(error)}{remedy}") from error
        if not metric:
            raise unknown("pyiqa metric", name, pyiqa.list_models())
        self.network = metric.net.requires_grad_(False)
        self.lower_is_better = metric.lower_better or name in _UNMARKED_DISTANCES
        if metric.metric_mode == "FR":
            self.forward = lambda frame, reference: self._score(frame, reference)  # type: ignore[method-assign, misc, assignment]

    def _score(self, *frames: Tensor) -> Any:
        result = self.network(*frames)
        return result[0] if isinstance(result, tuple) else result

    def forward(self, frame: Tensor) -> Any:
        return self._score(frame)
