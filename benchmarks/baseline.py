"""IC2VQA as one would first write it in PyTorch. Every speed ratio is against this.

Float32 RGB, eager mode, whole networks with a forward hook, weight gradients left on, clean
features computed once, four frames at a time. It needs only torch and timm.
"""

import time
from collections.abc import Callable, Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.models.preprocess import CLIP, IMAGENET, Statistics
from vqattack.system.hardware import reusing_memory

FRAMES_AT_A_TIME = 4
TIMM_CLIP = "vit_base_patch32_clip_quickgelu_224"

Surrogate = Callable[[Tensor], Tensor]


def normalised(rgb: Tensor, statistics: Statistics) -> Tensor:
    mean, std = rgb.new_tensor(statistics).view(2, 3, 1, 1)
    return (rgb - mean) / std


def hooked(network: nn.Module, layer: str) -> Surrogate:
    outputs: list[Tensor] = []
    network.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2]))

    def features(rgb: Tensor) -> Tensor:
        network(normalised(rgb, IMAGENET))
        return outputs.pop()

    return features


def with_clip_preprocessing(tower: nn.Module) -> Surrogate:
    def features(rgb: Tensor) -> Tensor:
        size = [int(224 * side / min(rgb.shape[2:])) for side in rgb.shape[2:]]
        resized = F.interpolate(rgb, size, mode="bicubic", antialias=True)
        top, left = (round((side - 224) / 2) for side in size)
        return tower(normalised(resized[:, :, top : top + 224, left : left + 224], CLIP))

    return features


def random_networks() -> tuple[nn.Module, nn.Module]:
    """Return ResNet-50 and CLIP's tower on seeded random weights, which cost the same to run."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        resnet = timm.create_model("resnet50", zero_init_last=False)
        return resnet.eval(), timm.create_model(TIMM_CLIP, num_classes=512).eval()


def surrogates(resnet: nn.Module, tower: nn.Module) -> list[Surrogate]:
    return [with_clip_preprocessing(tower), hooked(resnet, "layer1")]


def cross_layer(features: Tensor, clean: Tensor) -> Tensor:
    return F.cosine_similarity(features.flatten(1), clean.flatten(1)).mean()


def attack(
    frames: Tensor,
    networks: Sequence[Surrogate],
    eps: float,
    iterations: int,
    on_iteration: Callable[[], None] = lambda: None,
) -> Tensor:
    with torch.no_grad():
        clean = [network(frames) for network in networks]
    delta = torch.full_like(frames, 1 / 255, requires_grad=True)
    adam = torch.optim.Adam([delta], lr=eps / 4)
    on_iteration()
    for _ in range(iterations):
        for network, features in zip(networks, clean, strict=True):
            loss = cross_layer(network((frames + delta).clamp(0, 1)), features)
            steps = (delta[1:] - delta[:-1]).flatten(1)
            loss = loss + steps.norm(dim=1).mean() / steps.shape[1] ** 0.5
            adam.zero_grad()
            (loss * delta.numel()).backward()
            adam.step()
            with torch.no_grad():
                delta.clamp_(-eps, eps)
        on_iteration()
    return (frames + delta.detach()).clamp(0, 1)


def with_our_allocator(width: int, height: int) -> float:
    """Time the baseline on a CPU with vqattack's glibc settings, to show what they are worth."""
    with reusing_memory():
        return seconds_per_frame(width, height, "cpu")


def seconds_per_frame(width: int, height: int, device: str, iterations: int = 10) -> float:
    """Time a few iterations after a warm-up, and scale to a whole attack."""
    networks = surrogates(*(network.to(device) for network in random_networks()))
    frames = torch.rand(FRAMES_AT_A_TIME, 3, height, width, device=device)
    marks: list[float] = []

    def mark() -> None:
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
        marks.append(time.perf_counter())

    attack(frames, networks, 10 / 255, 1)
    mark()
    attack(frames, networks, 10 / 255, 3, mark)
    clean_features, iteration = marks[1] - marks[0], (marks[-1] - marks[1]) / 3
    return (clean_features + iterations * iteration) / FRAMES_AT_A_TIME
