"""What a run did, measured on the frames that were written."""

from dataclasses import dataclass
from typing import Any

from vqattack.metrics.results import Gain


@dataclass(frozen=True)
class Summary:
    """The result of attacking one video. docs/usage.md explains each field."""

    input: str
    output: str
    frames: int
    width: int
    height: int
    bytes: int
    preset: str
    eps: float
    threat_model: str
    queries: int | None
    encoder: str
    lossless: bool
    within_budget: bool
    max_change: int
    psnr: float
    flicker: float | None
    cosines: dict[str, float]
    gains: list[Gain]
    seconds: float
    fps: float
    device: str
    notes: list[str]
    doubts: list[str]
    checkpoints: dict[str, dict[str, str]]
    settings: dict[str, Any]
    version: str


@dataclass(frozen=True)
class HeldBack:
    """What a new filter did to footage that it was not trained on."""

    clip: str
    frames: int
    psnr: float
    gains: list[Gain]


@dataclass(frozen=True)
class Training:
    """The result of training a filter."""

    output: str
    threat_model: str
    steps: int
    seconds: float
    held_back: list[HeldBack]
