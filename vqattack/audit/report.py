"""The audit as one page that opens offline."""

import base64
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from vqattack.audit import figures
from vqattack.audit.findings import CAVEAT
from vqattack.audit.grid import ABLATIONS, LOSSLESS
from vqattack.audit.rows import Row
from vqattack.audit.statistics import MSU_FEWEST_CLIPS, Effect, Trend, grouped
from vqattack.config.presets import format_eps


def _figure(value: float | None, spec: str = ".3f") -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return "∞" if math.isinf(value) else format(value, spec)


def _embedded(data: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _at_most_iterations(effects: Sequence[Effect]) -> list[Effect]:
    most = {effect.attack: effect.iters for effect in sorted(effects, key=lambda e: e.iters)}
    return [effect for effect in effects if effect.iters == most[effect.attack]]


def render_report(
    record: dict[str, Any],
    rows: Sequence[Row],
    effects: Sequence[Effect],
    trends: Sequence[Trend],
    pictures: Sequence[tuple[str, bytes]],
) -> bytes:
    attacks = list(dict.fromkeys(row.attack for row in rows))
    settings = record["settings"]
    curves = _at_most_iterations(effects)
    charts: dict[str, list[tuple[str, bytes]]] = {"eps": [], "psnr": [], "iters": []}
    for (metric, codec), group in grouped(rows, "metric", "codec").items():
        title, own = (
            f"{metric}, {codec}",
            [e for e in curves if (e.metric, e.codec) == (metric, codec)],
        )
        for against in ("eps", "psnr"):
            charts[against].append((title, figures.gain_chart(own, against, title, attacks)))
        if codec == LOSSLESS and len(settings["eps"]) >= 3 and len(settings["iters"]) >= 2:
            charts["iters"].append((title, figures.iterations_chart(group, title, attacks)))
    ablated = [name.rpartition(":")[0] for name in attacks if name.rpartition(":")[2] in ABLATIONS]
    ablation = [
        n for base in dict.fromkeys(ablated) for n in (*(f"{base}:{a}" for a in ABLATIONS), base)
    ]
    largest = max(effect.eps for effect in effects)
    similarity = record["similarity"]

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(figure=_figure, eps=format_eps, embedded=_embedded)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    page = template.render(
        record=record,
        rows=rows,
        caveat=CAVEAT,
        has_controls=any(row.threat_model == "control" for row in rows),
        strongest=[effect for effect in curves if effect.eps == largest],
        effects=effects,
        trends=[trend for trend in trends if trend.codec == LOSSLESS],
        ablation=ablation,
        charts=charts,
        pictures=pictures,
        heat_map=figures.similarity_chart(similarity) if similarity and similarity["cka"] else None,
        msu_fewest=MSU_FEWEST_CLIPS,
    )
    return page.encode(errors="backslashreplace")
