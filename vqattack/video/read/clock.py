"""Giving every frame a time that only moves forward."""

from collections import defaultdict, deque
from fractions import Fraction

import av
import av.format
from av.container import InputContainer


class Clock:
    """Keeps a stream's own timestamps where they are sound, and mends them where not."""

    def __init__(self, container: InputContainer, stream: av.VideoStream, rate: Fraction) -> None:
        self.time_base = Fraction(stream.time_base or 1 / rate)
        self._period = max(round(1 / (rate * self.time_base)), 1)
        self._may_restart = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        # AVI stores when a frame is decoded, not when it is shown.
        self._slots: deque[int] | None = deque() if container.format.name == "avi" else None
        self._video = stream.index
        self._shifts = [Fraction(0)]
        self._restarts: dict[int, int] = defaultdict(int)
        self._ends: dict[int, Fraction] = {}
        self._last: tuple[int, int] | None = None

    def see(self, packet: av.Packet) -> None:
        """Take note of a packet, moving it on if the recording's clock has restarted."""
        if packet.dts is None:
            return
        if self._slots is not None and packet.stream.index == self._video:
            self._slots.append(packet.dts)
        if self._may_restart and packet.stream.type in ("video", "audio"):
            self._carry_on(packet, packet.dts)

    def _carry_on(self, packet: av.Packet, dts: int) -> None:
        index, time = packet.stream.index, dts * packet.time_base
        end = self._ends.get(index, time)
        if time < end - Fraction(1, 10):
            self._restarts[index] += 1
            if self._restarts[index] == len(
                self._shifts
            ):  # The first stream there sets it for all.
                self._shifts.append(self._shifts[-1] + end - time)
        self._ends[index] = time + (packet.duration or 0) * packet.time_base
        shift = round(self._shifts[self._restarts[index]] / packet.time_base)
        packet.dts = dts + shift
        if packet.pts is not None:
            packet.pts += shift

    def stamp(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return a decoded frame's time and duration, in ticks of the time base."""
        pts, duration = frame.pts, frame.duration or self._period
        if self._slots is not None:
            pts, duration = (self._slots.popleft() if self._slots else None), self._period
        if pts is None:
            pts, duration = sum(self._last or ()), self._period
        elif self._last and pts <= self._last[0]:
            pts = self._last[0] + 1
        self._last = pts, duration
        return self._last
