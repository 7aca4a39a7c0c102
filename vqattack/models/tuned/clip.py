"""CLIP's visual tower, tuned for input gradients."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.models.preprocess import CLIP, Normalise, ResizeAndCrop
from vqattack.models.state import State, assemble, under
from vqattack.models.tuned.frozen import Linear

SIDE, PATCH, WIDTH, LAYERS, HEADS, OUTPUTS = 224, 32, 768, 12, 12, 512
QUICK_GELU = 1.702


def _norm(state: State, name: str) -> nn.Module:
    return assemble(lambda: nn.LayerNorm(WIDTH), under(state, f"{name}."))


class _Block(nn.Module):
    def __init__(self, state: State, *, class_token_only: bool) -> None:
        super().__init__()
        self.kept = slice(1) if class_token_only else slice(None)
        self.norm1, self.norm2 = _norm(state, "ln_1"), _norm(state, "ln_2")
        self.qkv = Linear(state["attn.in_proj_weight"], state["attn.in_proj_bias"])
        self.out = Linear(state["attn.out_proj.weight"], state["attn.out_proj.bias"])
        self.up = Linear(state["mlp.c_fc.weight"], state["mlp.c_fc.bias"])
        self.down = Linear(state["mlp.c_proj.weight"], state["mlp.c_proj.bias"])

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, HEADS, -1)).transpose(1, 3).unbind(2)
        attended = F.scaled_dot_product_attention(q[:, :, self.kept], k, v)
        x = x[:, self.kept] + self.out(attended.transpose(1, 2).flatten(2))
        # QuickGELU is a scaled SiLU, which has a kernel of its own.
        hidden = F.silu(self.up(self.norm2(x)) * QUICK_GELU)
        return x + self.down(hidden.div_(QUICK_GELU))


class _Encoder(nn.Module):
    first: Tensor
    positions: Tensor

    def __init__(self, state: State) -> None:
        super().__init__()
        self.embed = Linear(state["conv1.weight"].flatten(1))
        self.register_buffer("first", state["class_embedding"].view(1, 1, WIDTH))
        self.register_buffer("positions", state["positional_embedding"])
        self.layers = nn.Sequential(
            _norm(state, "ln_pre"),
            *(
                _Block(
                    under(state, f"transformer.resblocks.{n}."), class_token_only=n == LAYERS - 1
                )
                for n in range(LAYERS)
            ),
            _norm(state, "ln_post"),
            Linear(state["proj"].T),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels.to(self.first.dtype)
        patches = F.pixel_unshuffle(x, PATCH).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first.expand(len(x), -1, -1), self.embed(patches)], dim=1)
        return self.layers(tokens + self.positions)[:, 0]


class Tower(nn.Sequential):
    """ViT-B/32 from open_clip's tensors: RGB in [0, 1] to the image embedding."""

    def __init__(self, state: State) -> None:
        super().__init__(ResizeAndCrop(SIDE, "bicubic"), Normalise(CLIP), _Encoder(state))

    def narrow(self, dtype: torch.dtype) -> None:
        """Run in a smaller type, from the first layer on."""
        self[-1].to(dtype)


def load_tower(state: State) -> Tower:
    """Build the tower from a whole CLIP checkpoint, checked against open_clip's own module."""
    from open_clip.transformer import VisionTransformer

    visual = assemble(
        lambda: VisionTransformer(SIDE, PATCH, WIDTH, LAYERS, HEADS, 4, output_dim=OUTPUTS),
        under(state, "visual."),
    )
    return Tower(visual.state_dict())
