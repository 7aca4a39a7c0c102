"""Finding and downloading weight files."""

import hashlib
import os
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from pathlib import Path

from vqattack.errors import WeightsError, reason
from vqattack.models.table import PYIQA, HubFile, Model, WebFile, model
from vqattack.system.files import sha256, write_whole

FOLDER_VARIABLE = "VQATTACK_WEIGHTS"


@dataclass(frozen=True)
class Checkpoint:
    """The weight file in use for a model."""

    model: str
    path: Path
    file: str
    sha256: str

    def describe(self) -> dict[str, str]:
        return {"file": self.file, "sha256": self.sha256}


def locate(name: str, overrides: Mapping[str, Path]) -> Checkpoint:
    """Return a model's weights: the user's file, else a local copy, else a download."""
    row = model(name)
    name = row.name
    if name in overrides:
        path = Path(overrides[name])
        if not path.is_file():
            raise WeightsError(f"no such weights file for {name}: {path}")
        return Checkpoint(name, path, path.name, _digest(path))
    path = cached(row) or _download(row)
    digest = _digest(path)
    if row.source.sha256 not in (None, digest):
        raise WeightsError(
            f"{path} is not the published file for {name} (its checksum differs); "
            f"delete it, or use it on purpose with --weights {name}=PATH"
        )
    return Checkpoint(name, path, row.source.local_name, digest)


def cached(row: Model) -> Path | None:
    """Return the local copy of a model's published weights, without using the network."""
    source = row.source
    folders = [Path(folder) for folder in [os.environ.get(FOLDER_VARIABLE)] if folder]
    folders.append(_own_cache())
    if isinstance(source, HubFile) and source.repository == PYIQA:
        folders.append(Path(os.environ.get("TORCH_HOME", _torch_home())) / "hub" / "pyiqa")
    for folder in folders:
        if (path := folder.expanduser() / source.local_name).is_file():
            return path
    if isinstance(source, HubFile):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(found := try_to_load_from_cache(source.repository, source.filename), str):
            return Path(found)
    return None


def _own_cache() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("vqattack")


def _torch_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "torch"


def _download(row: Model) -> Path:
    source = row.source
    try:
        return _from_hub(source) if isinstance(source, HubFile) else _from_web(source)
    except (OSError, HTTPException, ValueError, RuntimeError) as error:
        folder = os.environ.get(FOLDER_VARIABLE) or _own_cache()
        optional = isinstance(source, HubFile) and source.repository == PYIQA
        raise WeightsError(
            f"cannot download {source.local_name} for {row.name} ({reason(error)[:60]}); "
            f"get it from {source.url} and save it as {Path(folder) / source.local_name}"
            + ("; or use --preset resnet+clip, whose weights are open" if optional else "")
        ) from error


def _from_hub(source: HubFile) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.repository, source.filename))
    except Exception as error:  # The hub's HTTP client has exception types of its own.
        raise OSError(reason(error)) from error


def _from_web(source: WebFile) -> Path:
    with urllib.request.urlopen(source.url, timeout=60) as response:
        data = response.read()
    sha, blob = hashlib.sha256(data), hashlib.sha1(b"blob %d\0" % len(data) + data)
    if source.sha256 not in (None, sha.hexdigest()) or source.git_blob not in (
        None,
        blob.hexdigest(),
    ):
        raise ValueError("the download's checksum is wrong")
    path = _own_cache() / source.local_name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, data)
    return path


def _digest(path: Path) -> str:
    real = path.resolve()
    if real.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", real.name):
        return real.name  # The hub's cache names large files by their SHA-256.
    status = real.stat()
    return _hash_once(real, status.st_size, status.st_mtime_ns)


@cache
def _hash_once(path: Path, size: int, modified: int) -> str:
    return sha256(path)
