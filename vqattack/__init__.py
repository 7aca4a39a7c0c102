"""Test how easily video quality metrics are fooled. docs/python.md has examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vqattack.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the optimiser can be imported where only torch and timm are.
    return getattr(import_module("vqattack.api"), name)
