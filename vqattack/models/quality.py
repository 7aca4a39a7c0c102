"""The paper's image quality models, built from pyiqa's checkpoints and cut at a tap."""

import torch
from torch import Tensor, nn

from vqattack.models.preprocess import INCEPTION, UNCHANGED, Normalise, ResizeAndCrop
from vqattack.models.state import State, assemble, load_strictly, under, without
from vqattack.models.table import STAGES
from vqattack.models.tuned.frozen import fold_batch_norms
from vqattack.models.tuned.resnet import Trunk


def spaq(state: State, tap: str) -> nn.Module:
    """Build SPAQ from its authors' `BL_release.pt`, or from pyiqa's `topiq_nr-spaq`."""
    if authors := under(state, "backbone."):
        stage = "layer4" if tap == "score" else tap
        trunk = Trunk("resnet50", authors, stage, statistics=UNCHANGED)
        if tap != "score":
            return trunk
        head = assemble(lambda: nn.Linear(2048, 1), under(authors, "fc."))
        return nn.Sequential(trunk, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    if tap != "score":
        return Trunk("resnet50", under(state, "semantic_model."), tap)
    return _Topiq(state)


class _Topiq(nn.Module):
    def __init__(self, state: State) -> None:
        from pyiqa.archs.topiq_arch import CFANet

        super().__init__()
        with torch.random.fork_rng(devices=[]):
            network = CFANet("resnet50", backbone_pretrain=False, use_ref=False, pretrained=False)
        self.network = load_strictly(network, state)

    def forward(self, rgb: Tensor) -> Tensor:
        return self.network(rgb)


class Nima(nn.Module):
    """NIMA up to its global `pool`, its `classifier`'s distribution, or its mean `score`."""

    def __init__(self, state: State, tap: str) -> None:
        import timm

        super().__init__()
        self.tap = tap
        self.prepare = nn.Sequential(ResizeAndCrop(299, "bilinear"), Normalise(INCEPTION))
        self.body = assemble(
            lambda: timm.create_model("inception_resnet_v2", features_only=True, out_indices=[-1]),
            under(state, "base_model."),
        )
        self.head = assemble(lambda: nn.Linear(1536, 10), under(state, "classifier.2."))
        fold_batch_norms(self.body)
        self.body.to(memory_format=torch.channels_last)

    def forward(self, rgb: Tensor) -> Tensor:
        x = self.prepare(rgb).contiguous(memory_format=torch.channels_last)
        pooled = self.body(x)[-1].mean((2, 3))
        if self.tap == "pool":
            return pooled
        distribution = self.head(pooled).softmax(1)
        if self.tap == "classifier":
            return distribution
        return (distribution * torch.arange(1, 11, device=rgb.device)).sum(1)


class Paq2piq(nn.Module):
    """PaQ-2-PiQ up to its `body`, its `roi_pool` over the whole frame, or its `score`."""

    def __init__(self, state: State, tap: str) -> None:
        super().__init__()
        self.tap = tap
        names = {"0": "conv1", "1": "bn1"} | {str(n): s for n, s in enumerate(STAGES, 4)}
        body = {}
        for key, value in without(state, "head.").items():
            index, _, rest = key.removeprefix("body.").partition(".")
            body[f"{names.get(index, index)}.{rest}"] = value
        self.body = Trunk("resnet18", body, "layer4", statistics=UNCHANGED)
        self.head = assemble(_paq2piq_head, under(state, "head."))

    def forward(self, rgb: Tensor) -> Tensor:
        from torchvision.ops import roi_pool

        features = self.body(rgb)
        if self.tap == "body":
            return features
        frame = rgb.new_tensor([[0, 0, rgb.shape[3], rgb.shape[2]]])
        pooled = roi_pool(features.float(), [frame] * len(rgb), (2, 2), 1 / 32)
        if self.tap == "roi_pool":
            return pooled
        return self.head(torch.cat([pooled.amax((2, 3)), pooled.mean((2, 3))], dim=1))


def _paq2piq_head() -> nn.Module:
    # The checkpoint numbers layers by position, counting pooling and dropout.
    skip = nn.Identity()
    return nn.Sequential(
        *(skip, skip, nn.BatchNorm1d(1024), skip, nn.Linear(1024, 512), nn.ReLU()),
        *(nn.BatchNorm1d(512), skip, nn.Linear(512, 1)),
    )
