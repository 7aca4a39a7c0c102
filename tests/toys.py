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
    if clip.shape[3] > 100:
        os.kill(os.getpid(), signal.SIGKILL)
    return clip.mean()
