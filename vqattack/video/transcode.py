"""Encoding a video again, unattacked."""

from dataclasses import replace
from pathlib import Path

from vqattack.media import Encoding, Reading
from vqattack.video import pixels
from vqattack.video.clips import Clip, ClipWriter
from vqattack.video.source import Source


def transcode(source: Path, target: Path, reading: Reading, encoding: Encoding | None) -> None:
    """Write the picture alone to a Matroska file, at a steady rate."""
    with Source(source, reading) as video:
        writer = ClipWriter(Clip(video.traits, video.rate), target, encoding)
        for frame in video.frames():
            writer.add(frame.picture.planes)
        writer.close()


def rescale(source: Path, target: Path, reading: Reading, shorter_side: int) -> None:
    """Write a lossless copy whose shorter side has the given length."""
    with Source(source, reading) as video:
        layout = video.layout
        scale = shorter_side / min(layout.width, layout.height)
        width, height = (2 * round(side * scale / 2) for side in (layout.width, layout.height))
        traits = replace(video.traits, layout=replace(layout, width=width, height=height))
        writer = ClipWriter(Clip(traits, video.rate), target)
        for frame in video.frames():
            resized = pixels.to_planar(frame.decoded).reformat(
                width, height, interpolation="BICUBIC"
            )
            writer.add(pixels.views(resized))
        writer.close()
