"""`vqattack audit`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from vqattack.api import run_audit
from vqattack.cli import options as o
from vqattack.cli.folders import name_failures
from vqattack.cli.options import option
from vqattack.cli.terminal import Meter, duration, emit, printable, results, say
from vqattack.errors import UsageError
from vqattack.video.options import Reading


def audit(
    clips: Annotated[list[Path], typer.Argument(metavar="CLIPS...", help="Videos or folders.")],
    output: Annotated[Path, option("-o", "--output", metavar="DIR", help="Where the results go.")],
    metrics: o.Metrics = None,
    attacks: Annotated[
        list[str] | None, option("--attack", metavar="PRESET", help="An attack to try. Repeatable.")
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
    protocol: Annotated[
        str, option("--protocol", metavar="NAME", help="quick (the default) or paper.")
    ] = "quick",
    frames: Annotated[
        int | None, option("--frames", metavar="N", help="Frames of each clip (default 8).")
    ] = None,
    size: Annotated[
        int | None, option("--size", metavar="N", help="Rescale clips to this shorter side.")
    ] = None,
    opinions: Annotated[
        Path | None, option("--mos", "--opinions", metavar="CSV", help="The clips' opinion scores.")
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
    dry_run: Annotated[bool, option("--dry-run", help="Only estimate the time.")] = False,
    afresh: Annotated[bool, option("-y", help="Discard earlier results and start afresh.")] = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Attack clips in many ways, and write a robustness report."""
    if not all(word.isdecimal() for word in o.listed(iters)):
        raise UsageError(f"--iters must look like 1,5,10, not '{iters}'")
    if scheduler:
        clips, output = [path.absolute() for path in clips], output.absolute()

    def estimated(seconds: float) -> None:
        say(f"Estimated time: about {duration(seconds)}", always=dry_run)
        if dry_run:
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
            protocol=protocol,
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
            on_estimate=estimated,
        )
    if json:
        for effect in result.effects:
            emit("effect", effect)
    else:
        console = Console(file=results(), highlight=False, markup=False, emoji=False)
        for metric, sentences in result.findings.items():
            console.print(printable(f"{metric}: {' '.join(sentences)}"), end="\n\n")
    say(f"Wrote {output / 'report.html'}, scores.csv and audit.json")
    raise typer.Exit(name_failures(list(result.failures.items())))
