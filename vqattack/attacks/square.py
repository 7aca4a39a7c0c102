"""Square Attack (Andriushchenko et al. 2020), a query baseline."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from vqattack.attacks.method import Changes, Run, Windows
from vqattack.attacks.queries import Queries, Querying

AREA, HALVINGS = 0.05, (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


@dataclass(frozen=True, kw_only=True)
class Square(Querying):
    """One δ, in RGB, and `iters` queries for each window."""

    def perturb(self, run: Run, windows: Windows) -> Changes:
        budget, ask = run.budget, Queries(run, self)
        height, width = budget.layout.height, budget.layout.width
        change = run.signs(1, 3, 1, width).repeat(1, 1, height, 1) * budget.reach
        for window in windows:
            best = ask(window, budget.from_rgb(change)) if ask.left else math.inf
            for step in range(int(min(self.iters - 1, ask.left))):
                area = AREA / 2 ** bisect_left(HALVINGS, 10_000 * step // self.iters)
                side = max(min(round(math.sqrt(area * height * width)), height - 1, width - 1), 1)
                top, left = run.below(height - side), run.below(width - side)
                trial = change.clone()
                while trial.equal(change):
                    colour = run.signs(3, 1, 1) * budget.reach
                    trial[..., top : top + side, left : left + side] = colour
                if (score := ask(window, budget.from_rgb(trial))) > best:
                    best, change = score, trial
                run.tick(window.start + len(window) * step / self.iters)
            yield window, budget.from_rgb(change)
