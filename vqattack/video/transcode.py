"""Copying the picture of a video, unattacked."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import av

from vqattack.planes import Planes
from vqattack.video import pixels
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Encoding, Reading
from vqattack.video.read.source import Source


def transcode(source: Path, target: Path, encoding: Encoding) -> None:
    """Write the picture alone to a Matroska file, at a steady rate."""
    with Source(source, Reading()) as video:
        planes = (frame.picture.planes for frame in video.frames())
        ClipFormat(video.traits, video.rate).write(target, planes, encoding)


def write_scaled(
    target: Path, form: ClipFormat, frames: Iterable[Planes], shorter_side: int | None
) -> None:
    """Write frames losslessly, after resizing them if a length is given for the shorter side."""
    if shorter_side is None:
        form.write(target, frames)
        return
    layout = form.traits.layout
    scale = shorter_side / min(layout.width, layout.height)
    width, height = (2 * round(side * scale / 2) for side in (layout.width, layout.height))
    traits = replace(form.traits, layout=replace(layout, width=width, height=height))
    resized = (form.frame(each).reformat(width, height, interpolation="BICUBIC") for each in frames)
    replace(form, traits=traits).write(target, map(pixels.views, resized))


def kilobits_per_second(path: Path) -> float:
    """Return the rate of one of our own files' video, without the container's overhead."""
    with av.open(path) as container:
        sizes = [packet.size for packet in container.demux(video=0) if packet.size]
        rate = container.streams.video[0].guessed_rate or 25
    return float(8 * sum(sizes) * rate / len(sizes) / 1000)
