"""`vqattack fit`."""

from pathlib import Path
from typing import Annotated

import typer

from vqattack.batch.discovery import find_videos
from vqattack.cli import options as o
from vqattack.cli.options import option
from vqattack.cli.terminal import Meter, say
from vqattack.system.files import check_target
from vqattack.video.options import Reading


def fit(
    inputs: Annotated[list[Path], typer.Argument(metavar="IN...", help="Videos or folders.")],
    output: Annotated[
        Path, option("-o", "--output", metavar="FILE", help="The .safetensors file to write.")
    ],
    models: Annotated[
        list[str] | None,
        option(
            "--model", metavar="NAME", help="A ResNet or timm:NAME (default: the open ResNets)."
        ),
    ] = None,
    device: o.Device = "auto",
    weights: o.Weights = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Refit the directions of inflate and deflate on your videos."""
    videos = [Path(video.path) for video in find_videos(inputs).videos]
    runtime = o.runtime(device, weights)
    check_target(output, [*videos, *runtime.weights.values()], overwrite=overwrite)
    from vqattack.pipeline import fitting  # After the checks, since it imports torch.

    with Meter("videos") as meter:
        crops = fitting.fit_directions(
            videos, output, models or fitting.MODELS, runtime, Reading(), meter
        )
    say(f"Wrote {output} from {crops} crops; name it as `directions` in a preset")
