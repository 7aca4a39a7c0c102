"""Our own attacks on generated frames and seeded random weights, without codecs or downloads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from vqattack.attacks.budget import Budget
from vqattack.attacks.method import Run
from vqattack.attacks.windows import stream
from vqattack.check import baseline
from vqattack.config.presets import Preset
from vqattack.models.cache import Models
from vqattack.models.runtime import Runtime
from vqattack.models.tuned.clip import Tower
from vqattack.models.tuned.resnet import Trunk
from vqattack.planes import Layout, Planes

_OPEN_CLIP_NAMES = {
    "cls_token": "class_embedding",
    "pos_embed": "positional_embedding",
    "patch_embed.proj": "conv1",
    "norm_pre": "ln_pre",
    "blocks": "transformer.resblocks",
    "norm1": "ln_1",
    "norm2": "ln_2",
    "qkv.": "in_proj_",
    "attn.proj": "attn.out_proj",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "norm.": "ln_post.",
}


class RandomModels(Models):
    """The tuned networks, on the baseline's own random weights."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.resnet, self.tower = baseline.random_networks()

    def build(self, name: str, taps: Sequence[str]) -> nn.Module:
        if name != "clip":
            return Trunk("resnet50", self.resnet.state_dict(), taps[-1])
        state = {"proj": self.tower.state_dict()["head.weight"].T}
        for key, value in self.tower.state_dict().items():
            for old, new in _OPEN_CLIP_NAMES.items():
                key = key.replace(old, new)
            state[key] = value
        return Tower(state)


def video_layout(width: int, height: int) -> Layout:
    return Layout(width, height, "yuv", subsampling=(2, 2), full_range=False)


def scene(layout: Layout, frames: int) -> list[Planes]:
    random = torch.Generator().manual_seed(0)
    shapes = [(layout.height, layout.width), *[(layout.height // 2, layout.width // 2)] * 2]
    smooth = [
        F.interpolate(torch.rand(1, 1, 9, 16, generator=random), s, mode="bicubic") for s in shapes
    ]
    planes = [(64 + 128 * plane[0, 0]).byte().numpy() for plane in smooth]
    return [tuple(np.roll(plane, step, axis=1) for plane in planes) for step in range(frames)]


def start(models: Models, layout: Layout, eps: float = 10 / 255) -> Run:
    return Run(Budget(layout, eps, models.device), models, torch.Generator().manual_seed(0))


def attack(preset: Preset, run: Run, frames: list[Planes]) -> list[Planes]:
    """From planes in host memory to planes in host memory."""
    return list(stream(preset.method.perturb, run, frames, preset.method.window(run)))
