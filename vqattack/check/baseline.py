"""IC2VQA in careful PyTorch, against which every speed ratio is measured.

Eager mode, RGB, frozen weights, ResNet-50 cut at `layer1` and channels last, clean features
computed once, and four frames at a time.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.models.preprocess import CLIP, IMAGENET, Statistics

FRAMES_AT_A_TIME = 4

Surrogate = Callable[[Tensor], Tensor]


def normalised(rgb: Tensor, statistics: Statistics) -> Tensor:
    mean, std = rgb.new_tensor(statistics).view(2, 3, 1, 1)
    return (rgb - mean) / std


def cut(resnet: Any, stages: int) -> Surrogate:
    layers = [resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool]
    layers += [getattr(resnet, f"layer{number}") for number in range(1, stages + 1)]
    network = nn.Sequential(*layers).requires_grad_(False).to(memory_format=torch.channels_last)
    return lambda rgb: network(
        normalised(rgb, IMAGENET).contiguous(memory_format=torch.channels_last)
    )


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
        tower = timm.create_model("vit_base_patch32_clip_quickgelu_224", num_classes=512)
    return resnet.eval(), tower.eval()


def surrogates(resnet: nn.Module, tower: nn.Module) -> list[Surrogate]:
    return [with_clip_preprocessing(tower.requires_grad_(False)), cut(resnet, 1)]


def cross_layer(features: Tensor, clean: Tensor) -> Tensor:
    # Flattened in the order of memory, so that channels last costs no copy.
    a, b = (x.movedim(1, -1).flatten(1).float() for x in (features, clean))
    return (torch.linalg.vecdot(a, b) / (a.norm(dim=1) * b.norm(dim=1))).mean()


def attack(
    frames: Tensor,
    networks: Sequence[Surrogate],
    iterations: int,
    dtype: torch.dtype,
    on_iteration: Callable[[], None] = lambda: None,
    eps: float = 10 / 255,
) -> Tensor:
    narrow = torch.autocast(frames.device.type, dtype, enabled=dtype != torch.float32)
    with torch.no_grad(), narrow:
        clean = [network(frames) for network in networks]
    delta = torch.full_like(frames, 1 / 255, requires_grad=True)
    adam = torch.optim.Adam([delta], lr=eps / 4)
    on_iteration()
    for _ in range(iterations):
        for network, wanted in zip(networks, clean, strict=True):
            with narrow:
                features = network((frames + delta).clamp(0, 1))
            steps = (delta[1:] - delta[:-1]).flatten(1)
            loss = cross_layer(features, wanted) + steps.norm(dim=1).mean() / steps.shape[1] ** 0.5
            adam.zero_grad()
            (loss * delta.numel()).backward()
            adam.step()
            with torch.no_grad():
                delta.clamp_(-eps, eps)
        on_iteration()
    return (frames + delta.detach()).clamp(0, 1)


def seconds_per_frame(
    networks: Sequence[Surrogate], size: tuple[int, int], device: torch.device, dtype: torch.dtype
) -> float:
    """Time two iterations after a warm-up, and scale to the attack's ten."""
    frames, marks = torch.rand(FRAMES_AT_A_TIME, 3, size[1], size[0], device=device), []

    def mark() -> None:
        frames[0, 0, 0, 0].item()  # Waits for a GPU.
        marks.append(time.perf_counter())

    attack(frames, networks, 1, dtype)
    mark()
    attack(frames, networks, 2, dtype, mark)
    return (marks[1] - marks[0] + 10 * (marks[3] - marks[1]) / 2) / FRAMES_AT_A_TIME
