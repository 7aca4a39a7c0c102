"""`vqattack train`."""

from pathlib import Path
from typing import Annotated

import typer

from vqattack import api
from vqattack.cli import options as o
from vqattack.cli.options import option
from vqattack.cli.terminal import Meter, duration, emit, figure, results, say, table
from vqattack.video.options import Reading


def train(
    clips: Annotated[
        list[Path], typer.Argument(metavar="CLIPS...", help="Videos, images or folders.")
    ],
    output: Annotated[
        Path, option("-o", "--output", metavar="FILE", help="The .safetensors file to write.")
    ],
    preset: Annotated[
        str | None,
        option(
            "--preset",
            metavar="NAME|FILE",
            help="What to learn (default: white-box with --metric, else inflate).",
        ),
    ] = None,
    metrics: o.Metrics = None,
    defence: o.Defence = None,
    survive: o.Survive = None,
    eps: Annotated[
        str | None,
        option("--eps", metavar="E", help="Train for this budget alone (default: 2 to 16/255)."),
    ] = None,
    steps: Annotated[
        int | None, option("--steps", metavar="N", help="Default: as many as fit in three minutes.")
    ] = None,
    seed: o.Seed = 0,
    video_size: o.VideoSize = None,
    pixel_format: o.RawPixelFormat = None,
    framerate: o.Framerate = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    weights: o.Weights = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Turn a gradient attack into a filter that runs in one pass."""
    results()
    with Meter("steps") as meter:
        result = api.train(
            clips,
            output,
            preset,
            metrics=metrics or (),
            defence=defence,
            survive=survive,
            eps=eps,
            steps=steps,
            seed=seed,
            overwrite=overwrite,
            reading=Reading(None, video_size, pixel_format, framerate),
            runtime=o.runtime(device, weights, precision),
            progress=meter,
        )
    if json:
        emit("training", result)
        return
    rows = [
        (
            held.clip,
            g.metric,
            figure(g.clean),
            figure(g.attacked),
            figure(g.gain, "+.4f"),
            f"{held.psnr:.1f} dB",
        )
        for held in result.held_back
        for g in held.gains
    ]
    table(("held back", "metric", "clean", "attacked", "gain", "PSNR"), rows, numbers=4)
    how = f"{result.steps} steps in {duration(result.seconds)}; threat model: {result.threat_model}"
    say(f"Wrote {output}: {how}. Run it with --preset {output}")
