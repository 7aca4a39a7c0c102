"""From a row of the model table to a frozen network that takes RGB in [0, 1]."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch import nn

from vqattack.errors import WeightsError
from vqattack.models.heads import Head
from vqattack.models.quality import Nima, Paq2piq, spaq
from vqattack.models.state import State, read_state
from vqattack.models.table import model
from vqattack.models.tuned.clip import load_tower
from vqattack.models.tuned.resnet import Trunk
from vqattack.models.weights import locate

BUILDERS: dict[str, Callable[[State, str], nn.Module]] = {
    "resnet18": partial(Trunk, "resnet18"),
    "resnet50": partial(Trunk, "resnet50"),
    "clip": lambda state, tap: load_tower(state),
    "spaq": spaq,
    "nima": Nima,
    "paq2piq": Paq2piq,
}


@contextmanager
def _state_of(name: str, overrides: Mapping[str, Path]) -> Iterator[State]:
    checkpoint = locate(name, overrides)
    state = read_state(checkpoint)
    try:
        yield state
    except WeightsError as error:
        raise WeightsError(f"{checkpoint.path} is not a checkpoint of {name}: {error}") from None


def load_network(name: str, taps: Sequence[str], overrides: Mapping[str, Path]) -> nn.Module:
    """Return a model cut at the last of `taps`; for a video metric, its head alone."""
    family = model(name).family
    if family == "timm":
        from vqattack.models.timm_stages import TimmStages  # timm is slow to import.

        return TimmStages(locate(name, overrides), taps)
    with _state_of(name, overrides) as state:
        return Head(name, state) if family == "head" else BUILDERS[family](state, taps[-1])
