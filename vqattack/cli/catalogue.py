"""`vqattack presets` and `vqattack models`."""

from typing import Annotated

import typer

from vqattack.cli import options as o
from vqattack.cli.options import option
from vqattack.cli.terminal import emit, results, say, table
from vqattack.config.presets import DEFAULT, Preset, built_in, load_preset, preset_file
from vqattack.config.settings import Settings
from vqattack.config.threat import threat_model
from vqattack.errors import unknown
from vqattack.models.table import MODELS, HubFile, is_row, rows_behind
from vqattack.models.weights import cached, locate


def presets(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME|FILE]", help="The one to show.")
    ] = None,
    json: o.Json = False,
) -> None:
    """List the built-in presets, or check and print one."""
    found = [load_preset(each) for each in ([name] if name else built_in())]
    if json:
        for preset in found:
            emit(
                "preset",
                preset.describe(),
                {"description": preset.description, "threat_model": _label(preset)},
            )
    elif name and (file := preset_file(name)) and file.suffix != ".safetensors":
        results().write(file.read_text(encoding="utf-8-sig"))
    else:
        rows = [
            (p.name, _label(p), p.description + " (default)" * (p.name == DEFAULT)) for p in found
        ]
        table(("preset", "threat model", "description"), rows)


def _label(preset: Preset) -> str:
    unaimed = preset.method.wants_target and preset.method.target is None
    return threat_model((preset.aimed_at("vsfa") if unaimed else preset).method)


def models(
    fetch: Annotated[
        list[str] | None,
        option(
            "--fetch",
            metavar="NAME",
            help="Download a model's, or a preset's, weights. Repeatable.",
        ),
    ] = None,
    json: o.Json = False,
) -> None:
    """List the models, or download some for offline use."""
    results()
    for name in dict.fromkeys(row for asked in fetch or () for row in _needed_by(asked)):
        say(f"{name}: {locate(name, {}).path}")
    if fetch:
        return
    rows = []
    for row in MODELS.values():
        path, source = cached(row), row.source
        if json:
            facts = {"name": row.name, "about": row.about, "taps": row.taps, "source": source.url}
            emit("model", facts, {"licence": row.licence, "paper": row.paper, "cached": path})
        hub = isinstance(source, HubFile)
        place = source.url.split("/")[3:5]
        rows.append(
            (
                row.name,
                "yes" if path else "no",
                row.licence,
                ("hf:" if hub else "github:") + "/".join(place),
            )
        )
    if not json:
        table(("model", "cached", "licence", "source"), rows)


def _needed_by(name: str) -> list[str]:
    if is_row(name):
        return list(rows_behind(name))
    if name not in built_in() and not name.endswith(".toml"):
        raise unknown("model or preset", name, [*MODELS, *built_in()])
    return [row for each in Settings(load_preset(name)).models for row in rows_behind(each)]
