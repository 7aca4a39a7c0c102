"""Sorting things into groups, in the order that they came."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def grouped(items: Iterable[Item], *attributes: str) -> dict[tuple[Any, ...], list[Item]]:
    return grouped_by(items, lambda item: tuple(getattr(item, name) for name in attributes))
