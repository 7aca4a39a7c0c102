"""Any timm model, as the feature maps of some of its stages."""

from collections.abc import Iterator, Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.errors import UsageError, WeightsError, reason
from vqattack.models.preprocess import Normalise
from vqattack.models.table import TIMM
from vqattack.models.weights import Checkpoint


class TimmStages(nn.Module):
    """RGB in [0, 1] to the deepest of `taps`. `layerN` is timm's feature map number N."""

    def __init__(self, checkpoint: Checkpoint, taps: Sequence[str]) -> None:
        super().__init__()
        name, numbers = (
            checkpoint.model.removeprefix(TIMM),
            [int(t.removeprefix("layer")) for t in taps],
        )
        config = timm.get_pretrained_cfg(name)
        try:
            with torch.random.fork_rng(devices=[]):
                self.body = timm.create_model(
                    name,
                    pretrained=True,
                    pretrained_cfg_overlay={"file": str(checkpoint.path), "custom_load": False},
                    features_only=True,
                    **({"out_indices": numbers} if taps else {}),
                )
        except (IndexError, AssertionError):
            raise UsageError(f"{checkpoint.model} has no {taps[-1]}") from None
        except Exception as error:
            raise WeightsError(f"cannot build {checkpoint.model}: {reason(error)}") from error
        self.taps = [f"layer{number}" for number in numbers or self._all_stages()]
        self.size = config.input_size[1:] if config.fixed_input_size else None
        self.normalise = Normalise((config.mean, config.std))
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def _all_stages(self) -> list[int]:
        info = self.body.feature_info
        return [index % len(info.info) for index in info.out_indices]

    def narrow(self, dtype: torch.dtype) -> None:
        self.body.to(dtype)

    def walk(self, rgb: Tensor) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and output of each tap."""
        if self.size:
            rgb = F.interpolate(rgb, self.size, mode="bilinear", antialias=True)
        dtype = next(self.body.parameters()).dtype
        x = self.normalise(rgb).to(dtype).contiguous(memory_format=torch.channels_last)
        last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        for tap, features in zip(self.taps, self.body(x), strict=True):
            yield tap, features.permute(0, 3, 1, 2) if last else features

    def forward(self, rgb: Tensor) -> Tensor:
        return list(self.walk(rgb))[-1][1]
