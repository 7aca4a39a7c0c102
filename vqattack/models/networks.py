"""From a row of the model table to a frozen network that takes RGB in [0, 1]."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor, nn

from vqattack.errors import WeightsError
from vqattack.models.heads import Head
from vqattack.models.quality import Nima, Paq2piq, spaq
from vqattack.models.state import State, read_state
from vqattack.models.table import STAGES, TARGET_BACKBONE, model
from vqattack.models.tuned.clip import load_tower
from vqattack.models.tuned.resnet import Pooled, Trunk, pool
from vqattack.models.weights import locate

BUILDERS: dict[str, Callable[[State, str, bool], nn.Module]] = {
    "resnet18": lambda state, tap, smooth: Trunk("resnet18", state, tap, smooth=smooth),
    "resnet50": lambda state, tap, smooth: Trunk("resnet50", state, tap, smooth=smooth),
    "clip": lambda state, tap, smooth: load_tower(state),
    "spaq": spaq,
    "nima": lambda state, tap, smooth: Nima(state, tap),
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


def load_network(
    name: str, tap: str, overrides: Mapping[str, Path], *, smooth: bool = False
) -> nn.Module:
    """Return a model cut at `tap`. With `smooth`, a ResNet's ReLUs get a soft backward pass."""
    family = model(name).family
    if family == "head":
        backbone = load_pooled(TARGET_BACKBONE, ["layer4"], overrides, smooth=smooth)
        return nn.Sequential(backbone, load_head(name, overrides))
    with _state_of(name, overrides) as state:
        return BUILDERS[family](state, tap, smooth)


def load_pooled(
    name: str,
    taps: Sequence[str],
    overrides: Mapping[str, Path],
    *,
    smooth: bool = False,
    statistic: Callable[[Tensor], Tensor] = pool,
) -> Pooled:
    """Return the pooled statistics of a ResNet's stages."""
    trunk = load_network(name, max(taps, key=STAGES.index), overrides, smooth=smooth)
    assert isinstance(trunk, Trunk)
    return Pooled(trunk, taps, statistic)


def load_head(name: str, overrides: Mapping[str, Path]) -> Head:
    with _state_of(name, overrides) as state:
        return Head(name, state)
