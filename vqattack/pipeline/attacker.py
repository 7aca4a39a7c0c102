"""A preset with its models loaded, ready to turn frames into attacked frames."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from vqattack.attacks.budget import Budget
from vqattack.attacks.library import Library
from vqattack.attacks.methods import ATTACKS
from vqattack.attacks.windows import References, Run, stream
from vqattack.config.settings import Settings
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import score_video
from vqattack.planes import Planes
from vqattack.system.hardware import own_state, reusing_memory
from vqattack.system.progress import ignore
from vqattack.video.clips import ClipFormat
from vqattack.video.options import Encoding, Reading


class Queries:
    """Scores attacked frames as an outsider would, by writing them to a file, and counts."""

    def __init__(self, panel: Panel, clip: ClipFormat, settings: Settings) -> None:
        self.used = 0
        self._panel, self._clip, self._preset = panel, clip, settings.preset

    @property
    def spent(self) -> bool:
        return self.used == self._preset.query_cap

    def __call__(self, clean: list[Planes], attacked: list[Planes]) -> float:
        assert not self.spent
        self.used += 1
        (metric,), survive = self._panel.metrics, self._preset.survive
        with TemporaryDirectory(prefix="vqattack-") as folder:
            query, original = Path(folder) / "query.mkv", Path(folder) / "original.mkv"
            self._clip.write(query, attacked, Encoding.parse(survive) if survive else None)
            if metric.needs_reference:
                self._clip.write(original, clean)
            reference = original if metric.needs_reference else None
            (result,) = score_video(self._panel, query, Reading(), reference)
        wants_more = (self._preset.goal == "raise") != metric.lower_is_better
        return result.score if wants_more else -result.score


class Attacker:
    def __init__(
        self, settings: Settings, library: Library | None = None, steer: Panel | None = None
    ) -> None:
        """Load the models, or take them from `library`. `steer` is the queried metric, loaded."""
        self.settings, preset = settings, settings.preset
        self.library = library or Library(settings.runtime)
        self.checkpoints = settings.checkpoints()
        self.library.load(preset)
        self._steer = steer or (Panel([preset.steer], settings.runtime) if preset.steer else None)

    def start(
        self,
        clip: ClipFormat,
        tick: Callable[[float], None] = ignore,
        references: References | None = None,
    ) -> Run:
        """Prepare for one video. Nothing carries over from any other."""
        settings, preset, layout = self.settings, self.settings.preset, clip.traits.layout
        with own_state(self.library.device):
            budget = Budget(layout, preset.eps, self.library.device)
        random = torch.Generator().manual_seed(settings.seed)
        run = Run(preset, budget, self.library.objectives(preset, layout), random, tick)
        run.references = references
        if preset.survive:
            run.codec = partial(clip.after_encoding, encoding=Encoding.parse(preset.survive))
        if self._steer:
            run.oracle = Queries(self._steer, clip, settings)
        return run


def attacked(run: Run, frames: Iterable[Planes]) -> Iterator[Planes]:
    """Yield the attacked planes of each frame, a window behind the input."""
    if run.budget.reach == 0:
        yield from frames
        return
    with reusing_memory():
        yield from stream(ATTACKS[run.preset.attack], run, frames)
