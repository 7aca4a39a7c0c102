"""Stating the pixel aspect in y4m and Matroska headers, which PyAV has no way to set."""

import re
from fractions import Fraction

from vqattack.video.traits import Traits

HEADER_BYTES = 1 << 16
"""How far into a file the parts that are mended may begin."""

# A TrackEntry as FFmpeg writes it: a size of 8 bytes, a number, and a small UID in 8 bytes.
_TRACK = re.compile(rb"\xae\x01(.{7})(\xd7\x81.\x73\xc5)\x88\0{7}", re.DOTALL)
_VIDEO = re.compile(rb"\xe0([\x80-\xf4]|[\x40-\x7e].)(?=\xb0[\x81\x82])", re.DOTALL)
_WIDTH, _HEIGHT, _UNIT = b"\x54\xb0\x82", b"\x54\xba\x82", b"\x54\xb2\x81"


def with_aspect(data: bytes, traits: Traits) -> bytes:
    """Return the start of a file, with the pixel aspect if it has a place for one."""
    aspect = traits.aspect
    if aspect == 1:
        return data
    if data.startswith(b"YUV4MPEG2 "):
        return data.replace(b" A0:0", f" A{aspect.numerator}:{aspect.denominator}".encode(), 1)
    for track in _TRACK.finditer(data, 0, HEADER_BYTES):
        end = track.end(1) + int.from_bytes(track[1])
        if video := _VIDEO.search(data, track.end(), end):
            return data[: track.start()] + _track_with_size(track, video, end, traits) + data[end:]
    return data


def _track_with_size(
    track: re.Match[bytes], video: re.Match[bytes], end: int, traits: Traits
) -> bytes:
    """Add a display size of ten bytes, saved on the size and the UID so that no offset moves."""
    data, (width, height) = track.string, _display_size(traits)
    rest = data[video.end() : end]
    if _WIDTH in rest or max(width, height) > 0xFFFF:
        return data[track.start() : end]
    body = [
        track[2] + b"\x81" + data[track.end() : video.start(1)],
        (int.from_bytes(video[1]) + 10).to_bytes(len(video[1])),
        _WIDTH + width.to_bytes(2) + _HEIGHT + height.to_bytes(2),
        rest.replace(_UNIT + b"\4", _UNIT + b"\0", 1),  # From unknown to pixels.
    ]
    return b"\xae\x08" + sum(map(len, body)).to_bytes(4) + b"".join(body)


def _display_size(traits: Traits) -> tuple[int, int]:
    """Return a size in whole pixels that has the right shape, and about the stored height."""
    layout = traits.layout
    shape = (traits.aspect * Fraction(layout.width, layout.height)).limit_denominator(8192)
    scale = max(round(layout.height / shape.denominator), 1)
    return scale * shape.numerator, scale * shape.denominator
