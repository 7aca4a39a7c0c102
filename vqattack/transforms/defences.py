"""Filters that are put in front of a metric to wipe out a perturbation."""

import io
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vqattack.errors import MetricError, NoGradientError
from vqattack.models.user import UserModel
from vqattack.transforms.base import Transform, to_levels
from vqattack.transforms.filters import blur


@dataclass
class Blur(Transform):
    sigma: float

    def forward(self, rgb: Tensor) -> Tensor:
        return blur(rgb, self.sigma)


@dataclass
class Jpeg(Transform):
    quality: float
    exact_gradient = False

    def forward(self, rgb: Tensor) -> Tensor:
        file, picture = io.BytesIO(), Image.fromarray(to_levels(rgb[0]).permute(1, 2, 0).numpy())
        picture.save(file, "JPEG", quality=int(self.quality))
        decoded = torch.from_numpy(np.array(Image.open(file))).to(rgb.device)
        return decoded.permute(2, 0, 1)[None] / 255


@dataclass
class Resize(Transform):
    factor: float

    def forward(self, rgb: Tensor) -> Tensor:
        return F.interpolate(rgb, _scaled(rgb, self.factor), mode="bicubic", antialias=True)


@dataclass
class Median(Transform):
    size: float

    def forward(self, rgb: Tensor) -> Tensor:
        size = int(self.size)
        around = (
            F.pad(rgb, (size // 2,) * 4, mode="replicate").unfold(2, size, 1).unfold(3, size, 1)
        )
        # In bands, since each pixel's neighbours are copied.
        return torch.cat([band.flatten(4).median(4).values for band in around.split(64, 2)], 2)


@dataclass
class Crop(Transform):
    """Keeps a share of each side, at a random place."""

    share: float

    def forward(self, rgb: Tensor) -> Tensor:
        return random_crop(rgb, _scaled(rgb, self.share))


class UserDefence(Transform):
    def __init__(self, model: UserModel) -> None:
        self._model = model
        self.exact_gradient = model.declared("exact_gradient", True)
        self.frames_together = model.declared("frames_together", 1)

    def checksums(self) -> list[str]:
        return self._model.checksums()

    def forward(self, rgb: Tensor) -> Tensor:
        try:
            changed = self._model(rgb.clone())
        except NoGradientError:
            self.exact_gradient = False  # It leaves torch, as for NumPy, which refuses a gradient.
            return self.forward(rgb.detach())
        if changed.dim() != 4 or changed.shape[:2] != rgb.shape[:2]:
            shape = tuple(changed.shape)
            raise MetricError(f"{self._model.name} must return (frames, 3, H, W), not {shape}")
        return changed.to(rgb)


def _scaled(rgb: Tensor, factor: float) -> list[int]:
    return [max(round(side * factor), 1) for side in rgb.shape[2:]]


def random_crop(frames: Tensor, size: list[int] | tuple[int, int]) -> Tensor:
    """Cut the last two axes down to at most `size`, at a place from Python's global generator."""
    sides = zip(frames.shape[-2:], size, strict=True)
    top, left = (random.randint(0, max(side - wanted, 0)) for side, wanted in sides)
    return frames[..., top : top + size[0], left : left + size[1]]


BUILT_IN = {"blur": Blur, "jpeg": Jpeg, "resize": Resize, "median": Median, "crop": Crop}
