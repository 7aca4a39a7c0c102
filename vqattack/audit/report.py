"""The audit as one page that opens offline."""

import base64
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vqattack.audit import bd_rate, figures, findings, paper
from vqattack.audit.grid import ABLATIONS, GIVEAWAYS, LOSSLESS
from vqattack.audit.grouping import grouped
from vqattack.audit.pictures import Frames
from vqattack.audit.results import Audit
from vqattack.audit.statistics import Effect
from vqattack.config.presets import format_eps


def _figure(value: float | None, spec: str = ".3f") -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return format(value, spec).replace("inf", "∞")


def _embedded(data: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _at_most_iterations(effects: Sequence[Effect]) -> list[Effect]:
    most = {effect.attack: effect.iters for effect in sorted(effects, key=lambda e: e.iters)}
    return [effect for effect in effects if effect.iters == most[effect.attack]]


def _charts(record: dict[str, Any], audit: Audit, curves: list[Effect]) -> dict[str, Any]:
    settings, similarity = record["settings"], record["similarity"]
    attacks = list(dict.fromkeys(row.attack for row in audit.rows))
    lossless = grouped((row for row in audit.rows if row.codec == LOSSLESS), "target")
    several = len(settings["eps"]) > 1
    return {
        "gains": [
            figures.gain_chart(audit.verdicts, curves, against, attacks)
            for against in ("eps", "psnr")
            if several
        ],
        "iterations": [
            figures.iterations_chart(rows, target.label, attacks)
            for (target,), rows in lossless.items()
            if len(settings["eps"]) >= 3 and len(settings["iters"]) >= 2
        ],
        "layers": [figures.similarity_chart(similarity)]
        if similarity and similarity["cka"]
        else [],
    }


def _codec_tables(audit: Audit) -> list[dict[str, Any]]:
    """Return a table of pre-filters, and its curves, for each metric that may be cheated."""
    metrics = list(dict.fromkeys(each.metric for each in audit.bd_rates))
    tables = []
    for metric in [name for name in metrics if name != GIVEAWAYS[-1]] or metrics:
        best = bd_rate.best_settings(audit.bd_rates, metric)
        charts = [
            figures.rate_chart(rows, metric, encoder, [each[0].attack for each in best])
            for encoder, rows in bd_rate.ladders(audit.rows).items()
        ]
        tables.append({"metric": metric, "filters": best, "charts": charts})
    return tables


def render_report(record: dict[str, Any], audit: Audit, pictures: Sequence[Frames]) -> bytes:
    curves = _at_most_iterations(audit.effects)
    largest = {effect.attack: effect.eps for effect in sorted(curves, key=lambda e: e.eps)}
    ablated = {name.rpartition(":")[0] for name in largest if name.rpartition(":")[2] in ABLATIONS}
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        figure=_figure, eps=format_eps, embedded=_embedded, units=findings.in_units
    )
    page = environment.get_template("report.html").render(
        record=record,
        audit=audit,
        words=findings,
        paper=paper,
        strongest=[effect for effect in curves if effect.eps == largest[effect.attack]],
        trends=[trend for trend in audit.trends if trend.codec == LOSSLESS],
        ablation=[name for name in largest if name.partition(":")[0] in ablated],
        charts=_charts(record, audit, curves),
        codec_tables=_codec_tables(audit),
        pictures=pictures,
        one_pass=[each["name"] for each in record["settings"]["attacks"] if "iters" not in each],
    )
    return page.encode(errors="backslashreplace")
