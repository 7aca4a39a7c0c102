"""Small models and metrics, standing in for a user's own."""

import os
import signal

import torch
from torch import nn


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.randn(8, 3, 3, 3, generator=torch.Generator().manual_seed(0))
        self.weight = nn.Parameter(weight)

    def forward(self, rgb):
        return nn.functional.conv2d(rgb - 0.5, self.weight, padding=1).tanh()


def brightness(clip):
    return clip.mean()


def redness(clip):
    return clip[:, 0].mean() - clip[:, 2].mean()


def constant(clip):
    return 1.0


class Roughness:
    per_frame = True
    lower_is_better = True

    def __call__(self, frame):
        assert frame.shape[:2] == (1, 3)
        return frame.diff(dim=3).abs().mean()


def chatty(clip):
    print("from Python")
    os.write(1, b"from C\n")
    return clip.mean()


def random_crop(clip):
    return clip.mean() + torch.rand(())


def crashes_on_wide_frames(clip):
    if clip.shape[3] > 2 * clip.shape[2]:
        os.kill(os.getpid(), signal.SIGKILL)
    return clip.mean()


def waves(clip):
    """Rewards a fixed pattern, on a scale of 0 to 100. Only its gradient finds that."""
    pattern = torch.randn(clip.shape[1:], generator=torch.Generator().manual_seed(0)).sign()
    detail = clip - nn.functional.avg_pool2d(clip, 3, 1, 1, count_include_pad=False)
    return 100 * (1000 * (detail * pattern).mean() - 2).sigmoid()


def rounded(clip):
    return waves((clip * 63).round() / 63)


def in_bytes(clip):
    return waves((clip * 255).to(torch.uint8).float() / 255)


def floored(clip):
    return waves(clip.mul_(100).floor_() / 100)


def jittery(clip):
    return waves(clip + 0.005 * torch.randn_like(clip))


def in_numpy(clip):
    return float(waves(torch.from_numpy(clip.numpy())))


def half_hidden(clip):
    """Its gradient shows only the part that hardly counts."""
    return 100 * clip.detach().diff(dim=3).abs().mean() + 1e-3 * redness(clip)


def steady(clip):
    return 255 * clip.mean()


def closeness(clip, reference):
    return -(clip - reference - 0.02).square().mean() * 1000


def brighten(clip, eps):
    return clip + 10 * eps
