"""`vqattack score` and `vqattack compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vqattack import api
from vqattack.batch.discovery import Video, find_videos, take_shard
from vqattack.batch.scoring import ScoreJob, score_all
from vqattack.batch.work import Failure, Workers
from vqattack.cli import options as o
from vqattack.cli.folders import name_failures
from vqattack.cli.options import option
from vqattack.cli.terminal import Meter, emit, figure, results, table
from vqattack.errors import UsageError
from vqattack.metrics import names
from vqattack.system.files import PIPE
from vqattack.video.options import Reading

_ORDINARY_GAP = 3


def score(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="IN...", help="Videos, folders, or - for a pipe.")
    ],
    metrics: o.Metrics = None,
    reference: Annotated[
        Path | None, option("--ref", metavar="CLEAN", help="The original, or a folder of them.")
    ] = None,
    scale: o.Scale = False,
    defence: o.Defence = None,
    per_frame: Annotated[bool, option("--per-frame", help="Also give each frame's value.")] = False,
    frames: o.Frames = None,
    video_size: o.VideoSize = None,
    pixel_format: o.RawPixelFormat = None,
    framerate: o.Framerate = None,
    device: o.Device = "auto",
    weights: o.Weights = None,
    jobs: o.Jobs = None,
    devices: o.Devices = None,
    shard: o.Shard = None,
    scheduler: o.Scheduler = None,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Score videos with quality metrics (default: vsfa and mdtvsfa)."""
    if scheduler:
        inputs, reference = [path.absolute() for path in inputs], reference and reference.absolute()
    reading = Reading(frames, video_size, pixel_format, framerate)
    job = ScoreJob(
        metrics or names.DEFAULT, o.runtime(device, weights), reading, reference, defence, scale
    )
    videos = take_shard(find_videos(inputs).videos, shard)
    spread = jobs or devices or scheduler
    if PIPE in (*inputs, reference) and spread:
        raise UsageError("workers cannot read standard input")
    alone = PIPE in (*inputs, reference) or (len(videos) == 1 and not spread)
    workers = Workers() if alone else o.workers(device, jobs, devices, scheduler)
    done: dict[Video, list[Any]] = {}
    failures: list[tuple[str, str]] = []
    results()
    with Meter("videos") as meter:
        for video, result in score_all(
            videos,
            job,
            workers,
            lambda busy: meter.workers(len(done) + len(failures), len(videos), busy),
        ):
            if isinstance(result, Failure):
                failures.append((video.path, result.cause))
                continue
            done[video] = result
            for each in result if json else ():
                shown = {k: v for k, v in vars(each).items() if per_frame or k != "per_frame"}
                emit("score", {"input": video.path}, shown)
    rows = []
    for video in () if json else videos:
        for each in done.get(video, ()):
            name = each.metric + " (lower is better)" * each.lower_is_better
            rows.append((video.path, name, str(each.frames), figure(each.score)))
            values = (each.per_frame or ()) if per_frame else ()
            rows += [("", "", f"#{n}", figure(value)) for n, value in enumerate(values, 1)]
    if rows:
        table(("input", "metric", "frames", "score"), rows, numbers=2)
    raise typer.Exit(name_failures(failures))


def compare(
    clean: Annotated[Path, typer.Argument(metavar="CLEAN", help="The original.")],
    attacked: Annotated[Path, typer.Argument(metavar="ATTACKED", help="Its attacked copy.")],
    metrics: o.Metrics = None,
    scale: o.Scale = False,
    defence: o.Defence = None,
    picture: Annotated[
        Path | None,
        option("--picture", metavar="FILE", help="Write a frame of each, side by side."),
    ] = None,
    frames: o.Frames = None,
    video_size: o.VideoSize = None,
    pixel_format: o.RawPixelFormat = None,
    framerate: o.Framerate = None,
    device: o.Device = "auto",
    weights: o.Weights = None,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Show what an attack gained on each metric, and at what price."""
    results()
    with Meter("frames") as meter:
        result = api.compare(
            clean,
            attacked,
            metrics or names.DEFAULT,
            scale=scale,
            defence=defence,
            picture=picture,
            overwrite=overwrite,
            reading=Reading(frames, video_size, pixel_format, framerate),
            runtime=o.runtime(device, weights),
            progress=meter,
        )
    if json:
        emit("comparison", result)
        return
    price = result.price
    gains = [
        (
            g.metric + " (lower is better)" * g.lower_is_better,
            figure(g.clean),
            figure(g.attacked),
            figure(g.gain, "+.4f"),
        )
        for g in result.gains
    ]
    table(("metric", "clean", "attacked", "gain"), gains, numbers=3)
    print(file=results())
    sizes = [figure(size, ",") for size in (price.clean_bytes, price.attacked_bytes)]
    costs = [
        ("largest change", f"{price.max_change} levels"),
        ("PSNR", f"{price.psnr:.2f} dB"),
        ("SSIM", figure(price.ssim)),
        ("VMAF", figure(price.vmaf, ".2f")),
        ("VMAF-NEG", figure(price.vmaf_neg, ".2f")),
        ("flicker", f"{figure(price.flicker, '.2f')} levels"),
        ("file size", f"{sizes[0]} -> {sizes[1]} bytes"),
    ]
    table(("price", f"over {result.frames} frames"), costs)
    if price.vmaf and price.vmaf_neg and (gap := price.vmaf - price.vmaf_neg) > _ORDINARY_GAP:
        print(
            f"\nVMAF is {gap:.1f} above VMAF-NEG, where a plain encode stays within about "
            f"{_ORDINARY_GAP}: a sign of sharpening or added contrast.",
            file=results(),
        )
