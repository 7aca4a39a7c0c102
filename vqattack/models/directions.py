"""Quality directions: how a ResNet's channel means move when a frame is degraded."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from vqattack.errors import WeightsError, reason

SPREAD = "spread"


def key(model: str, stage: str, what: str) -> str:
    """Name a tensor in a directions file: `what` is a degradation, or the spread."""
    return f"{model}/{stage}/{what}"


def load_direction(
    path: Path, model: str, stages: Sequence[str], degradations: Mapping[str, float]
) -> tuple[Tensor, Tensor]:
    """Return the direction away from a mix of degradations, and each channel's spread."""
    try:
        fitted = {name: value.float() for name, value in load_file(path).items()}
        spreads = [fitted[key(model, stage, SPREAD)] for stage in stages]
        mixes = [
            torch.stack([w * fitted[key(model, stage, name)] for name, w in degradations.items()])
            for stage in stages
        ]
    except (OSError, SafetensorError) as error:
        raise WeightsError(f"cannot read the directions in {path}: {reason(error)}") from error
    except KeyError as error:
        raise WeightsError(f"{path} has no direction {error}; make one with vqattack fit") from None
    return torch.cat([F.normalize(mix.sum(0), dim=0) for mix in mixes]), torch.cat(spreads)
