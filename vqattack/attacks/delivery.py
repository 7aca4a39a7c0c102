"""What attacked frames look like once they are written, and perhaps encoded again."""

import torch
from torch import Tensor

from vqattack.attacks.method import Delta, Run
from vqattack.attacks.windows import Window
from vqattack.metrics.base import View
from vqattack.planes import Picture, Planes
from vqattack.transforms.loading import load_transform
from vqattack.video import pixels
from vqattack.video.clips import ClipFormat


def delivered(run: Run, window: Window, delta: Delta, survive: str | None) -> list[Planes]:
    """Return a window's planes with a change, after the transform that it is to survive."""
    attacked = Window(window.start, window.with_change(delta), run.budget)
    if survive is None:
        return attacked.on_host()
    assert run.format is not None
    transform = load_transform(survive, run.models)
    if on_planes := getattr(transform, "on_planes", None):
        return list(on_planes(attacked.on_host(), run.format))
    with torch.no_grad():
        changed = transform(attacked.shown)
    if changed.shape[2:] != attacked.shown.shape[2:]:
        changed = torch.nn.functional.interpolate(changed, attacked.shown.shape[2:], mode="bicubic")
    change = run.budget.from_shown(changed - attacked.shown)
    return Window(0, run.budget.unlimited().apply(attacked.planes, change), run.budget).on_host()


def pictures(form: ClipFormat, frames: list[Planes]) -> list[Picture]:
    return [pixels.to_picture(form.frame(planes)) for planes in frames]


def upright_levels(form: ClipFormat, frames: list[Planes], device: torch.device) -> Tensor:
    """Return (frames, 3, height, width) in 8 bits, by FFmpeg's own conversion."""
    return torch.stack([View(picture, form, device).levels for picture in pictures(form, frames)])


def as_metrics_see(run: Run, frames: list[Planes]) -> Tensor:
    assert run.format is not None
    return upright_levels(run.format, frames, run.budget.device).contiguous() / 255
