"""Numbered image sequences, named as in ffmpeg: `frames/%04d.png`."""

import re
from pathlib import Path

IMAGE_ENCODERS = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".bmp": "bmp",
    ".ppm": "ppm",
    ".pgm": "pgm",
    ".dpx": "dpx",
    ".jpg": "mjpeg",
    ".jpeg": "mjpeg",
    ".webp": "libwebp",
}
_NUMBER = re.compile(r"%\d*d")


def is_sequence(path: Path) -> bool:
    """Tell a pattern from a file whose name merely holds a percent sign."""
    numbered = len(_NUMBER.findall(path.name)) == 1
    return numbered and path.suffix.lower() in IMAGE_ENCODERS and not path.exists()


def member(pattern: Path, number: int) -> Path:
    return pattern.with_name(_NUMBER.sub(lambda m: f"{number:0{m[0][1:-1] or 1}d}", pattern.name))


def members(pattern: Path) -> dict[int, Path]:
    """Return the files of a sequence that exist, in order, by number."""
    before, after = map(re.escape, _NUMBER.split(pattern.name))
    siblings = pattern.parent.iterdir() if pattern.parent.is_dir() else ()
    matches = [(re.fullmatch(rf"{before}(\d+){after}", path.name), path) for path in siblings]
    numbered = sorted((int(match[1]), path) for match, path in matches if match)
    return {number: path for number, path in numbered if path == member(pattern, number)}


def files_of(path: Path) -> list[Path]:
    """Return the existing files that a path or pattern stands for."""
    if is_sequence(path):
        return list(members(path).values())
    return [path] if path.exists() else []


def for_ffmpeg(pattern: Path) -> str:
    """Return an absolute pattern in which only the number is special."""
    before, after = _NUMBER.split(pattern.name)
    head, tail = (
        f"{pattern.parent.absolute()}/{before}".replace("%", "%%"),
        after.replace("%", "%%"),
    )
    return head + _NUMBER.findall(pattern.name)[0] + tail
