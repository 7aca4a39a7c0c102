"""A clean frame, its attacked twin and their amplified difference, side by side."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from vqattack.metrics.base import View
from vqattack.metrics.results import Gain
from vqattack.planes import Rgb
from vqattack.video.change import amplified

_NARROWEST, _GAP = 320, 8


class Snapshot:
    """Keeps the first pair of frames in which the change is largest."""

    def __init__(self) -> None:
        self._energy = -1.0
        self._pair: list[Rgb] = []

    def __call__(self, clean: View, attacked: View) -> None:
        energy = float((attacked.levels.float() - clean.levels).square().mean())
        if energy > self._energy:
            self._energy = energy
            self._pair = [view.levels.permute(1, 2, 0).cpu().numpy() for view in (clean, attacked)]

    def draw(self, gains: Sequence[Gain], kind: str = "PNG") -> bytes:
        clean, attacked = self._pair
        difference, factor = amplified(clean, attacked)
        captions = [
            ["clean", *(f"{gain.metric} {gain.clean:.3f}" for gain in gains)],
            ["attacked", *(f"{g.metric} {g.attacked:.3f} ({g.gain:+.3f})" for g in gains)],
            [f"difference x{factor}"],
        ]
        zoom = -(-_NARROWEST // clean.shape[1])  # Whole pixels, so that nothing is smoothed away.
        height, width = (zoom * side for side in clean.shape[:2])
        size = max(width // 26, 14)
        line = round(size * 1.3)
        sheet = Image.new(
            "RGB", (3 * width + 2 * _GAP, height + line * len(captions[0]) + _GAP), "white"
        )
        pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(size)
        for index, (frame, lines) in enumerate(
            zip((clean, attacked, difference), captions, strict=True)
        ):
            left = index * (width + _GAP)
            sheet.paste(
                Image.fromarray(frame).resize((width, height), Image.Resampling.NEAREST), (left, 0)
            )
            for row, text in enumerate(lines):
                pen.text((left + _GAP // 2, height + _GAP // 2 + row * line), text, "black", font)
        file = io.BytesIO()
        sheet.save(file, kind, quality=92)
        return file.getvalue()
