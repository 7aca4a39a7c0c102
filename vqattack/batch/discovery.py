"""Finding the videos among the files and folders that a user names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from vqattack.errors import InputError, UsageError, reason

Item = TypeVar("Item")

_EXTENSIONS = """264 265 3g2 3gp asf avi divx dv f4v flv gif h264 h265 hevc ivf m2t m2ts m2v m4v
mjpeg mkv mov mp4 mpeg mpg mts mxf nut obu ogv qt rm rmvb ts vob webm wmv y4m yuv"""
VIDEO_SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS.split())
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
AUDIT_JOURNAL = "cells.jsonl"


class Video(NamedTuple):
    path: str
    name: str
    """Its place in the mirrored tree, with forward slashes."""


@dataclass
class Found:
    videos: list[Video] = field(default_factory=list)
    others: int = 0
    """How many files in the folders are not videos."""


def find_videos(
    inputs: Sequence[Path], *exclude: Path, suffixes: tuple[str, ...] = VIDEO_SUFFIXES
) -> Found:
    """Walk folders in name order. A file that is named outright counts, whatever its extension."""
    found, several = Found(), len(inputs) > 1
    skipped = set(map(os.path.realpath, exclude))
    for path in dict.fromkeys(inputs):
        if not path.is_dir():
            found.videos.append(Video(str(path), path.name))
            continue
        prefix = f"{path.resolve().name}/" if several else ""
        for video in _walk(str(path), prefix, skipped - {os.path.realpath(path)}):
            if video.name.lower().endswith(suffixes):
                found.videos.append(video)
            else:
                found.others += 1
    if not found.videos:
        raise InputError(f"there are no videos in {', '.join(map(str, inputs))}")
    return found


def _walk(folder: str, prefix: str, skipped: set[str]) -> Iterator[Video]:
    if (real := os.path.realpath(folder)) in skipped:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {reason(error)}") from error
    for entry in entries:
        if entry.name.startswith("."):  # Such as the ._ files that macOS leaves beside videos.
            continue
        if entry.is_dir() and Path(entry, AUDIT_JOURNAL).exists():  # What an audit kept.
            continue
        if entry.is_dir():  # Links are followed, though never back up to a parent.
            yield from _walk(entry.path, f"{prefix}{entry.name}/", skipped | {real})
        else:
            yield Video(entry.path, prefix + entry.name)


def counterpart(video: Video, folder: Path) -> Path:
    """Return a video's place in a folder that mirrors its tree. Its extension may differ."""
    same = folder / video.name
    if same.exists() or not same.parent.is_dir():
        return same
    others = [path for path in same.parent.iterdir() if path.stem == same.stem]
    videos = [path for path in others if path.suffix.lower() in VIDEO_SUFFIXES]
    return videos[0] if len(videos) == 1 else same


def refuse_shared_names(names: Iterable[tuple[str, Video]], what: str) -> None:
    taken: dict[str, Video] = {}
    for name, video in names:
        if (other := taken.setdefault(name, video)) is not video:
            raise UsageError(f"{other.path} and {video.path} would share the {what} {name}")


def take_shard(items: Sequence[Item], shard: str | None) -> list[Item]:
    """Return every Nth item. Shards N and 0 are the same, so an array may count from 0 or 1."""
    if shard is None:
        return list(items)
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard)
    if not match or int(match[1]) > int(match[2]):
        raise UsageError(f"--shard must look like 3/16, with 0 <= I <= N, not '{shard}'")
    index, count = map(int, match.groups())
    return list(items[index % count :: count])
