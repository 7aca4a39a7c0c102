"""Encoding a video again, unattacked."""

from dataclasses import replace
from pathlib import Path

from vqattack.video import pixels
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Encoding, Reading
from vqattack.video.read.source import Source


def transcode(source: Path, target: Path, reading: Reading, encoding: Encoding | None) -> None:
    """Write the picture alone to a Matroska file, at a steady rate."""
    with Source(source, reading) as video:
        planes = (frame.picture.planes for frame in video.frames())
        ClipFormat(video.traits, video.rate).write(target, planes, encoding)


def rescale(source: Path, target: Path, reading: Reading, shorter_side: int) -> None:
    """Write a lossless copy whose shorter side has the given length."""
    with Source(source, reading) as video:
        layout = video.layout
        scale = shorter_side / min(layout.width, layout.height)
        width, height = (2 * round(side * scale / 2) for side in (layout.width, layout.height))
        traits = replace(video.traits, layout=replace(layout, width=width, height=height))
        planar = (pixels.to_planar(frame.decoded) for frame in video.frames())
        resized = (frame.reformat(width, height, interpolation="BICUBIC") for frame in planar)
        ClipFormat(traits, video.rate).write(target, map(pixels.views, resized))
