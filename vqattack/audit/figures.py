"""The report's charts, as SVG."""

import io
import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vqattack.audit.rows import Row
from vqattack.audit.statistics import Effect, along, chance, grouped

# Names are text, never mathematics.
_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "vqattack", "font.size": 10}
_MARKERS = "os^Dv<>Pph*"


def _chart(title: str, draw: Callable[[Axes], None], height: float = 3.6) -> bytes:
    with mpl.rc_context(_STYLE):
        figure = Figure((4.8, height), layout="constrained")
        axes = figure.subplots()
        axes.set_title(title if len(title) < 50 else f"{title[:48]}…")
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)
        if lines := [line for line in axes.lines if line.get_gid()]:
            names = [str(line.get_gid()) for line in lines]
            figure.legend(
                lines, names, loc="outside lower center", ncols=2, frameon=False, fontsize=9
            )
            figure.set_figheight(height + 0.2 * math.ceil(len(lines) / 2))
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
    effects: Sequence[Effect], against: str, title: str, attacks: Sequence[str]
) -> bytes:
    """Plot mean gain against `eps` or `psnr`, for one metric and codec."""

    def draw(axes: Axes) -> None:
        axes.axhline(0, color="0.6", lw=0.8)
        for attack in dict.fromkeys(effect.attack for effect in effects):
            own = [e for e in effects if e.attack == attack and e.gain is not None]
            x = [e.eps * 255 if against == "eps" else e.psnr or math.nan for e in own]
            look = _look(attack, attacks, any(e.threat_model == "control" for e in own))
            axes.plot(x, [e.gain or 0 for e in own], **look)
            if (
                against == "eps"
                and (bands := [e.interval for e in own if e.interval])
                and len(bands) == len(x)
            ):
                axes.fill_between(x, *np.array(bands).T, color=look["color"], alpha=0.1, lw=0)
        if against == "psnr":
            axes.invert_xaxis()
        label = (
            "eps, in levels of 255"
            if against == "eps"
            else "PSNR in dB (more visible to the right)"
        )
        axes.set(xlabel=label, ylabel="mean gain")

    return _chart(title, draw)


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

    return _chart(title, draw)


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

    return _chart("Linear CKA", draw, 1.2 + 0.28 * len(values))
