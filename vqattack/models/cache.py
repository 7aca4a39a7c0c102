"""Loaded models, kept for as many videos, presets and metrics as need them."""

import copy
from collections.abc import Callable, Sequence
from numbers import Rational
from typing import Any, TypeVar

from torch import nn

from vqattack.models import compiling
from vqattack.models.identity import Identity, published_as
from vqattack.models.imports import Spec
from vqattack.models.networks import load_network
from vqattack.models.runtime import Runtime
from vqattack.models.table import is_row, model
from vqattack.models.tuned.frozen import Conv
from vqattack.models.user import UserModel, load_user_model
from vqattack.models.weights import locate
from vqattack.system.hardware import choose_device, network_dtype, own_state

Loaded = TypeVar("Loaded")


class Models:
    """The networks, metrics and defences of one device. Each is built once."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.device = choose_device(runtime.device)
        self.dtype = network_dtype(self.device, runtime.precision)
        self._loaded: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def once(self, make: Callable[[], Loaded], *key: object) -> Loaded:
        """Return what `make` returns, calling it only the first time for each key."""
        # An object is told apart by its address, which keeping `key` stops from being reused.
        plain = tuple(
            each if isinstance(each, str | tuple | Rational) else id(each) for each in key
        )
        if plain not in self._loaded:
            with own_state(self.device):
                self._loaded[plain] = key, make()
        return self._loaded[plain][1]

    def build(self, name: str, taps: Sequence[str]) -> nn.Module:
        return load_network(name, taps, self.runtime.weights)

    def network(self, name: str, *taps: str) -> nn.Module:
        """Return a model of the table in float32, cut at the last of `taps`."""
        return self.once(lambda: self.build(name, taps).to(self.device), "network", name, taps)

    def user_model(self, spec: Spec) -> UserModel:
        return self.once(lambda: load_user_model(spec, self.device), "user", spec)

    def for_gradients(self, network: nn.Module, *, smooth: bool, narrow: bool = True) -> nn.Module:
        """Return a twin in the surrogates' type. With `smooth`, ReLU has a soft backward pass."""

        def make() -> nn.Module:
            shared = {id(tensor): tensor for tensor in network.buffers()}
            twin = copy.deepcopy(network, shared)
            for part in twin.modules():
                if isinstance(part, Conv):
                    part.smooth = smooth
                elif narrow and hasattr(part, "narrow"):
                    part.narrow(self.dtype)  # type: ignore[operator]
            return twin

        return self.once(make, "twin", network, smooth, narrow)

    @property
    def compiles(self) -> bool:
        return self.runtime.compile and compiling.can_compile(self.device)

    def compiled(self, function: Any) -> Any:
        if not self.compiles:
            return function
        return self.once(lambda: compiling.compiled(function), "compiled", function)

    def identity(self, spec: Spec) -> Identity:
        """Return what a surrogate is. Another model's published weights make it that model."""
        if not is_row(spec):
            return self.user_model(spec).identity
        name, weights = model(str(spec)).name, self.runtime.weights
        if name in weights:
            name = published_as(locate(name, weights).sha256) or name
        return Identity.of(name)
