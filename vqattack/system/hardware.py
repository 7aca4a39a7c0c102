"""Choosing a device and a precision, and keeping the caller's torch state out of our way."""

import ctypes
import platform
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from vqattack.errors import UsageError, VqattackError, reason

# glibc's numbers for mallopt, each with our value and the one that glibc would settle on itself.
_HEAP_SETTINGS = {-4: (0, 65536), -1: (2**31 - 1, 64 << 20), -3: (32 << 20, 32 << 20)}
_heap_lock = threading.Lock()
_heap_users = 0


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"unknown device '{name}'; try auto, cpu, cuda, cuda:1 or mps") from None
    present = {"cpu": 1, "mps": int(torch.backends.mps.is_available())}.get(device.type, 0)
    if (device.index or 0) >= (torch.cuda.device_count() if device.type == "cuda" else present):
        raise UsageError(f"this machine has no device '{name}'")
    return device


def network_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Return the type that networks run in. δ, losses and Adam are always float32."""
    if precision == "full" or (precision == "auto" and device.type != "cuda"):
        return torch.float32
    # float16 resolves one level of a bright pixel, which bfloat16 does not; CPUs have only that.
    return torch.bfloat16 if device.type == "cpu" else torch.float16


@contextmanager
def own_state(device: torch.device) -> Iterator[None]:
    """Run with gradients on and autocast off, whatever the caller has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        plain = torch.autocast(device.type, enabled=False)
        with torch.inference_mode(False), torch.enable_grad(), plain:
            yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise VqattackError(f"out of memory; try a smaller --window ({reason(error)})") from error
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed every global generator that other people's models draw on, then put them back."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    cards = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=cards):
        torch.default_generator.manual_seed(seed)
        for card in cards:
            with torch.cuda.device(card):
                torch.cuda.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Stop glibc from handing each large tensor back to the system.

    Faulting those pages in again can take longer than the convolutions that fill them.
    """
    _count_heap_user(+1)
    try:
        yield
    finally:
        _count_heap_user(-1)


def _count_heap_user(change: int) -> None:
    global _heap_users
    if platform.libc_ver()[0] != "glibc":
        return
    with _heap_lock:
        _heap_users += change
        for setting, (ours, usual) in _HEAP_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, ours if _heap_users else usual)
