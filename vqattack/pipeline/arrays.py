"""Attacking frames that are already in memory, as tensors or arrays of RGB."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqattack.errors import UsageError
from vqattack.pipeline.attacker import Attacker
from vqattack.planes import Planes
from vqattack.system.progress import OnProgress, Progress
from vqattack.video.clips import ClipFormat
from vqattack.video.read.footage import Footage
from vqattack.video.traits import Traits

_PEAK_16 = 65535


def _channels_last(frame: Any) -> bool:
    """Arrays usually have channels last and tensors first, but the shape has the last word."""
    if len(frame.shape) != 3 or 3 not in (frame.shape[0], frame.shape[2]) or 0 in frame.shape:
        raise UsageError(f"a frame must be (3, H, W) or (H, W, 3), not {tuple(frame.shape)}")
    return frame.shape[2] == 3 if isinstance(frame, np.ndarray) else frame.shape[0] != 3


def _as_tensor(frame: Any) -> Tensor:
    if not isinstance(frame, np.ndarray | Tensor):
        raise UsageError(f"a frame must be a tensor or an array, not {type(frame).__name__}")
    last = _channels_last(frame)
    tensor = (
        frame.detach().to("cpu", copy=True)
        if isinstance(frame, Tensor)
        else torch.from_numpy(frame.copy())
    )
    if tensor.dtype != torch.uint8 and not tensor.is_floating_point():
        raise UsageError(f"frames must be uint8 or floating point, not {frame.dtype}")
    if tensor.is_floating_point() and not 0 <= tensor.min() <= tensor.max() <= 1:
        span = f"{float(tensor.min()):g} to {float(tensor.max()):g}"
        raise UsageError(f"floating-point frames must lie in [0, 1], not {span}")
    return tensor.permute(2, 0, 1) if last else tensor


def _codes(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.uint8:
        return tensor.numpy()
    return (tensor.float() * _PEAK_16).round().numpy().astype(np.uint16)


def _like(original: Any, tensor: Tensor, planes: Planes) -> Any:
    if tensor.dtype == torch.uint8:
        result = torch.from_numpy(np.stack(planes))
    else:  # Add only the change, so that the 16-bit detour costs no precision.
        change = torch.from_numpy((np.stack(planes).astype(np.int32) - _codes(tensor)) / _PEAK_16)
        result = (tensor.double() + change).clamp(0, 1).to(tensor.dtype)
    result = (result.permute(1, 2, 0) if _channels_last(original) else result).contiguous()
    return result.to(original.device) if isinstance(original, Tensor) else result.numpy()


def attack_arrays(
    attacker: Attacker, frames: Iterable[Any], progress: OnProgress, *, whole: bool = False
) -> Iterator[Any]:
    """Yield each frame attacked, in the type, layout and device that it came in.

    `whole` says that the frames are a clip, which can be read again.
    """
    pairs = ((frame, _as_tensor(frame)) for frame in frames)
    if (first := next(pairs, None)) is None:
        return
    model, held = first[1], deque[tuple[Any, Tensor]]()

    def planes() -> Iterator[Planes]:
        for frame, tensor in chain([first], pairs):
            if (tensor.shape, tensor.dtype) != (model.shape, model.dtype):
                raise UsageError(f"frames change from {_describe(model)} to {_describe(tensor)}")
            held.append((frame, tensor))
            yield tuple(_codes(tensor))

    traits = Traits.of_rgb(model.shape[2], model.shape[1], 8 if model.dtype == torch.uint8 else 16)
    clip: Any = frames
    total, footage = None, None
    if whole:
        total = len(clip)
        footage = Footage(lambda: (tuple(_codes(_as_tensor(each))) for each in clip), traits.layout)
    run = attacker.start(
        ClipFormat(traits), tick=lambda done: progress(Progress(done, total)), footage=footage
    )
    for done, changed in enumerate(attacker.attacked(run, planes()), 1):
        run.tick(done)
        yield _like(*held.popleft(), changed)


def attack_clip(attacker: Attacker, clip: Any, progress: OnProgress) -> Any:
    if not isinstance(clip, np.ndarray | Tensor) or clip.ndim != 4 or not len(clip):
        got = tuple(clip.shape) if hasattr(clip, "shape") else type(clip).__name__
        raise UsageError(
            f"a clip must be a tensor or array, (N, 3, H, W) or (N, H, W, 3), not {got}"
        )
    frames = list(attack_arrays(attacker, clip, progress, whole=True))
    return torch.stack(frames) if isinstance(clip, Tensor) else np.stack(frames)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.shape[2]}x{tensor.shape[1]} {tensor.dtype}"
