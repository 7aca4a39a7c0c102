"""Scoring one video, and comparing an attacked video with its original."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from vqattack.errors import MetricError
from vqattack.metrics.base import Subject, View
from vqattack.metrics.fidelity import Ssim, VmafMetric
from vqattack.metrics.names import VMAF_MODELS
from vqattack.metrics.panel import Panel, Score
from vqattack.planes import Picture
from vqattack.system import sequences
from vqattack.system.files import PIPE
from vqattack.system.hardware import reusing_memory
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.video.change import Change, ChangeMeter
from vqattack.video.clips import ClipFormat
from vqattack.video.options import RAW_SUFFIXES, Reading
from vqattack.video.read.pairs import Pair
from vqattack.video.read.source import Source


@dataclass(frozen=True)
class Gain:
    """A metric's scores before and after an attack."""

    metric: str
    clean: float
    attacked: float
    gain: float
    """How much better the attacked video scores: the fall, for a metric where lower is better."""
    lower_is_better: bool
    threat_model: str | None = None

    @classmethod
    def between(cls, clean: Score, attacked: Score, threat_model: str | None = None) -> "Gain":
        rise = 0.0 if attacked.score == clean.score else attacked.score - clean.score
        gain = -rise if clean.lower_is_better else rise
        return cls(
            clean.metric, clean.score, attacked.score, gain, clean.lower_is_better, threat_model
        )


@dataclass(frozen=True)
class Price:
    """What an attack costs a viewer. SSIM and VMAF are None for frames too small for them."""

    max_change: int
    psnr: float
    ssim: float | None
    vmaf: float | None
    flicker: float | None
    clean_bytes: int | None
    attacked_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    clean: str
    attacked: str
    frames: int
    gains: list[Gain]
    price: Price


def clip_of(source: Source) -> ClipFormat:
    return ClipFormat(source.traits, source.rate)


def _subject(source: Source, pair: Pair | None) -> Subject:
    path = source.path
    usable = (
        path.is_file() and path.suffix.lower() not in RAW_SUFFIXES and not source.reading.frames
    )
    clip = pair.format if pair else clip_of(source)
    return Subject(clip, clip if pair else None, path if usable else None)


def _counted(
    pictures: Iterator[tuple[Picture, Picture]], source: Source, progress: OnProgress
) -> Iterator[tuple[Picture, Picture]]:
    with reusing_memory():
        for done, both in enumerate(pictures, 1):
            yield both
            progress(Progress(done, source.expected_frames))


def score_video(
    panel: Panel,
    path: Path,
    reading: Reading,
    reference: Path | None = None,
    progress: OnProgress = ignore,
) -> list[Score]:
    """Score a video with every metric of `panel`, in one decode."""
    with ExitStack() as stack:
        pair = None
        if reference is None:
            video = stack.enter_context(Source(path, reading))
            pictures: Iterator[tuple[Picture, Picture]] = (
                (frame.picture, frame.picture) for frame in video.frames()
            )
        else:
            pair = stack.enter_context(Pair(path, reference, reading))
            video, pictures = pair.video, pair.pictures()
        sitting = panel.sit(_subject(video, pair))
        for picture, wanted in _counted(pictures, video, progress):
            sitting.add(picture, wanted)
        return sitting.finish()


def compare_videos(
    panel: Panel,
    clean: Path,
    attacked: Path,
    reading: Reading,
    progress: OnProgress = ignore,
    *,
    known: Sequence[Score] | None = None,
    on_frames: Callable[[View, View], None] | None = None,
) -> Comparison:
    """Score both videos and measure the price. `known` are the clean scores, if already had."""
    with Pair(attacked, clean, reading) as pair:
        subject = _subject(pair.video, pair)
        clean_sitting = panel.sit(_subject(pair.reference, pair), () if known is not None else None)
        sitting, meter, extras = panel.sit(subject), ChangeMeter(), []
        for metric in (Ssim(), VmafMetric("vmaf", VMAF_MODELS["vmaf"])):
            with suppress(MetricError):
                extras.append(panel.sit(subject, [metric]))
        frames = 0
        for changed, original in _counted(pair.pictures(), pair.reference, progress):
            frames += 1
            clean_sitting.add(original, original)
            for each in (sitting, *extras):
                each.add(changed, original)
            views = (
                View(original, pair.format, panel.device),
                View(changed, subject.clip, panel.device),
            )
            meter.add(*(view.levels.permute(1, 2, 0).cpu().numpy() for view in views))
            if on_frames:
                on_frames(*views)
        clean_scores = clean_sitting.finish() if known is None else known
        gains = list(map(Gain.between, clean_scores, sitting.finish()))
        seen = {score.metric: score.score for extra in extras for score in extra.finish()}
    price = _price(meter.result(), seen, clean, attacked)
    return Comparison(str(clean), str(attacked), frames, gains, price)


def _price(change: Change, seen: dict[str, float], *paths: Path) -> Price:
    sizes = [
        sum(file.stat().st_size for file in sequences.files_of(path)) if path != PIPE else None
        for path in paths
    ]
    return Price(
        change.max_change, change.psnr, seen.get("ssim"), seen.get("vmaf"), change.flicker, *sizes
    )
