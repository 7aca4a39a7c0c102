"""Check the optimiser on a device, then time it beside the baseline.

    python -m benchmarks.optimiser [--device cuda] [--size 1920x1080] [--compile]

It needs only torch and timm: weights are seeded and random, and frames go from 8-bit planes in
host memory and back, without codecs.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import baseline
from vqattack.attacks.budget import Budget
from vqattack.attacks.gradient import gradient_attack
from vqattack.attacks.library import Library
from vqattack.attacks.windows import Run, stream, upload
from vqattack.config.presets import Surrogate, load_preset
from vqattack.config.settings import Runtime
from vqattack.models.tuned.clip import Tower
from vqattack.models.tuned.resnet import Trunk
from vqattack.planes import Layout, Planes
from vqattack.system.hardware import reusing_memory
from vqattack.system.progress import ignore

LEAST_AGREEMENT = 0.95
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


class RandomLibrary(Library):
    """The tuned networks, on the baseline's own random weights."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.resnet, self.tower = baseline.random_networks()

    def build(self, surrogate: Surrogate, smooth: bool) -> nn.Module:
        if surrogate.name != "clip":
            return Trunk("resnet50", self.resnet.state_dict(), "layer1")
        state = {"proj": self.tower.state_dict()["head.weight"].T}
        for key, value in self.tower.state_dict().items():
            for old, new in _OPEN_CLIP_NAMES.items():
                key = key.replace(old, new)
            state[key] = value
        return Tower(state)


def scene(layout: Layout, frames: int) -> Iterator[Planes]:
    random = torch.Generator().manual_seed(0)
    shapes = [(layout.height, layout.width), *[(layout.height // 2, layout.width // 2)] * 2]
    smooth = [
        F.interpolate(torch.rand(1, 1, 9, 16, generator=random), s, mode="bicubic") for s in shapes
    ]
    planes = [(64 + 128 * plane[0, 0]).byte().numpy() for plane in smooth]
    for time_step in range(frames):
        yield tuple(np.roll(plane, time_step, axis=1) for plane in planes)


def agreements(library: RandomLibrary, layout: Layout) -> dict[str, float]:
    """Return the cosine between each tuned gradient and the baseline's float32 one."""
    budget, device = Budget(layout, 10 / 255, library.device), library.device
    clean = budget.to_rgb(upload(list(scene(layout, 2)), device)).clamp(0, 1)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)).sign()
    moved = (clean + noise.to(device) * 4 / 255).clamp(0, 1)
    objectives = library.objectives(load_preset(), layout)
    plain = baseline.surrogates(library.resnet.to(device), library.tower.to(device))
    found = {}
    for objective, network in zip(objectives, plain, strict=True):
        _, tuned = objective.gradient(moved, objective.reference(clean))
        rgb = moved.clone().requires_grad_()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            loss = baseline.cross_layer(network(rgb), network(clean).detach())
            (wanted,) = torch.autograd.grad(loss, rgb)
        found[objective.label] = _cosine(tuned, wanted)
    return found


def _cosine(first: Tensor, second: Tensor) -> float:
    a, b = (x.cpu().double().flatten() for x in (first, second))
    return float(a @ b / (a.norm() * b.norm()))


def attack(library: Library, layout: Layout, frames: list[Planes]) -> list[Planes]:
    preset = load_preset()
    budget = Budget(layout, preset.eps, library.device)
    run = Run(preset, budget, library.objectives(preset, layout), torch.Generator(), ignore)
    with reusing_memory():
        return list(stream(gradient_attack, run, frames))


def largest_change(layout: Layout, before: list[Planes], after: list[Planes]) -> float:
    cpu = torch.device("cpu")
    clean, changed = (Budget(layout, 0, cpu).to_rgb(upload(f, cpu)) for f in (before, after))
    return float((changed - clean).abs().max()) * 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", default="1920x1080")
    parser.add_argument("--frames", type=int, default=64)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    width, height = map(int, options.size.split("x"))
    layout = Layout(width, height, "yuv", subsampling=(2, 2), full_range=False)
    library = RandomLibrary(Runtime(options.device, options.precision, options.compile))
    device = library.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    print(f"{name}, torch {torch.__version__}, networks in {library.dtype}, {options.size}")

    found = agreements(library, layout)
    for label, cosine in found.items():
        print(f"gradient of {label} against the baseline's: cosine {cosine:.4f}")
    frames = list(scene(layout, options.frames))
    started = time.perf_counter()
    change = largest_change(layout, frames[:2], attack(library, layout, frames[:8])[:2])
    print(f"first window {time.perf_counter() - started:.1f} s; largest change {change:.2f} levels")
    if min(found.values()) < LEAST_AGREEMENT or not 5 < change < 10.6:
        sys.exit("FAILED: the optimiser is not right on this device")

    started = time.perf_counter()
    attack(library, layout, frames)
    ours = (time.perf_counter() - started) / len(frames)
    plain = baseline.seconds_per_frame(width, height, str(device))
    print(f"vqattack {1 / ours:.3g} frames/s, baseline {1 / plain:.3g}: {plain / ours:.1f} times")


if __name__ == "__main__":
    main()
