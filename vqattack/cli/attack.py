"""`vqattack IN -o OUT`: the filter, for one video or many."""

import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from vqattack.api import Attack
from vqattack.batch.folder import FolderPlan
from vqattack.batch.folder_job import Existing, FolderJob
from vqattack.cli import options as o
from vqattack.cli.folders import preview_folder, run_folder
from vqattack.cli.options import option
from vqattack.cli.summary import show_summary
from vqattack.cli.terminal import Meter, emit, results, say
from vqattack.config.presets import DEFAULT
from vqattack.config.settings import Settings, source_of
from vqattack.errors import OutputError, UsageError
from vqattack.models.table import rows_behind
from vqattack.system import sequences
from vqattack.system.files import PIPE, descriptor_of
from vqattack.video.options import RAW_SUFFIXES, Encoding, Reading, key_values


def attack(
    context: typer.Context,
    inputs: Annotated[
        list[str], typer.Argument(metavar="IN...", help="Videos, folders, or - for a pipe.")
    ],
    output: Annotated[
        str | None, option("-o", "--output", metavar="OUT", help="A file, a folder, or -.")
    ] = None,
    preset: Annotated[
        str,
        option(
            "--preset",
            metavar="NAME|FILE",
            help=f"The attack (default {DEFAULT}): see `vqattack presets`, or give module:object.",
        ),
    ] = DEFAULT,
    eps: Annotated[
        str | None, option("--eps", metavar="E", help="The budget (default 10/255).")
    ] = None,
    iters: Annotated[
        int | None, option("--iters", metavar="N", help="Iterations for each window.")
    ] = None,
    window: Annotated[
        int | None, option("--window", metavar="N", help="Frames optimised together.")
    ] = None,
    overlap: Annotated[
        int | None, option("--overlap", metavar="N", help="Frames carried into the next window.")
    ] = None,
    hide: Annotated[
        float | None, option("--hide", metavar="0..1", help="Keep the change out of flat regions.")
    ] = None,
    survive: o.Survive = None,
    steer: Annotated[
        str | None, option("--steer", metavar="METRIC", help="Query this metric's scores.")
    ] = None,
    queries: Annotated[
        int | None, option("--queries", metavar="N", help="The most queries for a video.")
    ] = None,
    metrics: o.Metrics = None,
    defence: o.Defence = None,
    seed: o.Seed = 0,
    frames: o.Frames = None,
    video_size: o.VideoSize = None,
    pixel_format: o.PixelFormat = None,
    framerate: o.Framerate = None,
    container: Annotated[
        str | None,
        option(
            "-f", "--format", metavar="FORMAT", help="y4m, nut, matroska, mpegts, mp4, rawvideo..."
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        option("-c:v", "-vcodec", metavar="ENCODER", help="The encoder (default: a lossless one)."),
    ] = None,
    crf: Annotated[
        float | None, option("--crf", "-crf", metavar="N", help="Encode lossily, at this CRF.")
    ] = None,
    enc: Annotated[
        list[str] | None,
        option("--enc", metavar="KEY=VALUE", help="An encoder option. Repeatable."),
    ] = None,
    pix_fmt: Annotated[
        str | None, option("--pix-fmt", "-pix_fmt", metavar="F", help="The output's pixel format.")
    ] = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
    compile: o.Compile = False,
    weights: o.Weights = None,
    jobs: o.Jobs = None,
    devices: o.Devices = None,
    shard: o.Shard = None,
    scheduler: o.Scheduler = None,
    dry_run: Annotated[bool, option("--dry-run", help="Show what would be done.")] = False,
    overwrite: o.Overwrite = False,
    never: Annotated[
        bool, option("-n", help="Never replace; in a folder, skip what exists.")
    ] = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Perturb a video, or a folder of them, within a budget."""
    output = _checked_output(context, inputs, output)
    if overwrite and never:
        raise UsageError("give either -y or -n")
    sources = [PIPE if name in ("pipe:", "pipe:0") else Path(name) for name in inputs]
    target = (
        PIPE if output in ("pipe:", "pipe:1") or descriptor_of(Path(output)) == 1 else Path(output)
    )
    changes = {"eps": eps, "iters": iters, "window": window, "overlap": overlap, "hide": hide}
    changes |= {"survive": survive, "steer": steer, "queries": queries}
    tool = Attack(
        preset,
        seed=seed,
        runtime=o.runtime(device, weights, precision, compile),
        defence=defence,
        **changes,
    )
    settings = tool.settings.aimed(metrics or ())
    _refuse_idle_weights(settings, metrics or ())
    if not settings.preset.takes("iters"):  # torch's idle threads would spin on the codecs' cores.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Raw input needs a pixel format, and ffmpeg's users spell that one -pix_fmt as well.
    if video_size and not pixel_format:
        pixel_format, pix_fmt = pix_fmt, None
    reading = Reading(frames, video_size, pixel_format, framerate)
    encoder_options = key_values(enc or (), "--enc") | ({} if crf is None else {"crf": f"{crf:g}"})
    encoding = Encoding(encoder, encoder_options, pix_fmt, container)

    if len(sources) > 1 or sources[0].is_dir() or target.is_dir() or output.endswith(("/", os.sep)):
        existing: Existing = "replace" if overwrite else "keep" if never else "refuse"
        job = FolderJob(
            target.absolute() if scheduler and target != PIPE else target,
            settings,
            reading,
            encoding,
            metrics or (),
            existing,
        )
        workers = o.workers(device, jobs, devices, scheduler)
        plan = FolderPlan(
            [s.absolute() if scheduler and s != PIPE else s for s in sources], job, shard, workers
        )
        raise typer.Exit(preview_folder(plan, json) if dry_run else run_folder(plan, json))
    if jobs or devices or shard or scheduler:
        raise UsageError("--jobs, --devices, --shard and --scheduler need an output folder")
    _refuse_idle_raw_options(sources[0], reading)
    if dry_run:
        from vqattack.video.job import Job, OpenJob

        one = Job(
            sources[0],
            target,
            reading,
            encoding,
            overwrite,
            results().fileno(),
            tool.reads(metrics or ()),
        )
        if sources[0] == PIPE:  # Opening it would take its first bytes.
            one.check_target()
        else:
            OpenJob(one, None).close()
        say(f"{sources[0]} -> {target}")
        return
    if target == PIPE and results().isatty():
        raise OutputError("standard output is a terminal; pipe it somewhere, or give -o a file")
    told: list[str] = []

    def tell(note: str) -> None:  # Even when quiet: it says what the output lacks.
        if note not in told:
            told.append(note)
            say(f"note: {note}", always=True)

    with Meter("frames") as meter:
        summary = tool.file(
            sources[0],
            target,
            metrics=metrics or (),
            reading=reading,
            encoding=encoding,
            overwrite=overwrite,
            progress=meter,
            on_note=tell,
            stdout=results().fileno(),
        )
    for note in (*summary.notes, *summary.doubts):
        tell(note)
    if json:
        emit("summary", summary, file=sys.stderr if target == PIPE else None)
    else:
        show_summary(summary, quiet=quiet)


def _refuse_idle_weights(settings: Settings, metrics: Sequence[str]) -> None:
    used = {row for name in (*settings.models, *metrics) for row in rows_behind(source_of(name))}
    for name in settings.runtime.weights.keys() - used:
        raise UsageError(f"--weights {name} would go unused by the preset {settings.preset.name}")


def _refuse_idle_raw_options(source: Path, reading: Reading) -> None:
    """In ffmpeg, -s and -r can also resize and retime, which this filter never does."""
    raw = source.suffix.lower() in RAW_SUFFIXES or (source == PIPE and reading.video_size)
    rate = reading.framerate and not sequences.is_sequence(source)
    if not raw and (reading.video_size or reading.pixel_format or rate):
        raise UsageError(f"a size, pixel format or rate describes raw .yuv input, not {source}")


def _checked_output(context: typer.Context, inputs: list[str], output: str | None) -> str:
    first = Path(inputs[0])
    commands = getattr(context.find_root().command, "commands", ())
    missing = not first.suffix and not first.exists() and not sequences.is_sequence(first)
    if missing and (close := get_close_matches(inputs[0], commands, n=1, cutoff=0.7)):
        raise UsageError(f"there is no file '{first}'; did you mean `vqattack {close[0]} ...`?")
    if not output:
        raise UsageError("name the output with -o: a file, a folder, or - for a pipe")
    return output
