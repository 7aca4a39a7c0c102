"""Choosing a device and a precision, and keeping the caller's torch state out of our way."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from vqattack.errors import UsageError, VqattackError, is_out_of_memory, reason


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        if torch.cuda.device_count() and (fault := _cuda_fault(torch.device("cuda"))):
            warnings.warn(f"running on the CPU: {fault}", stacklevel=2)
            return torch.device("cpu")
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.device_count() else "mps" if mps else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"unknown device '{name}'; try auto, cpu, cuda, cuda:1 or mps") from None
    present = {"cpu": 1, "mps": int(torch.backends.mps.is_available())}.get(device.type, 0)
    if (device.index or 0) >= (torch.cuda.device_count() if device.type == "cuda" else present):
        raise UsageError(f"this machine has no device '{name}'")
    if device.type == "cuda" and (fault := _cuda_fault(device)):
        raise UsageError(fault)
    return device


@cache
def _cuda_fault(device: torch.device) -> str | None:
    """Say why a card cannot be used. An old driver or card shows only when a kernel is run."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        return (
            f"this build of torch (CUDA {torch.version.cuda}) cannot use the GPU "
            f"({reason(error)}); install one that suits the card and its driver"
        )
    return None


@cache
def cpu_has_bfloat16() -> bool:
    """Whether bfloat16 runs in hardware, with oneDNN allowed to use it."""
    in_hardware = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return in_hardware and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def network_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Return the type that surrogates run in. δ, losses, Adam and scores are always float32."""
    if precision == "full" or (precision == "auto" and device.type != "cuda"):
        return torch.float32
    if device.type != "cpu":
        return torch.float16  # It resolves one level of a bright pixel, which bfloat16 does not.
    if not cpu_has_bfloat16():
        warnings.warn("this CPU has no bfloat16, so running in full precision", stacklevel=2)
        return torch.float32
    return torch.bfloat16


@contextmanager
def own_state(device: torch.device) -> Iterator[None]:
    """Run with gradients on and autocast off, whatever the caller has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
        plain = torch.autocast(kind, enabled=False)
        # With its card current, a user's `.cuda()` lands on it.
        card = torch.cuda.device(device if device.type == "cuda" else -1)
        with torch.inference_mode(False), torch.enable_grad(), plain, card:
            yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise VqattackError(
                "out of memory; try a smaller --window, or fewer or smaller frames"
            ) from error
        if device.type == "mps":
            raise VqattackError(f"MPS failed ({reason(error)}); try --device cpu") from error
        raise
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Stop cuDNN from rounding to TF32 and from picking its algorithms by timing them."""
    cudnn = torch.backends.cudnn
    wanted: list[tuple[object, str, object]] = [
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
    ]
    # Not `cudnn.flags`, which raises once a caller has set one of these.
    wanted += [(getattr(cudnn, kind), "fp32_precision", "ieee") for kind in ("conv", "rnn")]
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in wanted]
    try:
        for setting in wanted:
            setattr(*setting)
        yield
    finally:
        for setting in before:
            setattr(*setting)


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
