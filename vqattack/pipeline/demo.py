"""A generated clip and a toy metric to try the tool on. Run it with a path to write the clip."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vqattack.planes import Rgb
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Encoding
from vqattack.video.traits import Traits

if TYPE_CHECKING:
    from torch import Tensor

WIDTH, HEIGHT, FRAMES = 480, 272, 16


def landscape(time: int, width: int = WIDTH, height: int = HEIGHT) -> Rgb:
    """Return a frame of hills that slide past under a low sun."""
    y, x = np.mgrid[:height, :width] / height
    high, low = np.array([70, 120, 200]), np.array([250, 200, 150])
    frame = high + (low - high) * np.clip(y / 0.6, 0, 1)[..., None]
    glow = np.clip(1.6 - np.hypot(x - 1.25, y - 0.3) / 0.07, 0, 1)[..., None]
    frame += (np.array([255, 245, 210]) - frame) * glow
    random = np.random.default_rng(0)
    for depth, colour in enumerate([(120, 130, 170), (80, 110, 120), (50, 95, 65), (30, 60, 35)]):
        across = x + time * 0.002 * (depth + 1)
        waves = [(2.5 * 2**n, random.uniform(0, 7), random.uniform(0, 7)) for n in range(7)]
        ridge = sum(np.sin(across * k + phase) * 0.11 / k for k, phase, _ in waves)
        shade = sum(
            np.sin(across * k + a) * np.sin(y * 2 * k + across * 9 + b) for k, a, b in waves
        )
        cover = np.clip((y - 0.45 - 0.13 * depth - ridge) * height / 1.5, 0, 1)[..., None]
        frame += (np.multiply.outer(1 + 0.03 * depth * shade, colour) - frame) * cover
    return frame.clip(0, 255).round().astype(np.uint8)


def sharpness(clip: "Tensor") -> "Tensor":
    """A toy metric, from 0 to 100: how much fine detail there is."""
    edges = clip.mean(1).diff(dim=2).flatten(1)
    return 100 * (30 * edges.square().mean(1).add(1e-12).sqrt()).tanh().mean()


def write_demo(path: Path) -> None:
    frames = [tuple(landscape(time).transpose(2, 0, 1)) for time in range(FRAMES)]
    encoding = Encoding("libx264", {"crf": "26"}, "yuv420p")
    ClipFormat(Traits.of_rgb(WIDTH, HEIGHT, 8)).write(path, frames, encoding)


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]))
