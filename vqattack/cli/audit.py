"""`vqattack audit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from vqattack.api import run_audit
from vqattack.audit.cells import Round
from vqattack.audit.run import AuditRun
from vqattack.cli import options as o
from vqattack.cli.folders import name_failures
from vqattack.cli.options import option
from vqattack.cli.terminal import Meter, emit, results, say, table
from vqattack.cli.verdict import show_audit
from vqattack.errors import UsageError
from vqattack.video.options import Reading

GATE_NOT_PASSED = 3


def audit(
    clips: Annotated[list[Path], typer.Argument(metavar="CLIPS...", help="Videos or folders.")],
    output: Annotated[Path, option("-o", "--output", metavar="DIR", help="Where the results go.")],
    metrics: o.Metrics = None,
    attacks: Annotated[
        list[str] | None,
        option(
            "--attack",
            metavar="PRESET",
            help="Only this attack, or folder of attacked videos. Repeatable.",
        ),
    ] = None,
    eps: Annotated[
        str | None, option("--eps", metavar="LIST", help="Budgets: 2/255,10/255.")
    ] = None,
    iters: Annotated[
        str | None,
        option("--iters", metavar="LIST", help="Iterations (default: each preset's own)."),
    ] = None,
    codecs: Annotated[
        list[str] | None,
        option("--codec", metavar="SPEC", help="Also score after libx264:crf=23. Repeatable."),
    ] = None,
    defences: Annotated[
        list[str] | None,
        option(
            "--defence",
            metavar="SPEC",
            help=f"Also try each metric behind {o.DEFENCES}. Repeatable.",
        ),
    ] = None,
    queries: Annotated[
        int | None,
        option("--queries", metavar="N", help="For each query attack on a clip (default 50)."),
    ] = None,
    max_gain: Annotated[
        str | None,
        option(
            "--max-gain", metavar="X|X%", help="Exit with 3 if an attacker gains more, or in doubt."
        ),
    ] = None,
    fear: Annotated[
        str | None,
        option(
            "--fear",
            metavar="ATTACKER",
            help="Gate only up to control, transfer, query or white-box.",
        ),
    ] = None,
    protocol: Annotated[
        str, option("--protocol", metavar="NAME", help="quick (the default), codec or paper.")
    ] = "quick",
    frames: Annotated[
        int | None,
        option("--frames", metavar="N", help="Frames that stand for a clip (default 8)."),
    ] = None,
    size: Annotated[
        int | None, option("--size", metavar="N", help="Rescale clips to this shorter side.")
    ] = None,
    opinions: Annotated[
        Path | None, option("--mos", "--opinions", metavar="CSV", help="The clips' opinion scores.")
    ] = None,
    opinion_column: Annotated[
        str | None, option("--mos-column", metavar="NAME", help="Its column of scores.")
    ] = None,
    keep: Annotated[bool, option("--keep", help="Keep the attacked videos.")] = False,
    seed: o.Seed = 0,
    video_size: o.VideoSize = None,
    pixel_format: o.RawPixelFormat = None,
    framerate: o.Framerate = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    weights: o.Weights = None,
    jobs: o.Jobs = None,
    devices: o.Devices = None,
    shard: o.Shard = None,
    scheduler: o.Scheduler = None,
    dry_run: Annotated[bool, option("--dry-run", help="Only list the work.")] = False,
    afresh: Annotated[
        bool, option("-y", "--afresh", help="Discard earlier results and start afresh.")
    ] = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Find out how far a metric can be gamed, and write a report."""
    if not all(word.isdecimal() for word in o.listed(iters)):
        raise UsageError(f"--iters must look like 1,5,10, not '{iters}'")
    if scheduler:
        clips, output = [path.absolute() for path in clips], output.absolute()

    def planned(run: AuditRun) -> None:
        if dry_run:
            _show_plan(run)
            raise typer.Exit

    results()
    with Meter("cells") as meter:
        result = run_audit(
            clips,
            output,
            metrics or (),
            attacks=[name for group in attacks or () for name in o.listed(group)],
            eps=o.listed(eps),
            iters=[int(word) for word in o.listed(iters)],
            codecs=codecs or (),
            defences=defences or (),
            protocol=protocol,
            queries=queries,
            max_gain=max_gain,
            fear=o.listed(fear),
            opinion_column=opinion_column,
            size=size,
            seed=seed,
            opinions=opinions,
            keep=keep,
            afresh=afresh,
            shard=shard,
            reading=Reading(frames, video_size, pixel_format, framerate),
            runtime=o.runtime(device, weights, precision),
            workers=o.workers(device, jobs, devices, scheduler),
            progress=meter,
            on_plan=planned,
            on_round=meter.restart,
        )
    if json:
        kinds: dict[str, Sequence[object]] = {
            "effect": result.effects,
            "verdict": result.verdicts,
            "bd_rate": result.bd_rates,
        }
        for kind, items in kinds.items():
            for item in items:
                emit(kind, item)
        if result.objections is not None:
            emit("gate", {"passed": result.passed, "objections": result.objections})
    else:
        show_audit(result, protocol)
    say(f"Wrote {output / 'report.html'}, scores.csv and audit.json")
    failed = name_failures(list(result.failures.items()))
    raise typer.Exit(GATE_NOT_PASSED if result.passed is False else failed)


def _show_plan(run: AuditRun) -> None:
    rows = []
    for when in Round:
        if cells := [cell for its, cell in run.cells if its is when]:
            attacks = ", ".join(dict.fromkeys(cell.attack for cell in cells))
            optional = " (unless it is broken by then)" * (when in (Round.LARGEST, Round.REST))
            rows.append((when.value + optional, attacks, len(cells) * len(run.clips)))
    table(("round", "attacks", "cells"), rows, numbers=1)
    say(f"{len(run.clips)} clips, {run.grid.reading.frames} frames of each", always=True)
