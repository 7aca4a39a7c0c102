"""Print how far each attack moves each metric on a folder of short clips, and at what price.

    python -m benchmarks.strength CLIPS [--attack NAME ...] [--metric NAME ...] [--eps E ...]

Gains on the metrics given with --metric are in standard deviations of the folder's clean scores.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from vqattack import Attack, Encoding, Reading, Runtime, keep_freed_memory
from vqattack.batch.discovery import find_videos
from vqattack.metrics.panel import Panel
from vqattack.metrics.results import Gain
from vqattack.metrics.scoring import score_video
from vqattack.models.cache import Models
from vqattack.video.transcode import transcode

CODEC = "libx264:crf=23"
VIDEO_METRICS = ("vsfa", "mdtvsfa")
ATTACKS = ("noise", "sharpen", "resnet+clip", "instant", "inflate", "deflate")


class Bench:
    def __init__(self, clips: list[Path], metrics: list[str], scratch: Path) -> None:
        models, self._scratch = Models(Runtime()), scratch
        self._panel, self._own = (
            Panel.load(m, models) for m in ([*VIDEO_METRICS, *metrics], metrics)
        )
        self._vsfa = Panel.load(["vsfa"], models)
        self._clean = {clip: score_video(self._panel, clip, Reading()) for clip in clips}
        self._coded = {clip: self._after_codec(clip) for clip in clips}

    def spreads(self, clips: list[Path]) -> list[float]:
        """Return the standard deviation of each added metric's clean scores."""
        scores = [
            self._clean[clip][2:]
            if clip in self._clean
            else score_video(self._own, clip, Reading())
            for clip in clips
        ]
        return [stdev(each.score for each in column) for column in zip(*scores, strict=True)]

    def _after_codec(self, path: Path) -> tuple[float, int]:
        transcode(path, coded := self._scratch / "coded.mkv", Encoding.parse(CODEC))
        return score_video(self._vsfa, coded, Reading())[0].score, coded.stat().st_size

    def _measure(self, attack: Attack, clip: Path) -> tuple[float, ...]:
        summary = attack.file(clip, output := self._scratch / "attacked.mkv", overwrite=True)
        gains = map(Gain.between, self._clean[clip], score_video(self._panel, output, Reading()))
        (score, size), (clean_score, clean_size) = self._after_codec(output), self._coded[clip]
        price = size / clean_size, summary.psnr, summary.flicker or 0
        return *(gain.gain for gain in gains), score - clean_score, *price

    def means(self, attack: Attack) -> list[float]:
        return list(map(fmean, zip(*(self._measure(attack, c) for c in self._clean), strict=True)))


def _attack(words: str, eps: str) -> Attack:
    """Read a preset's name, then any keys to change: `inflate steer=vsfa queries=50`."""
    preset, *pairs = words.split()
    changes = dict(pair.split("=", 1) for pair in pairs)
    return Attack(preset, eps=eps, **{k: int(v) if v.isdigit() else v for k, v in changes.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("--only", nargs="+", help="attack only the clips with these stems")
    parser.add_argument("--attack", nargs="+", default=ATTACKS)
    parser.add_argument("--metric", nargs="+", default=[])
    parser.add_argument("--eps", nargs="+", default=["10/255", "3/255"])
    options = parser.parse_args()
    keep_freed_memory()
    clips = [Path(video.path) for video in find_videos([options.clips]).videos]
    chosen = [clip for clip in clips if not options.only or clip.stem in options.only]
    names = [*VIDEO_METRICS, *options.metric, "vsfa after x264", "size after", "PSNR", "flicker"]
    formats = ["+.3f", "+.3f", *["+.1f"] * len(options.metric), "+.3f", ".1f", ".1f", ".1f"]
    print("| attack | ε |", " | ".join(names), "|")
    with TemporaryDirectory() as scratch:
        bench = Bench(chosen, options.metric, Path(scratch))
        units = [1, 1, *(bench.spreads(clips) if options.metric else ()), 1, 1, 1, 1]
        for words in options.attack:
            for eps in options.eps:
                means = zip(bench.means(_attack(words, eps)), units, formats, strict=True)
                cells = (format(mean / unit, spec) for mean, unit, spec in means)
                print(f"| `{words}` | {eps} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
