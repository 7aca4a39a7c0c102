"""Scoring one video, and comparing an attacked video with its original."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from vqattack.errors import MetricError
from vqattack.metrics.base import VideoInfo, View
from vqattack.metrics.panel import Panel, Scorer
from vqattack.metrics.results import Comparison, Gain, Price, Score
from vqattack.planes import Picture
from vqattack.system import sequences
from vqattack.system.files import PIPE
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.video.change import ChangeMeter
from vqattack.video.clips import ClipFormat
from vqattack.video.options import RAW_SUFFIXES, Reading
from vqattack.video.read.footage import Footage
from vqattack.video.read.forms import in_one_form
from vqattack.video.read.pairs import Pair
from vqattack.video.read.source import Source

PRICES = ("ssim", "vmaf", "vmaf-neg")


def _whole_file(source: Source, form: ClipFormat) -> Path | None:
    """Return a file that another program would read as exactly the frames to be scored."""
    path = source.path
    plain = path != PIPE and path.is_file() and path.suffix.lower() not in RAW_SUFFIXES
    as_it_is = not source.reading.frames and in_one_form(source.traits, form.traits)
    return path if plain and as_it_is else None


def describe(source: Source, reference: Source | None, form: ClipFormat) -> VideoInfo:
    paths = _whole_file(source, form), _whole_file(reference, form) if reference else None
    footage = Footage.of(source)
    return VideoInfo(
        form, reference is not None, paths, None if footage is None else footage.__len__
    )


def _counted(
    pictures: Iterable[tuple[Picture, Picture]], source: Source, progress: OnProgress
) -> Iterator[tuple[Picture, Picture]]:
    for done, both in enumerate(pictures, 1):
        yield both
        progress(Progress(done, source.expected_frames))


def score_video(
    panel: Panel,
    path: Path,
    reading: Reading,
    reference: Path | None = None,
    progress: OnProgress = ignore,
    *,
    scale: bool = False,
    seed: int = 0,
    sampled: bool = False,
) -> list[Score]:
    """Score a video with every metric of `panel`, in one decode."""
    with ExitStack() as stack:
        pictures: Iterable[tuple[Picture, Picture]]
        if reference is None:
            source = stack.enter_context(Source(path, reading))
            video = describe(source, None, ClipFormat(source.traits, source.rate))
            pictures = ((frame.picture, frame.picture) for frame in source.frames())
        else:
            pair = stack.enter_context(Pair(path, reference, reading, scale=scale))
            source, pictures = pair.video, pair.pictures()
            video = describe(source, pair.reference, pair.format)
        scorer = stack.enter_context(Scorer(panel, replace(video, seed=seed, sampled=sampled)))
        for both in _counted(pictures, source, progress):
            scorer.add(*both)
        return scorer.finish()


def compare_videos(
    panel: Panel,
    prices: Panel,
    clean: Path,
    attacked: Path,
    reading: Reading,
    progress: OnProgress = ignore,
    *,
    scale: bool = False,
    on_frames: Callable[[View, View], None] | None = None,
) -> Comparison:
    """Score both videos with `panel`, and measure the price with the metrics of `prices`."""
    with Pair(attacked, clean, reading, scale=scale) as pair, ExitStack() as stack:
        video = describe(pair.video, pair.reference, pair.format)
        before = stack.enter_context(
            Scorer(panel, describe(pair.reference, pair.reference, pair.format))
        )
        after, change = [stack.enter_context(Scorer(panel, video))], ChangeMeter()
        for name, metric in prices.metrics.items():
            if panel.metrics.get(name) is not metric:
                with suppress(MetricError):  # The frames are too small for it.
                    after.append(
                        stack.enter_context(Scorer(Panel({name: metric}, panel.device), video))
                    )
        for changed, original in _counted(pair.pictures(), pair.reference, progress):
            before.add(original, original)
            for scorer in after:
                scorer.add(changed, original)
            change.add(original.rgb, changed.rgb)
            if on_frames:
                on_frames(*(View(each, pair.format, panel.device) for each in (original, changed)))
        scores = [scorer.finish() for scorer in after]
        gains = list(map(Gain.between, before.finish(), scores[0]))
    ssim, vmaf, neg = map({each.metric: each.score for part in scores for each in part}.get, PRICES)
    moved, sizes = change.result(), _sizes([clean, attacked])
    price = Price(moved.max_change, moved.psnr, ssim, vmaf, moved.flicker, sizes[0], sizes[1], neg)
    return Comparison(str(clean), str(attacked), before.frames, gains, price)


def _sizes(paths: Sequence[Path]) -> list[int | None]:
    return [
        sum(file.stat().st_size for file in sequences.files_of(path)) if path != PIPE else None
        for path in paths
    ]
