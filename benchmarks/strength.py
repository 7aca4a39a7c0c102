"""Print how far each attack moves VSFA and MDTVSFA on a folder of short clips, and at what price.

python -m benchmarks.strength CLIPS [--only NAME ...]
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from vqattack import Attack, Encoding, Reading, Runtime
from vqattack.batch.discovery import find_videos
from vqattack.config.threat import threat_model
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import compare_videos, score_video
from vqattack.video.transcode import transcode

CODEC = "libx264:crf=23"
ATTACKS = {
    "noise": ("noise", {}),
    "sharpen": ("sharpen", {}),
    "resnet+clip": ("resnet+clip", {}),
    "fast": ("fast", {}),
    "deflate": ("deflate", {}),
    "inflate": ("inflate", {}),
    "inflate --hide 0.8": ("inflate", {"hide": 0.8}),
    "inflate --survive": ("inflate", {"survive": CODEC}),
    "inflate --steer": ("inflate", {"steer": "vsfa", "queries": 50}),
    "vsfa-white-box": ("vsfa-white-box", {}),
    "vsfa-white-box --survive": ("vsfa-white-box", {"survive": CODEC}),
}
HEADINGS = [
    *("attack", "threat model", "VSFA", "up", "MDTVSFA", "up", "VSFA after x264", "size after"),
    *("PSNR", "SSIM", "VMAF", "flicker", "seconds"),
]


def encoded(path: Path, target: Path) -> Path:
    transcode(path, target, Reading(), Encoding.parse(CODEC))
    return target


class Bench:
    def __init__(self, clips: list[Path], scratch: Path) -> None:
        self._clips, self._scratch = clips, scratch
        self._panel = Panel(["vsfa", "mdtvsfa"], Runtime())
        self._clean = {clip: score_video(self._panel, clip, Reading()) for clip in clips}
        self._coded = {clip: self._after_codec(clip) for clip in clips}

    def _after_codec(self, path: Path) -> tuple[float, int]:
        coded = encoded(path, self._scratch / "coded.mkv")
        return score_video(self._panel, coded, Reading())[0].score, coded.stat().st_size

    def _measure(self, attack: Attack, clip: Path) -> tuple[float, ...]:
        output = self._scratch / "attacked.mkv"
        seconds = attack.file(clip, output, overwrite=True).seconds
        result = compare_videos(self._panel, clip, output, Reading(), known=self._clean[clip])
        (score, size), (clean_score, clean_size) = self._after_codec(output), self._coded[clip]
        price = result.price
        costs = (price.psnr, price.ssim or 0, price.vmaf or 0, price.flicker or 0, seconds)
        return *(gain.gain for gain in result.gains), score - clean_score, size / clean_size, *costs

    def row(self, name: str) -> tuple[list[str], str]:
        """Return an attack's means over the clips, and its gain on each."""
        preset, changes = ATTACKS[name]
        attack = Attack(preset, **changes)
        vsfa, mdtvsfa, *rest = zip(*(self._measure(attack, c) for c in self._clips), strict=True)
        cells = [f"`{name}`", threat_model(attack.settings.preset, "vsfa")]
        for gains in (vsfa, mdtvsfa):
            cells += [f"{fmean(gains):+.3f}", f"{sum(gain > 0 for gain in gains)}/{len(gains)}"]
        specs = ("+.3f", ".1f", ".1f", ".3f", ".1f", ".1f", ".1f")
        cells += [format(fmean(values), spec) for values, spec in zip(rest, specs, strict=True)]
        shown = rest[0] if "survive" in changes else vsfa
        return cells, " | ".join([f"`{name}`", *(f"{gain:+.3f}" for gain in shown)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("--only", action="append", choices=ATTACKS)
    options = parser.parse_args()
    clips = [Path(video.path) for video in find_videos([options.clips]).videos]
    print("|", " | ".join(HEADINGS), "|\n" + "|---" * len(HEADINGS) + "|")
    by_clip = []
    with TemporaryDirectory() as scratch:
        bench = Bench(clips, Path(scratch))
        for name in options.only or ATTACKS:
            cells, gains = bench.row(name)
            print("|", " | ".join(cells), "|", flush=True)
            by_clip.append(f"| {gains} |")
    print("\n| VSFA |", " | ".join(clip.stem for clip in clips), "|")
    print("|---" * (len(clips) + 1) + "|", *by_clip, sep="\n")


if __name__ == "__main__":
    main()
