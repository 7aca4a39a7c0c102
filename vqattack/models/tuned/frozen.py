"""Layers for networks whose weights never change, so that only the input needs a gradient."""

import platform
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from vqattack.system.hardware import cpu_has_bfloat16

SMOOTH_SHARPNESS = 3.0
_SMALL = 9 << 20
"""Samples in ResNet-50's widest map of a 540p frame."""
_LANES = 16
"""oneDNN is twice as fast when the outputs fill whole registers."""
_POOLING = ((3, 3), (2, 2), (1, 1), (1, 1), False)  # Size, stride, padding, dilation, ceiling.


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                # timm keeps the activation inside some of its norms.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))


@cache
def _has_fused_operators() -> bool:
    """They are not torch's public API, so check them. On Arm they would bypass a faster library."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x, weight = (torch.linspace(-1, 1, 64, dtype=torch.float32).view(n, 4, -1, 4) for n in (1, 4))
    weight = weight.mT.contiguous(memory_format=torch.channels_last)
    try:
        fused, shape = torch.ops.mkldnn._convolution_pointwise, (None, (0, 0), (1, 1), (1, 1), 1)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *shape[1:], list(x.shape))
        y = fused(x, packed, *shape, "relu", [], "")
        summed = fused.binary(x, y, packed, *shape, "add", None, "relu", [], None)
        product = torch.ops.mkldnn._linear_pointwise(x, x[0, 0], None, "none", [], "")
    except (AttributeError, RuntimeError, TypeError):
        return False
    pairs = ((summed, 2 * F.conv2d(x, weight).relu()), (product, F.linear(x, x[0, 0])))
    return all(torch.allclose(ours, plain, atol=1e-4) for ours, plain in pairs)


def _use_onednn(x: Tensor) -> bool:
    return bool(
        not torch.compiler.is_compiling()
        and type(x) is Tensor  # Not one that is being traced.
        and x.is_cpu
        and (x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and cpu_has_bfloat16()))
        and torch.backends.mkldnn.enabled
        and _has_fused_operators()
    )


def _convolve(x: Tensor, skip: Tensor | None, conv: "Conv", relu: bool) -> Tensor:
    if _use_onednn(x):  # One pass over memory for the convolution, the sum and the ReLU.
        fused = torch.ops.mkldnn._convolution_pointwise
        shape = (conv.packed_for(x), conv.bias, conv.padding, conv.stride, (1, 1), 1)
        if skip is None:
            return fused(x, *shape, "relu" if relu else "none", [], "")
        return fused.binary(x, skip, *shape, "add", None, "relu" if relu else None, [], None)
    y = F.conv2d(x, conv.weight, conv.bias, conv.stride, conv.padding)
    y = y if skip is None else y.add_(skip)
    return y.relu_() if relu else y


def _smooth_gate(z: Tensor) -> Tensor:
    """Return a soft stand-in for ReLU's slope, whose gradients carry over better to other nets."""
    # A frame's own spread, so that batching changes nothing; a sample of rows is enough.
    spread = z[:, :, ::4].float().square().mean((1, 2, 3), keepdim=True).sqrt()
    return (z * (SMOOTH_SHARPNESS / spread.clamp_min(1e-4)).to(z.dtype)).sigmoid_()


class _GatedConv(torch.autograd.Function):
    """Keeps only ReLU's gate for the backward pass, where autograd would keep every activation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, skip: Tensor | None, conv: "Conv") -> Tensor:
        ctx.conv, ctx.size, ctx.has_skip = conv, x.shape[2:], skip is not None
        y = _convolve(x, skip, conv, conv.relu and not conv.smooth)
        if conv.relu and conv.smooth:
            ctx.save_for_backward(_smooth_gate(y))
            return y.relu_()
        if conv.relu:  # A small output serves as its own gate, which saves two passes over it.
            ctx.save_for_backward(y if _use_onednn(x) and y.numel() <= _SMALL else y.bool())
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        conv = ctx.conv
        if conv.relu:
            gradient = _gated(gradient, *ctx.saved_tensors, smooth=conv.smooth)
        if conv.stride == (1, 1) and _use_onednn(gradient):
            before = _convolve(gradient, None, conv.reversed, relu=False)[:, : conv.weight.shape[1]]
        else:
            kernel = conv.weight.shape[2]
            dropped = [(n + 2 * conv.padding[0] - kernel) % conv.stride[0] for n in ctx.size]
            before = F.conv_transpose2d(
                gradient, conv.weight, None, conv.stride, conv.padding, dropped
            )
        return before, gradient if ctx.has_skip else None, None


def _gated(gradient: Tensor, gate: Tensor, *, smooth: bool) -> Tensor:
    if smooth:
        return gate * gradient
    if gate.dtype != torch.bool:
        return torch.ops.aten.threshold_backward(gradient, gate, 0)
    # Bytes turn into floats several times as fast as booleans do.
    return gate.view(torch.uint8).to(gradient.dtype).mul_(gradient)


class Conv(nn.Module):
    """A square convolution, then an optional skip connection and ReLU."""

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self, weight: Tensor, bias: Tensor | None, stride: int, padding: int, *, relu: bool
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        self.stride, self.padding = (stride, stride), (padding, padding)
        self.relu, self.smooth = relu, False
        self._packed: dict[torch.Size, Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy may change its type, so it derives its weights afresh."""
        return {k: v for k, v in vars(self).items() if k != "reversed"} | {"_packed": {}}

    @cached_property
    def reversed(self) -> "Conv":
        """The convolution that gives this one's gradient, faster in oneDNN than a transpose."""
        weight = self.weight.flip(2, 3).transpose(0, 1)
        weight = F.pad(weight, (0,) * 7 + (-len(weight) % _LANES,))
        return Conv(weight, None, 1, weight.shape[2] - 1 - self.padding[0], relu=False)

    def packed_for(self, x: Tensor) -> Tensor:
        """Return the weight in oneDNN's layout, into which it would otherwise copy it each time."""
        if x.shape not in self._packed:
            pack, shape = torch.ops.mkldnn._reorder_convolution_weight, list(x.shape)
            self._packed = {x.shape: pack(self.weight, self.padding, self.stride, (1, 1), 1, shape)}
        return self._packed[x.shape]

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if x.requires_grad:
            return _GatedConv.apply(x, skip, self)
        return _convolve(x, skip, self, self.relu)


class MaxPool(torch.autograd.Function):
    """ResNet's pooling. Autograd would keep its input, the largest activation, for its shape."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y, indices = torch.ops.aten.max_pool2d_with_indices(x, *_POOLING)
        ctx.size = x.shape
        ctx.save_for_backward(indices)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unread = torch.empty(
            ctx.size,
            dtype=gradient.dtype,
            device=gradient.device,
            memory_format=torch.channels_last,
        )
        return torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, unread, *_POOLING, *ctx.saved_tensors
        )


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The BLAS behind F.linear leaves AMD's AVX-512 unused. Without that, it is the faster.
    if _use_onednn(x) and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "Linear") -> Tensor:
        ctx.layer = layer
        return _multiply(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _multiply(gradient, ctx.layer.weight.t(), None), None


class Linear(nn.Module):
    """A linear layer that keeps nothing for the backward pass."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", None if bias is None else bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)
