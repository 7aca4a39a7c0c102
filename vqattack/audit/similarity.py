"""How alike the surrogates' layers are to those of the targets' backbone (the paper's Figure 5)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vqattack.audit.grid import Grid
from vqattack.batch.discovery import Video
from vqattack.errors import InputError
from vqattack.metrics.base import View
from vqattack.models.cache import Models
from vqattack.models.pooling import means
from vqattack.models.table import MODELS, STAGES, TARGET_BACKBONE
from vqattack.system.hardware import own_state, seeded
from vqattack.transforms.defences import random_crop
from vqattack.video.clips import ClipFormat
from vqattack.video.read.source import Source

CROPS, SIDE = 128, 224


def linear_cka(first: Tensor, second: Tensor) -> float:
    """Centred kernel alignment (Kornblith et al. 2019) of two (samples, features) matrices."""
    centred = [x.double() - x.double().mean(0) for x in (first, second)]
    grams = [(x @ x.T).flatten() for x in centred]
    return float(grams[0] @ grams[1] / (grams[0].norm() * grams[1].norm()))


def _crops(grid: Grid, videos: Sequence[Video], device: torch.device) -> Iterator[Tensor]:
    chosen = videos[:: -(-len(videos) // CROPS)]
    for video in chosen:
        with suppress(InputError), Source(Path(video.path), grid.reading) as source:
            frame = View(source.first.picture, ClipFormat(source.traits), device).rgb
            size = [min(SIDE, max(side * 3 // 4, 1)) for side in frame.shape[2:]]
            yield from (random_crop(frame, size) for _ in range(CROPS // len(chosen)))


def _reader(name: str, models: Models) -> Callable[[Tensor], Iterator[tuple[str, Tensor]]]:
    """Return a function from a crop to each of a model's taps."""
    taps = [tap for tap in MODELS[name].taps if tap != "score"]
    if set(taps) == set(STAGES):
        trunk: Any = models.network(name, STAGES[-1])
        return trunk.walk
    return lambda crop: ((tap, models.network(name, tap)(crop)) for tap in taps)


def layer_similarity(grid: Grid, videos: Sequence[Video], models: Models) -> dict[str, Any]:
    """Return the CKA of each surrogate layer with each target layer, over crops of the clips."""
    used = [s.name for each in grid.attacks.values() for s in getattr(each, "surrogates", ())]
    surrogates = [n for n in dict.fromkeys(used) if n in MODELS and MODELS[n].family != "head"]
    features: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    with own_state(models.device), torch.no_grad(), seeded(grid.seed, models.device):
        crops = list(_crops(grid, videos, models.device))
        for name in dict.fromkeys([TARGET_BACKBONE, *surrogates]):
            read = _reader(name, models)
            for crop in crops:
                for tap, x in read(crop):
                    features[name, tap].append((means(x) if x.dim() == 4 else x).cpu())
    matrices = {key: torch.cat(rows) for key, rows in features.items()}
    rows = [key for key in matrices if key[0] in surrogates]
    return {
        "crops": len(crops),
        "surrogates": [" ".join(key) for key in rows],
        "targets": list(STAGES),
        "cka": [
            [linear_cka(matrices[key], matrices[TARGET_BACKBONE, s]) for s in STAGES]
            for key in rows
        ],
    }
