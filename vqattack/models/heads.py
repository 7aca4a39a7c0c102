"""The heads of VSFA, MDTVSFA and TiVQA: a clip's pooled features to its score."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.models.state import State, assemble, under

HELD_FRAMES = 12


@dataclass(frozen=True)
class _Shape:
    features: int
    reduced: int
    hidden: int
    memory: int
    """τ, the frames that temporal pooling looks back and ahead."""
    blend: float
    """β, the weight of looking ahead."""
    prefixes: tuple[str, str, str] = ("ann.fc0.", "rnn.", "q.")


SHAPES = {
    "vsfa": _Shape(4096, 128, 32, 12, 0.5),
    "mdtvsfa": _Shape(
        4096, 128, 32, 12, 0.5, ("dimemsion_reduction.", "feature_aggregation.", "regression.")
    ),
    "tivqa": _Shape(8192, 248, 64, 44, 0.52),
}


class Head(nn.Module):
    """Reduction, a GRU, and temporal pooling that dwells on the worst moments."""

    def __init__(self, name: str, state: State) -> None:
        super().__init__()
        self.shape = shape = SHAPES[name]
        reduction, recurrence, output = (under(state, prefix) for prefix in shape.prefixes)
        self.reduce = assemble(lambda: nn.Linear(shape.features, shape.reduced), reduction)
        # A cell, since cuDNN's GRU has no backward pass in evaluation mode.
        self.cell = assemble(
            lambda: nn.GRUCell(shape.reduced, shape.hidden),
            {key.removesuffix("_l0"): value for key, value in recurrence.items()},
        )
        self.output = assemble(lambda: nn.Linear(shape.hidden, 1), output)
        self.mapping: nn.Module = nn.Identity()
        if name == "mdtvsfa":
            self.mapping = nn.Sequential(
                nn.Sigmoid(),
                assemble(
                    lambda: nn.Sequential(nn.Linear(1, 1), nn.Sigmoid(), nn.Linear(1, 1)),
                    under(state, "nlm."),
                ),
            )

    def advance(self, features: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        """Take (frames, clips, features) and the GRU's state; return (clips, frames) and it."""
        states = []
        for reduced in self.reduce(features):
            hidden = self.cell(reduced, hidden)
            states.append(hidden)
        return self.output(torch.stack(states, dim=1))[..., 0], states[-1]

    def score(self, quality: Tensor) -> Tensor:
        """Pool per-frame quality, (clips, frames), into one score for each clip."""
        memory, blend = self.shape.memory, self.shape.blend
        behind = F.pad(quality, (memory - 1, 0), value=torch.inf).unfold(1, memory, 1).amin(2)
        ahead = F.pad(quality, (0, memory - 1)).unfold(1, memory, 1)
        weights = F.pad(-quality, (0, memory - 1), value=-torch.inf).unfold(1, memory, 1).softmax(2)
        pooled = (blend * (ahead * weights).sum(2) + (1 - blend) * behind).mean(1, keepdim=True)
        return self.mapping(pooled)[:, 0]

    def forward(self, features: Tensor) -> Tensor:
        """Score each frame as a short still clip, so that an attack can take frames separately."""
        held = features.expand(HELD_FRAMES, -1, -1)
        return self.score(self.advance(held, None)[0])
