"""Loaded models, kept for as many videos and presets as need them."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vqattack.attacks.objectives import Cosine, Direction, Objective, Score, cosine_and_slope
from vqattack.config.presets import Preset, Surrogate
from vqattack.config.settings import Runtime
from vqattack.models.directions import load_direction
from vqattack.models.foreign import Foreign, load_foreign
from vqattack.models.networks import load_network, load_pooled
from vqattack.models.table import DIRECTIONS, MODELS, STAGES
from vqattack.models.tuned.clip import Tower
from vqattack.models.tuned.resnet import Trunk, means
from vqattack.planes import Layout
from vqattack.system.hardware import choose_device, network_dtype, own_state, seeded

# Pixels in one pass through a network: a CPU is fastest when its cache holds them.
_BATCH_PIXELS, _CUDA_BATCH_PIXELS = 960 * 540, 8 * 1920 * 1080
_RESIZING_BATCH = 16


class Library:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.device = choose_device(runtime.device)
        self.dtype = network_dtype(self.device, runtime.precision)
        self._networks: dict[tuple[Any, ...], Callable[..., Tensor]] = {}

    def objectives(self, preset: Preset, layout: Layout) -> list[Objective]:
        with own_state(self.device):
            return [self._objective(preset, each, layout) for each in preset.surrogates]

    def load(self, preset: Preset) -> None:
        """Load a preset's networks now, rather than at its first video."""
        self.objectives(preset, Layout(1, 1, "rgb"))

    def _objective(self, preset: Preset, surrogate: Surrogate, layout: Layout) -> Objective:
        network = self._network(surrogate, preset.smooth_relu)
        foreign = network if isinstance(network, Foreign) else None
        pixels = _CUDA_BATCH_PIXELS if self.device.type == "cuda" else _BATCH_PIXELS
        batch = max(pixels // (layout.width * layout.height), 1)
        if surrogate.name in ("clip", "nima"):
            batch = _RESIZING_BATCH
        if foreign and surrogate.objective == "score":
            batch = 1 if foreign.per_frame else 1 << 20  # Else it takes the window as a clip.
        common = (
            surrogate.label,
            self._repeatable(foreign) if foreign else network,
            surrogate.weight,
            batch,
        )
        if surrogate.objective == "cosine":
            cosine = Cosine(*common)
            cosine.kernel = self._compiled(cosine_and_slope)
            return cosine
        sign = 1.0 if preset.goal == "raise" else -1.0
        if surrogate.objective == "score":
            score = Score(*common)
            score.sign = -sign if foreign and foreign.lower_is_better else sign
            score.needs_reference = bool(foreign and foreign.needs_reference)
            return score
        path, stages = Path(surrogate.directions or DIRECTIONS), _in_order(surrogate.taps)
        away, spread = load_direction(path, surrogate.name, stages, surrogate.degradations)
        direction = Direction(*common)
        direction.direction, direction.spread = sign * away.to(self.device), spread.to(self.device)
        return direction

    def _repeatable(self, foreign: Foreign) -> Callable[..., Tensor]:
        def call(*clips: Tensor) -> Tensor:
            with seeded(0, self.device):
                return foreign(*clips)

        return call

    def _network(self, surrogate: Surrogate, smooth: bool) -> Callable[..., Tensor]:
        key = (surrogate.model, surrogate.taps, surrogate.objective == "quality", smooth)
        if key not in self._networks:
            if surrogate.built_in:
                self._networks[key] = self._compiled(self._placed(surrogate, smooth))
            else:
                self._networks[key] = load_foreign(surrogate.model, self.device, gradients=True)
        return self._networks[key]

    def build(self, surrogate: Surrogate, smooth: bool) -> nn.Module:
        name, weights = surrogate.name, self.runtime.weights
        if surrogate.objective == "quality":
            return load_pooled(name, surrogate.taps, weights, smooth=smooth, statistic=means)
        return load_network(name, surrogate.taps[0], weights, smooth=smooth)

    def _placed(self, surrogate: Surrogate, smooth: bool) -> nn.Module:
        network = self.build(surrogate, smooth).to(self.device)
        # An image model's own score has slopes too uneven for float16's range.
        if surrogate.objective != "score" or MODELS[surrogate.name].family == "head":
            for part in network.modules():
                if isinstance(part, Trunk | Tower):
                    part.narrow(self.dtype)
        return network

    def _compiled(self, function: Any) -> Any:
        if not self.runtime.compile or not _can_compile(self.device):
            return function
        if isinstance(function, Tower):  # Its resizing matrices are cached outside any graph.
            function[-1].compile(dynamic=False)
            return function
        return torch.compile(function, dynamic=False)


def _in_order(stages: Sequence[str]) -> list[str]:
    return [stage for stage in STAGES if stage in stages]


@cache
def _can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception:  # What is missing, a C++ compiler or Triton, varies with the device.
        warnings.warn("torch.compile does not work here, so running without it", stacklevel=2)
        return False
    return True
