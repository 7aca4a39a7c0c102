"""Reading a checkpoint into a network: safely, strictly and without random initialisation."""

import argparse
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from vqattack.errors import WeightsError, reason
from vqattack.models.weights import Checkpoint

State = Mapping[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)

_WRAPPERS = ("params", "state_dict", "model")
# Training scripts often save a NumPy number or their arguments beside the tensors.
_SCALAR = np.float64(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    *(_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype, argparse.Namespace),
    *(type(np.dtype(kind)) for kind in "?ilqefd"),
]


def read_state(checkpoint: Checkpoint) -> State:
    """Return a checkpoint's tensors by name. The file is never allowed to run code."""
    path = checkpoint.path
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = next((state[key] for key in _WRAPPERS if key in state), state)
        return {key.removeprefix("module."): value for key, value in state.items()}
    except Exception as error:  # Unpickling a damaged file can raise nearly anything.
        refused = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it holds a {refused[1]}; save its tensors alone" if refused else reason(error)
        raise WeightsError(
            f"{path} is not a plain file of tensors for {checkpoint.model}: {cause[:120]}"
        ) from error


def under(state: State, prefix: str) -> State:
    """Return the entries below `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def without(state: State, *prefixes: str) -> State:
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def load_strictly(network: Network, state: State) -> Network:
    """Give `network` exactly the tensors in `state` and freeze it."""
    expected = network.state_dict()
    # Old checkpoints lack batch norm's step counter, which inference never reads.
    counters = {k: torch.tensor(0) for k in expected if k.endswith("num_batches_tracked")}
    state = {**counters, **state}
    for fault, keys in (
        ("lacks", [key for key in expected if key not in state]),
        ("has the unexpected", [key for key in state if key not in expected]),
        ("has the wrong shape for", [k for k, v in expected.items() if _differs(state.get(k), v)]),
    ):
        if keys:
            more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise WeightsError(f"it {fault} '{keys[0]}'{more}")
    network.load_state_dict(state, assign=True)
    return network.float().eval().requires_grad_(False)


def _differs(found: object, expected: Tensor) -> bool:
    return not isinstance(found, Tensor) or found.shape != expected.shape


def assemble(make: Callable[[], Network], state: State) -> Network:
    """Build a network straight from `state`, using neither time nor random numbers on weights."""
    with torch.device("meta"):
        network = make()
    return load_strictly(network, state)
