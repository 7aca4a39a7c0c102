"""Finding video that switches between fields and whole frames, as broadcasts and DVDs do.

FFmpeg pairs rows with other chroma in a frame that is marked as interlaced, so a copy must keep
each frame's mark.
"""

from vqattack.system.files import PIPE
from vqattack.video.read.source import Source


def mixes_fields(source: Source) -> bool | None:
    """Read a likely file through to find out. A likely pipe cannot be, and gives None."""
    layout = source.layout
    likely = layout.interlaced or source.stream.codec_context.name == "mpeg2video"
    if not likely or layout.subsampling[0] == 1:
        return False
    if source.path == PIPE or not source.path.is_file():
        return None
    with Source(source.path, source.reading) as again:
        return any(
            frame.decoded.interlaced_frame != layout.interlaced for frame in again.frames(lazy=True)
        )
