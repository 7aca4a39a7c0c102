"""What a model is, however it is spelled."""

from collections.abc import Iterable
from dataclasses import dataclass

from vqattack.models.table import MODELS, TIMM, rows_behind

_SAME_MODEL = {
    "pyiqa:topiq_nr-spaq": "spaq",
    "pyiqa:nima": "nima",
    "pyiqa:paq2piq": "paq2piq",
    "vit_base_patch32_clip_224.openai": "clip",
    "vit_base_patch32_clip_quickgelu_224.openai": "clip",
}
ADDRESS = "object at "
"""Starts the name of a live object, which means nothing in another process."""


@dataclass(frozen=True)
class Identity:
    names: frozenset[str]
    """Two models are the same if they have one of these in common."""
    parts: frozenset[str] = frozenset()
    """The names of the models that it is built on."""

    @classmethod
    def of(cls, name: str) -> "Identity":
        """Return the identity of a model or metric that a name alone tells apart."""
        own, *parts = rows_behind(name) or (name,)
        return cls(frozenset([_plainest(own)]), frozenset(parts))

    @classmethod
    def restored(cls, stored: list[list[str]]) -> "Identity":
        return cls(*map(frozenset, stored))

    def sharing(self, others: Iterable["Identity"]) -> "Identity":
        return Identity(self.names, self.parts.union(*(o.names | o.parts for o in others)))

    def is_same(self, other: "Identity") -> bool:
        return bool(self.names & other.names)

    def shares_with(self, other: "Identity") -> bool:
        return bool((self.names | self.parts) & (other.names | other.parts))

    def stored(self) -> list[list[str]]:
        lasting = (self.names, self.parts)
        return [sorted(name for name in each if not name.startswith(ADDRESS)) for each in lasting]


def _plainest(name: str) -> str:
    name = name.removeprefix(TIMM)
    return _SAME_MODEL.get(name, name)


def published_as(sha256: str) -> str | None:
    """Return the model whose published weights have this checksum."""
    return next((name for name, row in MODELS.items() if row.source.sha256 == sha256), None)
