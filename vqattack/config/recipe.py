"""How a one-pass filter is trained: the `[train]` table of a preset."""

from dataclasses import dataclass

from vqattack.system.schema import check_fields, within


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """docs/training.md explains each key. Those left as None follow from the objective."""

    steps: int | None = within(1, 10**7, None)
    crop: int | None = within(48, 2160, None)
    rate: float = within(1e-5, 1, 0.01)
    linear: float = within(0, 1, 0.03)
    texture: float | None = within(0, 1, None)
    shrink: float = within(0.25, 1, 1.0)
    steady: float = within(0, 10, 0.01)
    bits: float = within(0, 1e6, 0.0)
    lowest: float = within(1, 255, 2.0)
    highest: float = within(1, 255, 16.0)

    def __post_init__(self) -> None:
        check_fields(self)
