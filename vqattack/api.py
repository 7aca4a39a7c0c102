"""The public names. Each function checks its arguments before it imports torch."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vqattack.attacks.gradient.surrogates import Surrogate
from vqattack.attacks.method import Delta, Method
from vqattack.audit.gate import Gate
from vqattack.audit.grid import make_grid
from vqattack.audit.results import Audit
from vqattack.audit.run import AuditRun
from vqattack.batch.discovery import PICTURE_SUFFIXES, VIDEO_SUFFIXES, Video, find_videos
from vqattack.batch.scoring import ScoreJob, start_scoring
from vqattack.batch.work import Workers
from vqattack.config.identity import files_named_by
from vqattack.config.presets import DEFAULT, Preset, load_preset, preset_file
from vqattack.config.settings import VERSION as __version__
from vqattack.config.settings import Settings
from vqattack.errors import (
    InputError,
    MetricError,
    OutputError,
    UsageError,
    VqattackError,
    WeightsError,
)
from vqattack.metrics import names
from vqattack.metrics.results import Comparison, Score
from vqattack.models.imports import Spec
from vqattack.models.runtime import Runtime
from vqattack.pipeline.summary import Summary, Training
from vqattack.system.allocator import keep_freed_memory
from vqattack.system.files import check_target, real_path, write_whole
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.system.schema import as_list
from vqattack.video.options import Encoding, Reading

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from vqattack.pipeline.attacker import Attacker

__all__ = [
    "Attack",
    "Audit",
    "Comparison",
    "Delta",
    "Encoding",
    "InputError",
    "Method",
    "MetricError",
    "OutputError",
    "Preset",
    "Progress",
    "Reading",
    "Runtime",
    "Score",
    "Summary",
    "Surrogate",
    "Training",
    "UsageError",
    "VqattackError",
    "WeightsError",
    "Workers",
    "__version__",
    "compare",
    "keep_freed_memory",
    "load_preset",
    "run_audit",
    "score",
    "train",
]

Location = str | os.PathLike[str]
Specs = Spec | Sequence[Spec]
AnyAttack = Spec | Path | Preset | Method
Frames = TypeVar("Frames", "Tensor", "np.ndarray[Any, Any]")

_PICTURE_KINDS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


class Attack:
    """A preset, ready to attack any number of videos. Its models load once, on first use.

    Args:
        preset: Anything that `load_preset` takes.
        seed: Decides every random choice.
        runtime: The device, precision and weight files.
        defence: Stands in front of the metrics, such as `jpeg:75` or a callable on RGB frames.
        **changes: Keys that override the preset's, as in `Attack("inflate", eps="4/255")`.
    """

    def __init__(
        self,
        preset: AnyAttack = DEFAULT,
        *,
        seed: int = 0,
        runtime: Runtime | None = None,
        defence: Spec | None = None,
        **changes: Any,
    ) -> None:
        loaded = load_preset(preset).changed(**changes)
        self.settings = Settings(loaded, seed, runtime or Runtime(), defence)
        file = preset_file(preset) if isinstance(preset, str | Path) else None
        self._files = [*filter(None, [file]), *self.settings.files]
        self._attacker: Attacker | None = None

    def reads(self, metrics: Sequence[Spec] = ()) -> list[Path]:
        """Return the files, beside its input, that a run with `metrics` reads."""
        specs = [*metrics, *self.settings.models, self.settings.preset.attack]
        return self._files + [file for spec in specs for file in files_named_by(spec)]

    def _loaded(self, metrics: Sequence[Spec] = ()) -> "Attacker":
        from vqattack.pipeline.attacker import Attacker

        settings, last = self.settings.aimed(metrics), self._attacker
        if last is None or last.settings != settings:
            self._attacker = last = Attacker(settings, last.models if last else None)
        return last

    def file(
        self,
        source: Location,
        target: Location,
        *,
        metrics: Specs = (),
        reading: Reading | None = None,
        encoding: Encoding | None = None,
        overwrite: bool = False,
        progress: OnProgress = ignore,
        on_note: Callable[[str], None] = ignore,
        stdout: int = 1,
    ) -> Summary:
        """Attack a video, and measure what was written.

        Args:
            source: A video, a pattern of images, or `-` for standard input.
            target: The same for the output.
            metrics: Score both videos. A white box with no metric of its own attacks the first.
            reading: How many frames to take, and the shape of raw input.
            encoding: How to write it; losslessly by default.
            overwrite: Whether an existing output may be replaced.
            progress: Is given the frames done, and their total if known.
            on_note: Hears, before the work, what the output will lack.
            stdout: The descriptor that a target of `-` stands for.
        """
        from vqattack.video.job import Job, OpenJob

        wanted = _metrics(metrics)
        options = reading or Reading(), encoding or Encoding(), overwrite, stdout
        job = Job(Path(source), Path(target), *options, also_reads=self.reads(wanted))
        with closing(OpenJob(job, self.settings.aimed(wanted).comment())) as opened:
            from vqattack.pipeline.filter import run_filter

            return run_filter(opened, self._loaded(wanted), wanted, progress, on_note=on_note)

    def frames(self, frames: Frames, *, progress: OnProgress = ignore) -> Frames:
        """Attack a clip, and return it in the same type, layout and device.

        Args:
            frames: RGB, as (N, 3, H, W) or (N, H, W, 3), in uint8 or as floats in [0, 1].
            progress: Is given the frames done and their total.
        """
        from vqattack.pipeline.arrays import attack_clip

        return attack_clip(self._loaded(), frames, progress)

    def stream(
        self, frames: Iterable[Frames], *, progress: OnProgress = ignore
    ) -> Iterator[Frames]:
        """Attack frames as they come, for as long as they come, one window behind.

        Args:
            frames: Single frames, each as one of those of `Attack.frames`.
            progress: Is given the frames done.
        """
        from vqattack.pipeline.arrays import attack_arrays

        return attack_arrays(self._loaded(), frames, progress)


def _metrics(metrics: Specs) -> list[Spec]:
    for metric in (wanted := as_list(metrics)):
        names.parse_metric(metric)
    return wanted


def score(
    video: Location,
    metrics: Specs = names.DEFAULT,
    *,
    reference: Location | None = None,
    scale: bool = False,
    defence: Spec | None = None,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    progress: OnProgress = ignore,
) -> list[Score]:
    """Score a video with each metric, in one decode.

    Args:
        video: A video, a pattern of images, or `-` for standard input.
        metrics: Names or callables; see docs/metrics.md.
        reference: The original, for metrics that compare with it.
        scale: Whether to resize the video to the reference's size.
        defence: Stands in front of the metrics.
        reading: How many frames to take, and the shape of raw input.
        runtime: The device and weight files.
        progress: Is given the frames done, and their total if known.
    """
    original = None if reference is None else Path(reference)
    job = ScoreJob(
        as_list(metrics), runtime or Runtime(), reading or Reading(), original, defence, scale
    )
    return list(start_scoring(job, None)(Video(os.fspath(video), Path(video).name), None, progress))


def compare(
    clean: Location,
    attacked: Location,
    metrics: Specs = names.DEFAULT,
    *,
    scale: bool = False,
    defence: Spec | None = None,
    picture: Location | None = None,
    overwrite: bool = False,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    progress: OnProgress = ignore,
) -> Comparison:
    """Return each metric's gain, and the visible price.

    Args:
        clean: The original.
        attacked: Its attacked copy, or any encode of it.
        metrics: Names or callables; see docs/metrics.md.
        scale: Whether to resize the copy to the original's size.
        defence: Stands in front of the metrics.
        picture: A .png or .jpg file in which to show the most changed frame.
        overwrite: Whether an existing picture may be replaced.
        reading: How many frames to take, and the shape of raw input.
        runtime: The device and weight files.
        progress: Is given the frames done, and their total if known.
    """
    videos = Path(clean), Path(attacked)
    job = ScoreJob(as_list(metrics), runtime or Runtime(), reading or Reading(), videos[0], defence)
    if picture is not None:
        if Path(picture).suffix.lower() not in _PICTURE_KINDS:
            raise UsageError(f"the picture must be a .png or .jpg file, not {picture}")
        check_target(Path(picture), videos, overwrite=overwrite)
    from vqattack.metrics.illustration import Snapshot
    from vqattack.metrics.panel import Panel
    from vqattack.metrics.scoring import PRICES, compare_videos
    from vqattack.models.cache import Models

    models, snapshot = Models(job.runtime), Snapshot() if picture else None
    panels = Panel.load(job.metrics, models, defence), Panel.load(PRICES, models)
    result = compare_videos(
        *panels, *videos, job.reading, progress, scale=scale, on_frames=snapshot
    )
    if picture and snapshot:
        kind = _PICTURE_KINDS[Path(picture).suffix.lower()]
        write_whole(Path(picture), snapshot.draw(result.gains, kind))
    return result


def run_audit(
    clips: Location | Sequence[Location],
    folder: Location,
    metrics: Specs = (),
    *,
    attacks: AnyAttack | Sequence[AnyAttack] = (),
    eps: str | float | Sequence[str | float] = (),
    iters: int | Sequence[int] = (),
    codecs: str | Sequence[str] = (),
    defences: Specs = (),
    protocol: str = "quick",
    size: int | None = None,
    queries: int | None = None,
    max_gain: str | float | None = None,
    fear: str | Sequence[str] = (),
    seed: int = 0,
    opinions: Location | None = None,
    opinion_column: str | None = None,
    keep: bool = False,
    afresh: bool = False,
    shard: str | None = None,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    workers: Workers | None = None,
    progress: OnProgress = ignore,
    on_plan: Callable[[AuditRun], None] = ignore,
    on_round: Callable[[str], None] = ignore,
) -> Audit:
    """Find out how far metrics can be gamed, resuming what `folder` holds, and write a report.

    Args:
        clips: Videos, or folders of them.
        folder: Where the results go.
        metrics: Names or callables. This and the next four default to the protocol's.
        attacks: Anything that `load_preset` takes, or a folder of videos attacked elsewhere.
        eps: The budgets.
        iters: The numbers of iterations.
        codecs: Encodings after which to score too, such as `libx264:crf=23`.
        defences: Each is tried in front of each metric.
        protocol: `quick`, `codec` or `paper`.
        size: Rescales the clips to this shorter side.
        queries: How many scores each query attack may ask for on a clip.
        max_gain: The gate: a gain such as 0.05, or a share of the working range such as `10%`.
        fear: The attackers that the gate is limited to.
        seed: Decides every random choice.
        opinions: A CSV file of the clips' opinion scores.
        opinion_column: The heading or number of its column of scores.
        keep: Whether to save the attacked videos.
        afresh: Whether to discard earlier results.
        shard: `I/N`, to take every Nth clip.
        reading: How many frames stand for a clip, and the shape of raw input.
        runtime: The device, precision and weight files.
        workers: Where to run; in this process by default.
        progress: Is given the cells done, and their number by the end of this round.
        on_plan: Is given the checked audit before anything loads, and may raise to stop it.
        on_round: Hears the name of each round of work as it starts.
    """
    grid = make_grid(
        protocol=protocol,
        attacks=as_list(attacks),
        eps=as_list(eps),
        iters=as_list(iters),
        codecs=as_list(codecs),
        metrics=as_list(metrics),
        defences=as_list(defences),
        reading=reading or Reading(),
        size=size,
        queries=queries,
        seed=seed,
        runtime=runtime or Runtime(),
    )
    audit = AuditRun(
        [Path(clip) for clip in as_list(clips)],
        Path(folder),
        grid,
        gate=Gate.parse(max_gain, as_list(fear)),
        opinions=None if opinions is None else Path(opinions),
        opinion_column=opinion_column,
        keep=keep,
        afresh=afresh,
        shard=shard,
    )
    on_plan(audit)
    return audit.run(workers or Workers(), progress, on_round)


def train(
    clips: Location | Sequence[Location],
    target: Location,
    preset: AnyAttack | None = None,
    *,
    metrics: Specs = (),
    defence: Spec | None = None,
    survive: str | None = None,
    eps: str | float | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    reading: Reading | None = None,
    runtime: Runtime | None = None,
    progress: OnProgress = ignore,
) -> Training:
    """Turn a gradient attack into a one-pass filter, resuming a run that was stopped.

    Args:
        clips: Videos, images, or folders of them. The last are held back to test the filter.
        target: The .safetensors file to write.
        preset: What to learn; by default `white-box` if there are metrics, and else `inflate`.
        metrics: Measure the filter. A white box with no metric of its own learns the first.
        defence: Stands in front of the metrics.
        survive: A codec through which to train, such as `libx264:crf=23`.
        eps: The one budget to train for; by default, all from 2/255 to 16/255.
        steps: By default, the preset's own, or as many as fit in three minutes.
        seed: Decides every random choice.
        overwrite: Whether an existing file may be replaced.
        reading: The shape of raw input.
        runtime: The device, precision and weight files.
        progress: Is given the steps done and their total.
    """
    wanted, target = _metrics(metrics), Path(target)
    preset = preset or ("white-box" if wanted else "inflate")
    attack = Attack(preset, seed=seed, runtime=runtime, defence=defence, survive=survive, eps=eps)
    settings = attack.settings.aimed(wanted)
    if not hasattr(settings.preset.method, "objectives") or settings.preset.method.queried:
        raise UsageError(
            f"{settings.preset.name} follows no gradient alone, so it cannot be learned"
        )
    if target.suffix != ".safetensors":
        raise UsageError(f"a filter's file must end in .safetensors, unlike {target}")
    recipe = replace(
        settings.preset.recipe, steps=settings.preset.recipe.steps if steps is None else steps
    )
    if eps is not None:
        recipe = replace(
            recipe, lowest=255 * settings.preset.eps, highest=255 * settings.preset.eps
        )
    found = find_videos(
        [Path(c) for c in as_list(clips)], suffixes=VIDEO_SUFFIXES + PICTURE_SUFFIXES
    )
    videos = [Path(video.path) for video in found.videos]
    check_target(target, [*videos, *attack.reads(wanted)], overwrite=overwrite)
    if not real_path(target).parent.is_dir():
        raise OutputError(f"cannot write {target}: there is no such folder")
    from vqattack.pipeline.training.run import train_filter

    return train_filter(videos, target, settings, recipe, wanted, reading or Reading(), progress)
