"""Time the finished tool, through its real interfaces, beside the baseline in the same run.

    python -m benchmarks.speed CLIP [--only SUITE ...]

CLIP is any ordinary video of 32 frames or more; it is rescaled as each suite needs.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import av
import numpy as np

COMMAND = [sys.executable, "-m", "vqattack"]


class Timed(NamedTuple):
    wall: float
    peak_gib: float
    lines: list[dict[str, Any]]

    @property
    def per_frame(self) -> float:
        """Seconds for a frame, start-up excluded."""
        return self.lines[0]["seconds"] / self.lines[0]["frames"]


def timed(command: list[Any], feed: Path | None = None) -> Timed:
    started = time.perf_counter()
    source = subprocess.Popen(["cat", feed], stdout=subprocess.PIPE).stdout if feed else None
    pipes: Any = {"stdin": source, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(list(map(str, command)), **pipes)
    said = process.stdout.read() if process.stdout else b""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said.decode(errors="replace")[-2000:])
    lines = [json.loads(said[said.rindex(b'{"type') :])] if b'{"type' in said else []
    return Timed(time.perf_counter() - started, usage.ru_maxrss / 2**20, lines)


def in_fresh_python(module: str, call: str) -> float:
    """Evaluate a timing in a process of its own, untouched by our allocator settings."""
    code = f"from benchmarks import {module}; print({module}.{call})"
    return float(subprocess.check_output([sys.executable, "-c", code]).split()[-1])


class Suites:
    def __init__(self, source: Path, scratch: Path) -> None:
        self._source, self._scratch, self._output = source, scratch, scratch / "out.mp4"

    def _clip(self, height: int, frames: int, suffix: str = "y4m") -> Path:
        path, width = self._scratch / f"{height}p_{frames}.{suffix}", height * 16 // 9
        with av.open(self._source) as source, av.open(path, "w") as output:
            codec = "rawvideo" if suffix == "y4m" else "libx264"
            stream: Any = output.add_stream(codec, rate=25, width=width, height=height)
            for frame in islice(cycle(source.decode(video=0)), frames):
                planes = frame.reformat(width, height, "yuv420p").to_ndarray()
                output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            output.mux(stream.encode(None))
        return path

    def _attack(self, clip: Path, *options: str) -> Timed:
        return timed([*COMMAND, clip, "-o", self._output, "-y", "--json", *options])

    def headline(self) -> None:
        clip = self._clip(540, 32, "mp4")
        plain = in_fresh_python("baseline", "seconds_per_frame(960, 540, 'cpu')")
        kept = in_fresh_python("baseline", "with_our_allocator(960, 540)")
        print(f"baseline: {plain:.2f} s a frame at 960x540; {kept:.2f} with our allocator settings")
        for options in ("", "--precision half", "--preset inflate", "--preset fast"):
            run = self._attack(clip, "--device", "cpu", *options.split())
            print(
                f"{options or 'resnet+clip'}: {run.per_frame:.3f} s a frame, "
                f"{plain / run.per_frame:.1f} times the baseline, {run.peak_gib:.2f} GiB, "
                f"start-up {run.wall - 32 * run.per_frame:.1f} s, cosines {run.lines[0]['cosines']}"
            )
            if not options:
                effect = [sys.executable, "-m", "benchmarks.effect", clip, self._output]
                subprocess.run(effect, check=True)

    def sizes(self) -> None:
        for height, frames in ((180, 1), (180, 16), (540, 1), (1080, 8), (2160, 4)):
            for options in ("--iters 2", "--preset fast"):
                run = self._attack(self._clip(height, frames, "mp4"), *options.split())
                cost = run.per_frame / (height**2 * 16 / 9e6)
                print(
                    f"{height}p x{frames} {options}: {run.per_frame:.3f} s a frame, "
                    f"{cost:.2f} s a megapixel, {run.peak_gib:.2f} GiB"
                )

    def interfaces(self) -> None:
        from vqattack import Attack

        clip, folder, fast = self._clip(180, 800), self._scratch / "clips", ["--preset", "fast"]
        file, short = self._attack(clip, *fast), self._attack(clip, *fast, "--frames", "80")
        pipe = timed([*COMMAND, "-", "-o", "-", "-f", "y4m", "--json", *fast], clip)
        folder.mkdir()
        part = self._clip(180, 8, "mp4")
        for number in range(100):
            (folder / f"{number}.mp4").hardlink_to(part)
        many = timed([*COMMAND, folder, "-o", self._scratch / "out", *fast])
        with av.open(clip) as video:
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
        attack = Attack("fast")
        attack.frames(frames[:8])
        started = time.perf_counter()
        attack.frames(frames)
        python = (time.perf_counter() - started) / len(frames)
        print(f"fast, 800 frames of 320x180: file {file.per_frame * 1000:.1f} ms a frame")
        print(
            f"pipe {pipe.per_frame / file.per_frame:.2f} of that, "
            f"array {python / file.per_frame:.2f}"
        )
        print(f"100 clips of 8 frames: {many.wall / file.wall:.2f} of that, start-up included")
        print(f"peak memory: {short.peak_gib:.2f} GiB for 80 frames, {file.peak_gib:.2f} for 800")

    def scoring(self) -> None:
        clip = str(self._clip(540, 16, "mp4"))
        plain, ours = (in_fresh_python("scoring", f"{f}({clip!r})") for f in ("plain", "tuned"))
        print(f"VSFA and MDTVSFA: {ours:.2f} s against {plain:.2f}: {plain / ours:.1f} times")

    def startup(self) -> None:
        for words in ("--help", "presets", "attack --help"):
            print(f"vqattack {words}: {timed([*COMMAND, *words.split()]).wall:.2f} s")
        imports = timed([sys.executable, "-c", "import av, torch, timm, open_clip"]).wall
        run = self._attack(self._clip(180, 1), "--iters", "1")
        print(f"imports {imports:.1f} s; a run's start and exit {run.wall - run.per_frame:.1f} s")

    def codecs(self) -> None:
        run = self._attack(self._clip(1080, 100, "mp4"), "--preset", "noise")
        print(f"1080p with no network (noise): {1 / run.per_frame:.1f} frames/s")

    def scheduling(self) -> None:
        from benchmarks import scheduling

        scheduling.report(self._clip(180, 1, "mp4"), self._scratch)


def main() -> None:
    names = [name for name in vars(Suites) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", action="append", choices=names)
    options = parser.parse_args()
    for name in options.only or names:
        print(f"== {name}", flush=True)
        with TemporaryDirectory() as scratch:
            suite: Callable[[], None] = getattr(Suites(options.clip, Path(scratch)), name)
            suite()


if __name__ == "__main__":
    main()
