"""The network of the one-pass attacks: luma in, and a change of luma out."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from vqattack.errors import WeightsError
from vqattack.models.state import load_strictly

BLOCK, WIDTH, TILE, DILATION = 4, 16, 16, 3
AREA = BLOCK**2


class Filter(nn.Module):
    """Three convolutions over blocks of pixels, a plain 9x9 filter and a learned texture.

    It sees luma in units of the budget, so that one set of weights serves every budget.
    """

    def __init__(self) -> None:
        super().__init__()
        spread = (9 * WIDTH) ** -0.5
        # Kernels are kept as matrices, which is how Muon takes them.
        self.first = nn.Parameter(torch.empty(WIDTH, 9 * AREA).uniform_(-spread, spread))
        self.middle = nn.Parameter(torch.empty(WIDTH, 9 * WIDTH).uniform_(-spread, spread))
        self.last = nn.Parameter(torch.zeros(AREA, 9 * WIDTH))
        self.biases = nn.Parameter(torch.zeros(3, WIDTH))
        self.linear = nn.Parameter(torch.zeros(1, 81))
        self.texture = nn.Parameter(torch.zeros(2, TILE, 1, TILE, WIDTH))

    def forward(self, luma: Tensor, grey: float, budget: float) -> Tensor:
        """Return the change as shares of the budget, in blocks. All three are in one unit."""
        rows, columns = (-side % (BLOCK * TILE) + BLOCK for side in luma.shape[1:])
        x = _to_blocks(F.pad(luma, (BLOCK, columns, BLOCK, rows), mode="replicate"))
        x = x.float().sub_(grey).div_(2 * budget).permute(0, 3, 1, 2)
        hidden = _plus_tile(
            F.conv2d(x, _kernel(_for_detail(self.first))), self.texture[0] + self.biases[0]
        )
        hidden = F.conv2d(
            hidden.relu_(), _kernel(self.middle), self.biases[1], 1, DILATION, DILATION
        )
        y = F.conv2d(hidden.relu_(), _kernel(self.last), None, 1, 1)
        y += F.conv2d(x, _on_blocks(_for_detail(self.linear).view(1, 9, 9)))
        return _plus_tile(y, self.texture[1] / 2 + self.biases[2]).tanh_().permute(0, 2, 3, 1)

    def shares(self, luma: Tensor, eps: float) -> Tensor:
        """Take luma in [0, 1], (frames, height, width), and return shares in the same shape."""
        return _from_blocks(self(luma, 0.5, eps), luma.shape)

    @torch.no_grad()
    def codes(self, luma: Tensor, grey: float, budget: int) -> Tensor:
        """Take luma in whole codes, and return the change in whole codes."""
        whole = torch.int8 if budget < 128 else torch.int32
        return _from_blocks(self(luma, grey, budget).mul_(budget).round_().to(whole), luma.shape)


def _kernel(matrix: Tensor) -> Tensor:
    return matrix.view(len(matrix), 3, 3, -1).permute(0, 3, 1, 2)


def _for_detail(matrix: Tensor) -> Tensor:
    """Make kernels nearly blind to brightness, which would otherwise drown the detail."""
    return matrix - 0.95 * matrix.mean(1, keepdim=True)


def _on_blocks(kernel: Tensor) -> Tensor:
    """Turn a 9x9 kernel on pixels into the 3x3 ones that do the same on blocks."""
    places = [(x, BLOCK - 1 - x, y, BLOCK - 1 - y) for y in range(BLOCK) for x in range(BLOCK)]
    return F.pixel_unshuffle(torch.stack([F.pad(kernel, place) for place in places]), BLOCK)


def _plus_tile(features: Tensor, tile: Tensor) -> Tensor:
    last = features.permute(0, 2, 3, 1)
    last.unflatten(2, (-1, TILE)).unflatten(1, (-1, TILE)).add_(tile)
    return features


def _swapped(x: Tensor) -> Tensor:
    """Swap the third and fourth of five axes. A block's row of bytes moves as one word."""
    if x.element_size() > 1:
        return x.transpose(2, 3).contiguous()
    return x.view(torch.int32).transpose(2, 3).contiguous().view(x.dtype)


def _to_blocks(luma: Tensor) -> Tensor:
    return _swapped(luma.unflatten(2, (-1, BLOCK)).unflatten(1, (-1, BLOCK))).flatten(3)


def _from_blocks(blocks: Tensor, shape: torch.Size) -> Tensor:
    pixels = _swapped(blocks.contiguous().unflatten(3, (BLOCK, BLOCK))).flatten(3).flatten(1, 2)
    return pixels[:, : shape[1], : shape[2]]


def load_filter(path: Path) -> Filter:
    with torch.device("meta"):
        network = Filter()
    try:
        return load_strictly(network, load_file(path))
    except WeightsError as error:
        raise WeightsError(f"{path} is not a filter's weights: {error.message}") from None
