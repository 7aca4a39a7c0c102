"""Check a device's results against the CPU's, then time it beside careful PyTorch."""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch

from vqattack.attacks.windows import upload
from vqattack.check import baseline
from vqattack.check.bench import RandomModels, attack, scene, start, video_layout
from vqattack.config.presets import Preset, load_preset
from vqattack.errors import VqattackError
from vqattack.models.runtime import Runtime
from vqattack.planes import Layout, Planes
from vqattack.system.allocator import keep_freed_memory

LEAST_AGREEMENT = 0.95
_CHECKED = video_layout(256, 144)


def _cosine(first: torch.Tensor, second: torch.Tensor) -> float:
    a, b = (x.cpu().double().flatten() for x in (first, second))
    return float(a @ b / (a.norm() * b.norm()))


def _rgb(frames: list[Planes], models: RandomModels) -> torch.Tensor:
    return start(models, _CHECKED).budget.to_rgb(upload(frames, models.device)).cpu()


def checks(models: RandomModels, cpu: RandomModels) -> Iterator[tuple[str, bool]]:
    """Yield each finding, and whether it is as it should be."""
    frames, ic2vqa, instant = scene(_CHECKED, 2), load_preset(), load_preset("instant")
    clean = _rgb(frames, cpu).clamp(0, 1)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)).sign()
    moved = (clean + noise * 4 / 255).clamp(0, 1).requires_grad_()
    objectives = ic2vqa.method.cosines(start(models, _CHECKED))
    for objective, network in zip(
        objectives, baseline.surrogates(cpu.resnet, cpu.tower), strict=True
    ):
        reference = objective.reference(clean.to(models.device))
        _, ours = objective.gradient(moved.detach().to(models.device), reference)
        (plain,) = torch.autograd.grad(baseline.cross_layer(network(moved), network(clean)), moved)
        cosine = _cosine(ours, plain)
        yield (
            f"gradient of {objective.label}: cosine {cosine:.4f} with the CPU's",
            cosine > LEAST_AGREEMENT,
        )
    short = ic2vqa.changed(iters=2)
    here, there = (_rgb(attack(short, start(m, _CHECKED), frames), m) for m in (models, cpu))
    change = float((here - _rgb(frames, cpu)).abs().max()) * 255
    yield f"{short.name}: largest change {change:.2f} levels, of a budget of 10", 3 < change < 10.6
    ours_moved, cpu_moved = (
        float(objectives[-1].between(*(x.to(models.device) for x in (clean, y.clamp(0, 1)))).mean())
        for y in (here, there)
    )
    yield (
        f"{short.name}: cosine {ours_moved:.5f}, and {cpu_moved:.5f} on the CPU",
        abs(ours_moved - cpu_moved) < 0.2 * (1 - cpu_moved),
    )
    planes = [
        np.stack([f[0] for f in attack(instant, start(m, _CHECKED), frames)]) for m in (models, cpu)
    ]
    apart = int(np.abs(planes[0].astype(int) - planes[1]).max())
    yield f"instant: at most {apart} codes from the CPU's frames", apart <= 1


def frames_per_second(preset: Preset, models: RandomModels, layout: Layout, frames: int) -> float:
    """Time whole windows, after two that set up kernels or compile them."""
    window = min(preset.method.window(start(models, layout)), frames)
    preset = preset.with_keys(window=window)
    attack(preset, start(models, layout), scene(layout, 2 * window))
    clip = scene(layout, frames // window * window)
    started = time.perf_counter()
    attack(preset, start(models, layout), clip)
    return len(clip) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vqattack.check", description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", help="WxH (default: 1920x1080 on a GPU, else 480x270)")
    parser.add_argument("--frames", type=int, help="to time (default: 60 on a GPU, else 6)")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    keep_freed_memory()
    models = RandomModels(Runtime(options.device, options.precision, options.compile))
    device, gpu = models.device, models.device.type != "cpu"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    width, height = map(int, (options.size or ("1920x1080" if gpu else "480x270")).split("x"))
    print(f"{name}, torch {torch.__version__}, surrogates in {models.dtype}")
    for finding, right in checks(models, RandomModels(Runtime("cpu", "full"))):
        print(finding, flush=True)
        if not right:
            sys.exit("FAILED: vqattack's results are not right on this device")
    layout, frames = video_layout(width, height), options.frames or (60 if gpu else 6)
    instant = frames_per_second(load_preset("instant"), models, layout, frames)
    print(f"instant at {width}x{height}: {instant:.3g} frames/s")
    ours = frames_per_second(load_preset(), models, layout, frames)
    networks = baseline.surrogates(models.resnet.to(device), models.tower.to(device))
    plain = 1 / baseline.seconds_per_frame(networks, (width, height), device, models.dtype)
    print(f"IC2VQA: {ours:.3g} frames/s, {ours / plain:.1f} times careful PyTorch's {plain:.3g}")


if __name__ == "__main__":
    try:
        main()
    except VqattackError as error:
        sys.exit(f"vqattack: {error.message}")
