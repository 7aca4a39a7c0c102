"""A trip through a video encoder and back."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vqattack.planes import Planes
from vqattack.transforms.base import Transform, to_levels
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Encoding
from vqattack.video.traits import Traits


@dataclass
class Codec(Transform):
    encoding: Encoding
    exact_gradient = False
    frames_together = 48

    def on_planes(self, frames: list[Planes], clip: ClipFormat) -> list[Planes]:
        """Encode a video's own planes, as its delivery would."""
        return clip.after_encoding(frames, self.encoding)

    def forward(self, rgb: Tensor) -> Tensor:
        clip = ClipFormat(Traits.of_rgb(rgb.shape[3], rgb.shape[2], 8))
        even = rgb.shape[2] % 2 == rgb.shape[3] % 2 == 0
        usual = replace(self.encoding, pixel_format="yuv420p" if even else None)
        decoded = clip.after_encoding([tuple(frame) for frame in to_levels(rgb).numpy()], usual)
        return torch.from_numpy(np.array(decoded)).to(rgb.device) / 255
