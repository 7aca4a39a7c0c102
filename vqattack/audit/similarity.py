"""How alike the surrogates' layers are to those of the targets' backbone (the paper's Figure 5)."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vqattack.attacks.library import Library
from vqattack.audit.grid import Grid
from vqattack.batch.discovery import Video
from vqattack.errors import InputError
from vqattack.models.networks import load_network, load_pooled
from vqattack.models.table import MODELS, STAGES, TARGET_BACKBONE
from vqattack.models.tuned.resnet import means
from vqattack.system.hardware import own_state
from vqattack.video.read.source import Source

CROPS, SIDE = 128, 224


def linear_cka(first: Tensor, second: Tensor) -> float:
    """Centred kernel alignment (Kornblith et al. 2019) of two (samples, features) matrices."""
    centred = [x.double() - x.double().mean(0) for x in (first, second)]
    grams = [(x @ x.T).flatten() for x in centred]
    return float(grams[0] @ grams[1] / (grams[0].norm() * grams[1].norm()))


def _crops(grid: Grid, videos: Sequence[Video]) -> Iterator[Tensor]:
    random = torch.Generator().manual_seed(grid.seed)
    chosen = videos[:: -(-len(videos) // CROPS)]
    for video in chosen:
        with suppress(InputError), Source(Path(video.path), grid.reading) as source:
            stored = torch.from_numpy(source.first.picture.rgb).permute(2, 0, 1)
            frame = source.layout.orientation.upright(stored)
            rows, columns = (min(SIDE, max(n * 3 // 4, 1)) for n in frame.shape[1:])
            for _ in range(CROPS // len(chosen)):
                top, left = (
                    int(torch.randint(room + 1, (), generator=random))
                    for room in (frame.shape[1] - rows, frame.shape[2] - columns)
                )
                yield frame[None, :, top : top + rows, left : left + columns] / 255


def _reader(name: str, library: Library) -> Callable[[Tensor], Iterator[tuple[str, Tensor]]]:
    """Return a function from a crop to each of a model's taps."""
    weights, taps = library.runtime.weights, [tap for tap in MODELS[name].taps if tap != "score"]
    if set(taps) == set(STAGES):
        return load_pooled(name, STAGES, weights).trunk.to(library.device).walk
    networks = {tap: load_network(name, tap, weights).to(library.device) for tap in taps}
    return lambda crop: ((tap, network(crop)) for tap, network in networks.items())


def layer_similarity(grid: Grid, videos: Sequence[Video], library: Library) -> dict[str, Any]:
    """Return the CKA of each surrogate layer with each target layer, over crops of the clips."""
    used = [s.name for attack in grid.attacks for s in attack.surrogates if s.built_in]
    surrogates = [name for name in dict.fromkeys(used) if MODELS[name].family != "head"]
    features: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    with own_state(library.device), torch.no_grad():
        crops = [crop.to(library.device) for crop in _crops(grid, videos)]
        for name in dict.fromkeys([TARGET_BACKBONE, *surrogates]):
            read = _reader(name, library)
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
