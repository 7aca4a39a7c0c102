"""ResNets, cut at a tap and tuned for input gradients."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from vqattack.models.preprocess import IMAGENET, Normalise, Statistics
from vqattack.models.state import State, assemble, without
from vqattack.models.table import STAGES
from vqattack.models.tuned.frozen import Conv, MaxPool


def _folded(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    weight, bias = fuse_conv_bn_weights(
        conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return weight.detach(), bias.detach()


def _unit(conv: Any, norm: Any, *, relu: bool) -> Conv:
    return Conv(*_folded(conv, norm), conv.stride[0], conv.padding[0], relu=relu)


class _Stem(nn.Module):
    """The 7x7 convolution of stride 2, as a 4x4 one over 2x2 blocks of pixels.

    The result is the same, and the backward pass is three times as fast with twelve channels.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        weight, bias = _folded(network.conv1, network.bn1)
        blocks = F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), 2)
        self.conv = Conv(blocks, bias, 1, 0, relu=True)

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (4, 2 + x.shape[3] % 2, 4, 2 + x.shape[2] % 2)).to(self.conv.weight.dtype)
        x = F.pixel_unshuffle(x, 2).contiguous(memory_format=torch.channels_last)
        return MaxPool.apply(self.conv(x))


class _Block(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        *inner, self.last = (
            _unit(getattr(block, f"conv{n}"), getattr(block, f"bn{n}"), relu=True)
            for n in (1, 2, 3)
            if hasattr(block, f"conv{n}")
        )
        self.inner = nn.Sequential(*inner)
        self.skip: nn.Module = nn.Identity()
        if block.downsample is not None:
            self.skip = _unit(*block.downsample, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.skip(x))


class Trunk(nn.Module):
    """A ResNet up to the stage `tap`: RGB in [0, 1] to that stage's feature map."""

    def __init__(
        self,
        architecture: str,
        state: State,
        tap: str,
        *,
        statistics: Statistics = IMAGENET,
    ) -> None:
        import timm

        super().__init__()
        network: Any = assemble(
            lambda: timm.create_model(architecture, num_classes=0), without(state, "fc.")
        )
        self.normalise = Normalise(statistics)
        self.stem = _Stem(network)
        self.stages = nn.ModuleDict(
            {
                name: nn.Sequential(*(_Block(block) for block in getattr(network, name)))
                for name in STAGES[: STAGES.index(tap) + 1]
            }
        )

    def narrow(self, dtype: torch.dtype) -> None:
        """Run in a smaller type, from the first convolution on."""
        self.stem.to(dtype)
        self.stages.to(dtype)

    def walk(self, rgb: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and output of each stage."""
        x = self.stem(self.normalise(rgb))
        for name, stage in self.stages.items():
            x = stage(x)
            yield name, x

    def forward(self, rgb: Tensor) -> Tensor:
        x = self.stem(self.normalise(rgb))
        for stage in self.stages.values():
            x = stage(x)
        return x
