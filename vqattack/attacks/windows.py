"""Cutting a stream of frames into windows for an attack, and joining its changes to them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from vqattack.attacks.budget import Budget
from vqattack.attacks.method import Changes, Delta, Run, Windows
from vqattack.errors import MetricError
from vqattack.planes import Layout, Planes
from vqattack.system.hardware import own_state


@dataclass
class Window:
    """Consecutive frames on the device."""

    start: int
    planes: list[Tensor]
    """Each plane of every frame, as (frames, rows, columns) of whole codes."""
    budget: Budget

    def __len__(self) -> int:
        return len(self.planes[0])

    def __getitem__(self, part: slice) -> "Window":
        planes = [plane[part] for plane in self.planes]
        return Window(self.start + (part.start or 0), planes, self.budget)

    @cached_property
    def rgb(self) -> Tensor:
        """As stored, and unclipped."""
        return self.budget.to_rgb(self.planes)

    @property
    def shown(self) -> Tensor:
        """Upright RGB in [0, 1], as (frames, 3, height, width)."""
        return self.budget.layout.orientation.upright(self.rgb.clamp(0, 1))

    def with_change(self, delta: Delta) -> list[Tensor]:
        return self.budget.apply(self.planes, delta)

    def on_host(self) -> list[Planes]:
        return download(self.planes, self.budget.layout)()


def upload(frames: Sequence[Planes], device: torch.device) -> list[Tensor]:
    """Send planes as they are, in 8 bits where they have 8; colour is converted on the device."""
    planes = []
    for group in zip(*frames, strict=True):
        dtype = torch.uint8 if group[0].dtype == np.uint8 else torch.int32
        shape = (len(group), *group[0].shape)
        staged = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
        np.stack(group, out=staged.numpy(), casting="unsafe")
        planes.append(staged.to(device, non_blocking=device.type == "cuda"))
    return planes


def download(planes: Sequence[Tensor], layout: Layout) -> Callable[[], list[Planes]]:
    """Start copying planes to the host, and return a function that waits for them."""
    cuda = planes[0].is_cuda
    copies = [plane.to("cpu", non_blocking=cuda) for plane in planes]
    copied = torch.cuda.current_stream(planes[0].device).record_event() if cuda else None

    def collect() -> list[Planes]:
        if copied:
            copied.synchronize()
        dtype = np.uint8 if layout.depth == 8 else np.uint16
        return list(zip(*(copy.numpy().astype(dtype, copy=False) for copy in copies), strict=True))

    return collect


def stream(
    perturb: Callable[[Run, Windows], Changes],
    run: Run,
    frames: Iterable[Planes],
    length: int,
    overlap: int = 0,
) -> Iterator[Planes]:
    """Yield each frame attacked. Whatever the attack asks for, the budget is enforced here.

    The last `overlap` frames of a window are also the first of the next, which finishes them.
    """
    budget, frames, given = run.budget, iter(frames), deque[Window]()

    def windows() -> Iterator[Window]:
        start, group = 0, list[Planes]()
        while new := list(islice(frames, length - len(group))):
            group += new
            given.append(Window(start, upload(group, budget.device), budget))
            yield given[-1]
            start, group = start + length - overlap, group[length - overlap :]

    def collected() -> list[Planes]:
        done = under_way.popleft()()
        unfinished[:] = done[length - overlap :]
        return done[: length - overlap]

    source, under_way, unfinished = windows(), deque[Callable[[], list[Planes]]](), list[Planes]()
    with own_state(budget.device):
        changes = iter(perturb(run, source))
    # A GPU gets the next window before we wait for this one, so that it is never idle.
    lead = 1 if budget.device.type == "cuda" else 0
    while True:
        with own_state(budget.device):
            if (change := next(changes, None)) is None:
                break
            if not given or change[0] is not given.popleft():
                raise MetricError("an attack must yield each window that it is given, in order")
            under_way.append(download(change[0].with_change(change[1]), budget.layout))
            del change
        if len(under_way) > lead:
            yield from collected()
    if given or list(islice(source, 1)):
        raise MetricError("the attack stopped before the last window")
    while under_way:
        yield from collected()
    yield from unfinished
