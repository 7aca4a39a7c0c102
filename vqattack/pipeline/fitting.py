"""Fitting quality directions on any videos. It needs no labels and no target metric."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional as F

from vqattack.errors import InputError, UsageError
from vqattack.metrics.base import View
from vqattack.models.cache import Models
from vqattack.models.directions import SPREAD, key
from vqattack.models.pooling import means
from vqattack.models.runtime import Runtime
from vqattack.models.table import STAGES, model
from vqattack.system.files import write_whole
from vqattack.system.hardware import own_state, seeded
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.transforms.defences import Jpeg, random_crop
from vqattack.transforms.filters import blur
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Reading
from vqattack.video.read.source import Source

MODELS = ("resnet18.tv_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k")
CROPS_PER_VIDEO, FRAME_STEP, CROP = 16, 15, (272, 480)

DEGRADE: dict[str, Callable[[Tensor], Tensor]] = {
    "blur": lambda x: blur(x, 1.5),
    "motion": lambda x: F.avg_pool2d(F.pad(x, (5, 5, 0, 0), mode="replicate"), (1, 11), 1),
    "jpeg": Jpeg(12),
    "noise": lambda x: x + 0.04 * torch.randn_like(x),
    "contrast": lambda x: x.mean() + 0.6 * (x - x.mean()),
    "dark": lambda x: 0.4 * x,
}


def _crops(path: Path, reading: Reading) -> Iterator[Tensor]:
    with Source(path, reading) as video:
        for frame in islice(video.frames(), 0, CROPS_PER_VIDEO * FRAME_STEP, FRAME_STEP):
            rgb = View(frame.picture, ClipFormat(video.traits), torch.device("cpu")).rgb
            yield random_crop(rgb, CROP)


def fit_directions(
    videos: Sequence[Path],
    target: Path,
    names: Sequence[str],
    runtime: Runtime,
    reading: Reading,
    progress: OnProgress = ignore,
) -> int:
    """Write a directions file, and return how many crops it was fitted on."""
    for row in map(model, names):
        if not set(STAGES) <= set(row.taps):
            raise UsageError(f"{row.name} has no stages to fit a direction on")
    models = Models(runtime)
    rows: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    with own_state(models.device), torch.no_grad(), seeded(0, models.device):
        # With no taps named, a timm model gives all of its stages.
        trunks: dict[str, Any] = {
            row.name: models.network(row.name, *(() if row.family == "timm" else STAGES[-1:]))
            for row in map(model, names)
        }
        for done, path in enumerate(videos, 1):
            for crop in _crops(path, reading):
                versions = torch.cat([crop, *(degrade(crop) for degrade in DEGRADE.values())])
                for name, trunk in trunks.items():
                    for stage, features in trunk.walk(versions.clamp(0, 1).to(models.device)):
                        rows[name, stage].append(means(features).cpu())
            progress(Progress(done, len(videos)))
    crops = min(map(len, rows.values()), default=0)
    if crops < 2:
        raise InputError(f"fitting needs more footage: it takes one frame in {FRAME_STEP}")
    fitted = {}
    for (name, stage), values in rows.items():
        clean, *degraded = torch.stack(values).unbind(1)
        # The floor keeps channels that hardly fire from dominating when steering.
        fitted[key(name, stage, SPREAD)] = clean.std(0) + 0.2 * clean.std(0).mean() + 1e-4
        for what, worse in zip(DEGRADE, degraded, strict=True):
            fitted[key(name, stage, what)] = F.normalize(clean - worse, dim=1).mean(0)
    write_whole(target, save({name: value.half() for name, value in fitted.items()}))
    return crops
