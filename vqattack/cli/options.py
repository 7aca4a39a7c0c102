"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from vqattack.batch.runner import EVERY_GPU
from vqattack.batch.work import Workers
from vqattack.cli.terminal import messages
from vqattack.errors import UsageError
from vqattack.models.runtime import Runtime
from vqattack.video.options import key_values


def option(*flags: str, metavar: str | None = None, help: str, **more: Any) -> Any:
    return Option(*flags, metavar=metavar, help=help, show_default=False, **more)


def _hush(quiet: bool) -> bool:
    messages.quiet = quiet
    return quiet


Metrics = Annotated[
    list[str] | None,
    option(
        "--metric",
        metavar="NAME",
        help="vsfa, mdtvsfa, tivqa, vmaf, vmaf-neg, psnr, ssim, pyiqa:NAME, module:object, "
        "'cmd:PROGRAM ARGS' or 'serve:PROGRAM ARGS'. Repeatable.",
    ),
]
DEFENCES = "blur:SIGMA, jpeg:QUALITY, resize:FACTOR, median:SIZE, crop:SHARE or module:object"
Defence = Annotated[
    str | None, option("--defence", metavar="SPEC", help=f"In front of the metrics: {DEFENCES}.")
]
Survive = Annotated[
    str | None,
    option("--survive", metavar="CODEC", help="Aim at a later encode, such as libx264:crf=23."),
]
Scale = Annotated[bool, option("--scale", help="Resize the video to its original's size.")]
Frames = Annotated[
    int | None, option("--frames", metavar="N", help="Read only the first N frames.")
]
VideoSize = Annotated[
    str | None,
    option("-s", "-video_size", "--video-size", metavar="WxH", help="The size of raw input."),
]
PixelFormat = Annotated[
    str | None,
    option("-pixel_format", "--pixel-format", metavar="F", help="The pixel format of raw input."),
]
RawPixelFormat = Annotated[
    str | None,
    option(
        "-pixel_format",
        "--pixel-format",
        "-pix_fmt",
        "--pix-fmt",
        metavar="F",
        help="The pixel format of raw input.",
    ),
]
Framerate = Annotated[
    str | None,
    option(
        "-r",
        "-framerate",
        "--framerate",
        metavar="RATE",
        help="The rate of raw input or images (default 25).",
    ),
]
Seed = Annotated[int, option("--seed", metavar="N", help="The random seed (default 0).")]
Device = Annotated[
    str, option("--device", metavar="NAME", help="auto (the default), cpu, cuda, cuda:1 or mps.")
]
Precision = Annotated[
    str,
    option(
        "--precision", metavar="P", help="Of the surrogates: full, half, or auto (half on CUDA)."
    ),
]
Compile = Annotated[
    bool, option("--compile", help="Compile the surrogates first; for long GPU runs.")
]
Weights = Annotated[
    list[str] | None,
    option("--weights", metavar="NAME=PATH", help="Use this weights file. Repeatable."),
]
Jobs = Annotated[
    int | None, option("--jobs", metavar="N", help="Worker processes (default: one for each GPU).")
]
Devices = Annotated[
    str | None, option("--devices", metavar="LIST", help="The workers' devices: cuda:0,cuda:1.")
]
Shard = Annotated[
    str | None, option("--shard", metavar="I/N", help="Take every Nth video, from the Ith.")
]
Scheduler = Annotated[
    str | None, option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
]
Overwrite = Annotated[bool, option("-y", help="Replace an existing output.")]
Quiet = Annotated[
    bool, option("-q", "--quiet", help="Print only results and errors.", callback=_hush)
]
Json = Annotated[bool, option("--json", help="Print results as JSON lines.")]


def runtime(
    device: str, weights: list[str] | None, precision: Any = "auto", compile: bool = False
) -> Runtime:
    files = key_values(weights or (), "--weights")
    return Runtime(
        device, precision, compile, {k: Path(v).expanduser().absolute() for k, v in files.items()}
    )


def listed(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def workers(device: str, jobs: int | None, devices: str | None, scheduler: str | None) -> Workers:
    if devices and device != "auto":
        raise UsageError("give either --device or --devices")
    if scheduler:
        return Workers(jobs, listed(devices), scheduler)
    return Workers(jobs, listed(devices) or [EVERY_GPU if device == "auto" else device])
