"""Seconds that careful PyTorch takes, on the real architectures. Run each in a fresh process."""

import time

import av
import timm
import torch
from open_clip.transformer import QuickGELU, VisionTransformer

from vqattack import keep_freed_memory
from vqattack.check import baseline
from vqattack.models.networks import load_network


def ic2vqa(width: int, height: int, dtype: str) -> float:
    """Return the seconds for a frame."""
    keep_freed_memory()
    tower = VisionTransformer(224, 32, 768, 12, 12, 4, output_dim=512, act_layer=QuickGELU)
    networks = baseline.surrogates(baseline.random_networks()[0], tower.eval())
    cpu = torch.device("cpu")
    return baseline.seconds_per_frame(networks, (width, height), cpu, getattr(torch, dtype))


@torch.no_grad()
def scoring(clip: str) -> float:
    """Return the seconds for a frame of VSFA and MDTVSFA, which share one pass of the backbone."""
    keep_freed_memory()
    backbone = baseline.cut(timm.create_model("resnet50").eval(), 4)
    heads, features = [load_network(name, ["score"], {}) for name in ("vsfa", "mdtvsfa")], []
    started = time.perf_counter()
    with av.open(clip) as video:
        for frame in video.decode(video=0):
            rgb = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)
            maps = backbone(rgb[None] / 255)
            features.append(torch.cat([maps.mean((2, 3)), maps.std((2, 3))], dim=1))
    for head in heads:
        head.score(head.advance(torch.stack(features), None)[0])
    return (time.perf_counter() - started) / len(features)
