"""AttackVQA's black-box search (Zhang et al. 2023), a query baseline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from vqattack.attacks.method import Changes, Run, Windows
from vqattack.attacks.queries import Queries, Querying

if TYPE_CHECKING:
    from torch import Tensor

    from vqattack.attacks.windows import Window

CELL = 56


@dataclass(frozen=True, kw_only=True)
class AttackVqa(Querying):
    """Frame by frame, with `iters` as its query setting N."""

    def perturb(self, run: Run, windows: Windows) -> Changes:
        import torch

        ask = Queries(run, self)
        for window in windows:
            changes = [self._search(run, ask, window[n : n + 1]) for n in range(len(window))]
            yield window, run.budget.from_rgb(torch.cat(changes))

    def _search(self, run: Run, ask: Queries, frame: "Window") -> "Tensor":
        import torch

        budget, change = run.budget, torch.zeros_like(frame.rgb)
        rows, columns = budget.layout.height // CELL, budget.layout.width // CELL
        cells = torch.randperm(3 * rows * columns, generator=run.random, device="cpu")
        if not len(cells) or not ask.left:
            return change
        best = ask(frame, budget.from_rgb(change))
        for group in cells.split(max(len(cells) // self.iters, 1)):
            pattern, patch = run.signs(CELL, CELL) * budget.reach, torch.zeros_like(change)
            for cell in group.tolist():
                channel, place = divmod(cell, rows * columns)
                top, left = (CELL * index for index in divmod(place, columns))
                patch[0, channel, top : top + CELL, left : left + CELL] = pattern
            for trial in (change - patch, change + patch):
                if not ask.left:
                    return change
                if (score := ask(frame, budget.from_rgb(trial))) > best:
                    best, change = score, trial
                    break
            run.tick(frame.start)
        return change
