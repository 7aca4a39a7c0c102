"""The report's charts, as SVG."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vqattack.audit.grouping import grouped
from vqattack.audit.rows import Row
from vqattack.audit.statistics import Effect, along, chance
from vqattack.audit.verdict import Verdict

# Names are text, never mathematics.
_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "vqattack", "font.size": 10}
_MARKERS = "os^Dv<>Pph*"
_COLUMNS, _MOST_CLIPS = 3, 6

Draw = Callable[[Axes], None]


def _chart(panels: Sequence[tuple[str, Draw]], height: float = 3.2, *, share: bool = True) -> bytes:
    """Draw titled panels side by side, with one legend."""
    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    with mpl.rc_context(_STYLE):
        figure = Figure((max(3.9 * columns, 5.6), height * rows), layout="constrained")
        grid = figure.subplots(rows, columns, sharex=share, sharey=share, squeeze=False).flatten()
        for axes, (title, draw) in zip(grid, panels, strict=False):
            axes.set_title(textwrap.fill(title[:130], 44), fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
            draw(axes)
            axes.tick_params(labelbottom=True)
        for axes in grid[len(panels) :]:
            axes.remove()
        if lines := {
            line.get_gid(): line for axes in grid for line in axes.lines if line.get_gid()
        }:
            across = 2 * columns if columns > 1 else 3
            names = [str(name)[:40] for name in lines]
            figure.legend(
                lines.values(), names, loc="outside lower center", ncols=across, frameon=False
            )
            figure.set_figheight(height * rows + 0.25 * math.ceil(len(lines) / across))
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _look(attack: str, attacks: Sequence[str], control: bool = False) -> dict[str, Any]:
    index = attacks.index(attack)
    marker = _MARKERS[index % len(_MARKERS)]
    return {
        "gid": attack,
        "color": f"C{index % 10}",
        "marker": marker,
        "ls": ":" if control else "-",
        "ms": 4,
    }


def gain_chart(
    verdicts: Sequence[Verdict], effects: Sequence[Effect], against: str, attacks: Sequence[str]
) -> bytes:
    """Plot mean gain against `eps` or `psnr`. As shares of working ranges, the axes are shared."""
    in_shares = all(verdict.working_range for verdict in verdicts)
    groups = grouped(effects, "metric", "defence", "codec")

    def draw(verdict: Verdict, axes: Axes) -> None:
        axes.axhline(0, color="0.6", lw=0.8)
        unit = verdict.width / 100 if in_shares else 1
        for (attack,), own in grouped(groups[*verdict.target, verdict.codec], "attack").items():
            x = [e.eps * 255 if against == "eps" else e.psnr or math.nan for e in own]
            look = _look(attack, attacks, own[0].threat_model == "control")
            axes.plot(x, [(e.gain or 0) / unit for e in own], **look)
        axes.xaxis.set_inverted(against == "psnr")
        axes.set(
            xlabel="budget, in levels of 255"
            if against == "eps"
            else "PSNR in dB (more visible →)",
            ylabel="gain, % of the working range" if in_shares else "mean gain",
        )

    return _chart([(each.label, partial(draw, each)) for each in verdicts], share=in_shares)


def rate_chart(rows: Sequence[Row], metric: str, encoder: str, attacks: Sequence[str]) -> bytes:
    """Plot each clip's scores against its bitrate, clean and behind some pre-filters."""
    own = [r for r in rows if (r.metric, r.defence) == (metric, None) and r.attack in attacks]

    def draw(points: list[Row], axes: Axes) -> None:
        clean = sorted({(row.clean_kbps or 0, row.clean) for row in points})
        axes.plot(*zip(*clean, strict=True), color="k", marker="o", ms=4, lw=2, gid="no filter")
        for (attack, *_), curve in grouped(points, "attack", "eps", "iters").items():
            attacked = sorted((row.attacked_kbps or 0, row.attacked) for row in curve)
            look = _look(attack, attacks, curve[0].threat_model == "control")
            axes.plot(*zip(*attacked, strict=True), **look)
        axes.set(xscale="log", xlabel="kbit/s", ylabel=metric[:30])

    clips = list(grouped(own, "clip").items())[:_MOST_CLIPS]
    return _chart([(f"{clip}, {encoder}", partial(draw, points)) for (clip,), points in clips])


def iterations_chart(rows: Sequence[Row], title: str, attacks: Sequence[str]) -> bytes:
    """The paper's Figure 3: the median over clips of |SRCC| along eps, against iterations."""

    def draw(axes: Axes) -> None:
        for (attack,), own in grouped(rows, "attack").items():
            points = [
                (iters, median(values))
                for (iters,), group in sorted(grouped(own, "iters").items())
                if (values := [abs(pair[1]) for pair in along(group, "eps") if pair])
            ]
            if points:
                axes.plot(
                    *zip(*points, strict=True),
                    **_look(attack, attacks, own[0].threat_model == "control"),
                )
        axes.axhline(
            chance(len({row.eps for row in rows}))[1], color="0.4", ls="--", gid="chance (mean)"
        )
        axes.set(xlabel="iterations", ylabel="median |SRCC|", ylim=(-0.03, 1.05))
        axes.set_xticks(sorted({row.iters for row in rows}))

    return _chart([(title, draw)])


def similarity_chart(similarity: dict[str, Any]) -> bytes:
    values = np.array(similarity["cka"], float)

    def draw(axes: Axes) -> None:
        axes.imshow(values, vmin=0, vmax=1, cmap="Blues", aspect="auto")
        axes.set_xticks(range(values.shape[1]), similarity["targets"])
        axes.set_yticks(range(len(values)), similarity["surrogates"], fontsize=8)
        axes.set_xlabel("the targets' ResNet-50")
        for (row, column), value in np.ndenumerate(values):
            text = "n/a" if np.isnan(value) else f"{value:.2f}"
            axes.text(
                column, row, text, ha="center", va="center", color="w" if value > 0.6 else "k"
            )

    return _chart([("Linear CKA", draw)], 1.2 + 0.28 * len(values))
