"""The one interface of all attacks: a stream of windows in, a stream of changes out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from vqattack.attacks.budget import Budget, Delta
from vqattack.attacks.objectives import Objective
from vqattack.config.presets import Preset
from vqattack.planes import Layout, Planes
from vqattack.system.hardware import own_state

LONGEST_WINDOW, WINDOW_PIXELS = 6, 6 * 1920 * 1080

References = MutableMapping[tuple[str, int, int], Tensor]
"""Clean features, by surrogate and the start and length of a window."""


def default_window(layout: Layout) -> int:
    """Return as many frames as keep a window within the pixels of six 1080p frames."""
    return min(max(WINDOW_PIXELS // (layout.width * layout.height), 1), LONGEST_WINDOW)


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
        return self.budget.to_rgb(self.planes)

    def with_change(self, delta: Delta) -> list[Tensor]:
        return self.budget.apply(self.planes, delta)


class Oracle(Protocol):
    """A metric that gives only scores, and only so many."""

    used: int

    @property
    def spent(self) -> bool: ...

    def __call__(self, clean: list[Planes], attacked: list[Planes]) -> float:
        """Return the score, signed so that more is nearer to the attack's goal."""


@dataclass
class Run:
    """All that an attack has for one video."""

    preset: Preset
    budget: Budget
    objectives: Sequence[Objective]
    random: torch.Generator
    tick: Callable[[float], None]
    """Is told how many frames' worth of work is done. It may raise to stop the attack."""
    codec: Callable[[list[Planes]], list[Planes]] | None = None
    oracle: Oracle | None = None
    references: References | None = None
    """Clean features to share between several attacks on the same video."""

    def ask(self, window: Window, delta: Delta) -> float:
        assert self.oracle is not None
        layout = self.budget.layout
        return self.oracle(
            *(download(p, layout)() for p in (window.planes, window.with_change(delta)))
        )


Attack = Callable[[Run, Iterable[Window]], Iterator[tuple[Window, Delta]]]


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


def _windows(frames: Iterable[Planes], length: int, budget: Budget) -> Iterator[Window]:
    frames, start = iter(frames), 0
    while group := list(islice(frames, length)):
        yield Window(start, upload(group, budget.device), budget)
        start += len(group)


def stream(attack: Attack, run: Run, frames: Iterable[Planes]) -> Iterator[Planes]:
    """Yield each frame attacked. Whatever the attack asks for, the budget is enforced here."""
    budget = run.budget
    length = run.preset.window or default_window(budget.layout)
    changes = attack(run, _windows(frames, length, budget))
    # A GPU gets the next window before we wait for this one, so that it is never idle.
    lead = 1 if budget.device.type == "cuda" else 0
    under_way: deque[Callable[[], list[Planes]]] = deque()
    while True:
        with own_state(budget.device):
            if (change := next(changes, None)) is None:
                break
            under_way.append(download(change[0].with_change(change[1]), budget.layout))
            del change
        if len(under_way) > lead:
            yield from under_way.popleft()()
    for collect in under_way:
        yield from collect()
