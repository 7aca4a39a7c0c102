"""Finding out what a reader will see of the frames that go into an encoder."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from vqattack.planes import Picture
from vqattack.video import pixels
from vqattack.video.change import Difference
from vqattack.video.write.guard import Guarded
from vqattack.video.write.plan import Plan
from vqattack.video.write.rehearsal import Rehearsal

_LEADING_FRAMES = 2


class Seen(NamedTuple):
    clean: Picture
    attacked: Picture
    difference: Difference
    exact: bool
    """Whether the planes are those that were sent."""


class Readback:
    """Decodes an encoder's packets, knowing only what the container will tell a real reader.

    Decoding costs more than encoding. So where each frame is coded by itself, in a way that the
    rehearsal proved exact, the first frames stand for all that are flagged like them.
    """

    def __init__(
        self, encoder: av.VideoCodecContext, plan: Plan, rehearsal: Rehearsal, *, live: bool
    ) -> None:
        self._plan, self._interlaced = plan, rehearsal.traits.layout.interlaced
        self._proven = rehearsal.exact and plan.promised and plan.encoder.frame_by_frame
        self._as_sent = rehearsal.exact and not rehearsal.faithful and not plan.converts
        """Only formats without tags are let off so, and are measured under the source's."""
        self._decoder = _decoder_for(encoder, rehearsal)
        # Frame threads would hold back a frame for each core.
        self._decoder.thread_type = "SLICE" if live or self._proven else "AUTO"
        self._count = 0
        self.waiting: deque[tuple[Picture, Guarded]] = deque()
        """The clean and the changed form of each frame that has not come back yet."""

    def read(self, packet: av.Packet | None) -> Iterator[Seen]:
        """Yield the frames that a packet completes, or with None all that are left."""
        if not self._proven:
            yield from map(self._compare, self._decoder.decode(packet))
        elif packet is not None:
            self._count += 1
            clean, sent = self.waiting[0]
            if self._count > _LEADING_FRAMES and sent.frame.interlaced_frame == self._interlaced:
                self.waiting.popleft()
                yield Seen(clean, sent.picture, sent.difference, exact=True)
            else:
                yield from map(self._compare, self._decoder.decode(packet) + self._decoder.decode())
                self._decoder.flush_buffers()

    def stop(self) -> None:
        """Wait for the decoder's threads: one that logs while Python exits can hang it."""
        self._decoder.flush_buffers()

    def _compare(self, frame: av.VideoFrame) -> Seen:
        clean, sent = self.waiting.popleft()
        picture = pixels.to_picture(frame)
        exact = all(map(np.array_equal, picture.planes, sent.picture.planes))
        if exact and self._as_sent:
            return Seen(clean, sent.picture, sent.difference, exact)
        return Seen(clean, picture, Difference.between(clean.rgb, picture.rgb), exact)


def _decoder_for(encoder: av.VideoCodecContext, rehearsal: Rehearsal) -> av.VideoCodecContext:
    decoder, traits = av.CodecContext.create(rehearsal.decoder, "r"), rehearsal.traits
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.width, decoder.height = encoder.width, encoder.height
    decoder.pix_fmt, decoder.extradata = encoder.pix_fmt, encoder.extradata
    decoder.colorspace, decoder.color_range = traits.colorspace, traits.color_range
    decoder.bits_per_coded_sample = encoder.bits_per_coded_sample
    if rehearsal.decoder != "rawvideo":
        decoder.codec_tag = encoder.codec_tag
    decoder.field_order = traits.field_order or 0
    decoder.options = {"chroma_sample_location": traits.siting or "unknown"}
    return decoder
