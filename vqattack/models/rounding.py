"""Seeing through rounding, which hides a model's gradient without making it any more robust."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ROUNDING = {"round", "floor", "ceil", "trunc", "fix"}
_DIVISIONS = {"floor_divide", "floordiv", "div", "divide"}
_CASTS = {"to", "type", "type_as", "byte", "char", "short", "int", "long"}


class SlopeOfOne(TorchFunctionMode):
    """Gives rounding a slope of 1, keeping its values. With `casts`, integers stay floats."""

    def __init__(self, *, casts: bool) -> None:
        super().__init__()
        self._casts = casts

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, spelled = kwargs or {}, getattr(func, "__name__", "")
        name, x = spelled.strip("_"), args[0] if args else None
        if not isinstance(x, Tensor) or not x.requires_grad or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        if name in _ROUNDING:
            smooth = x
        elif name in _DIVISIONS and ("floor" in name or kwargs.get("rounding_mode")):
            smooth = x / args[1]
        else:
            result = func(*args, **kwargs)
            whole = isinstance(result, Tensor) and not result.is_floating_point()
            if self._casts and name in _CASTS and whole and result.dtype != torch.bool:
                return result.to(x.dtype) + (x - x.detach()).to(result.device)
            return result
        rounded = func(x.detach().clone(), *args[1:], **kwargs).detach()
        result = rounded + (smooth - smooth.detach())
        return x.copy_(result) if spelled == f"{name}_" else result
