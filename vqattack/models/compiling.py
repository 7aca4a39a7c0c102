"""`--compile`: networks one by one, or a whole step together with its backward passes."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_MOST_SHAPES = 64


@cache
def can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception:  # What is missing, a C++ compiler or Triton, varies with the device.
        warnings.warn("torch.compile does not work here, so running without it", stacklevel=2)
        return False
    return True


def compiled(function: Any) -> Any:
    # Each size of frame and batch is a graph, and past the limit torch falls back to eager mode.
    settings = torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES)
    return settings(torch.compile(function, dynamic=False))


def traced(step: Callable[..., Any], *inputs: Any) -> Any:
    """Return every operation that `step` runs on such inputs as one graph, without running any.

    torch.compile alone would break the graph wherever `step` asks autograd for a gradient.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    trace = make_fx(lambda *given: step(*given), tracing_mode="fake", _allow_non_fake_inputs=True)
    through_compiled = torch._dynamo.config.patch(error_on_nested_fx_trace=False)
    with torch.compiler.set_stance("force_eager"), through_compiled:
        return trace(*inputs)
