"""Noticing that a user's metric or model has changed, however the change was made.

Its code and tensors are compared by checksum. Whatever else it loads or runs shows in its
scores for a fixed clip.
"""

import math
import secrets
from contextlib import suppress

import numpy as np
import torch

from vqattack.config.identity import Behaviour
from vqattack.config.presets import Preset
from vqattack.errors import MetricError
from vqattack.metrics.base import Metric, VideoInfo
from vqattack.metrics.loading import load_metric
from vqattack.metrics.names import is_built_in
from vqattack.metrics.panel import Panel, score_pictures
from vqattack.models import imports
from vqattack.models.cache import Models
from vqattack.models.imports import Spec
from vqattack.pipeline.demo import landscape
from vqattack.planes import Picture
from vqattack.system.files import sha256
from vqattack.system.hardware import own_state, seeded
from vqattack.system.serial import digest
from vqattack.transforms.loading import load_transform
from vqattack.video.clips import ClipFormat
from vqattack.video.traits import Traits

_PROBES = ((4, 128, 96), (64, 640, 360))
"""Frames, width and height. The larger clip is for metrics that refuse the smaller."""


def of_metric(spec: Spec, models: Models, defence: Spec | None = None) -> Behaviour:
    metric = load_metric(spec, models, defence)
    if is_built_in(spec) and (defence is None or not load_transform(defence, models).checksums()):
        return Behaviour("", [])
    return models.once(lambda: _probed(metric, models), "behaviour", metric)


def of_attack(preset: Preset, models: Models, defence: Spec | None = None) -> Behaviour:
    method, parts = preset.method, []
    surrogates = getattr(method, "surrogates", ())
    features = [each.model for each in surrogates if not each.is_metric]
    for spec in (*method.models, *filter(None, [method.queried])):
        if spec not in features:
            parts.append(of_metric(spec, models, defence))
        elif not is_built_in(spec):
            parts.append(_of_features(spec, models))
    if preset.is_users_own:
        files = imports.source_files(getattr(method, "function", method))
        parts.append(Behaviour(digest(sorted(map(sha256, files))), []))
    return Behaviour.joined(parts)


def _clip(frames: int, width: int, height: int) -> list[list[Picture]]:
    """Return a noisy clip and its reference."""
    clean = np.stack([landscape(4 * time, width, height) for time in range(frames)])
    noisy = (clean + np.random.default_rng(0).integers(-9, 10, clean.shape)).clip(0, 255)
    sides = (noisy.astype(np.uint8), clean)
    return [[Picture(tuple(rgb.transpose(2, 0, 1)), rgb) for rgb in side] for side in sides]


def _probed(metric: Metric, models: Models) -> Behaviour:
    panel, checksum = Panel({metric.name: metric}, models.device), digest(metric.checksums())
    for frames, width, height in _PROBES:
        video = VideoInfo(ClipFormat(Traits.of_rgb(width, height, 8)), True, length=frames.__int__)
        with suppress(MetricError):
            noisy, clean = _clip(frames, width, height)
            first, again, plain = (
                score_pictures(panel, video, side, clean)[0].score for side in (noisy, noisy, clean)
            )
            # A program that is random in itself can be told only by its files.
            steady = math.isclose(first, again, rel_tol=1e-6)
            return Behaviour(checksum, [x for x in (first, plain) if steady and math.isfinite(x)])
    return Behaviour(secrets.token_hex(), [])


def _of_features(spec: Spec, models: Models) -> Behaviour:
    model, device = models.user_model(spec), models.device
    rgb = torch.from_numpy(landscape(0, 224, 224)).to(device).permute(2, 0, 1)[None] / 255
    with suppress(MetricError), own_state(device), torch.no_grad(), seeded(0, device):
        return Behaviour(digest(model.checksums()), [float(model(rgb.contiguous()).abs().mean())])
    return Behaviour(digest(model.checksums()), [])
