"""Seconds to score a clip with VSFA and MDTVSFA: twice in plain PyTorch, and once with ours."""

import time
from pathlib import Path

import av
import timm
import torch

from benchmarks.baseline import normalised
from vqattack import Reading, Runtime
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import score_video
from vqattack.models.networks import load_head
from vqattack.models.preprocess import IMAGENET

METRICS = ("vsfa", "mdtvsfa")


@torch.no_grad()
def plain(clip: str) -> float:
    backbone, heads = timm.create_model("resnet50").eval(), [load_head(m, {}) for m in METRICS]
    started = time.perf_counter()
    for head in heads:
        features = []
        with av.open(clip) as video:
            for frame in video.decode(video=0):
                rgb = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)
                maps = backbone.forward_features(normalised(rgb[None].contiguous() / 255, IMAGENET))
                features.append(torch.cat([maps.mean((2, 3)), maps.std((2, 3))], dim=1))
        head.score(head.advance(torch.stack(features), None)[0])
    return time.perf_counter() - started


def tuned(clip: str) -> float:
    panel, started = Panel(METRICS, Runtime("cpu")), time.perf_counter()
    score_video(panel, Path(clip), Reading())
    return time.perf_counter() - started
