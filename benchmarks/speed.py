"""Time the finished tool, through its real interfaces, beside careful PyTorch and ffmpeg.

    python -m benchmarks.speed CLIP [--only SUITE ...]

CLIP is any ordinary video; ffmpeg loops and rescales it as each suite needs.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import av
import numpy as np

from vqattack import keep_freed_memory
from vqattack.system.hardware import cpu_has_bfloat16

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
    pipes: Any = {"stdin": source, "stdout": subprocess.DEVNULL if feed else subprocess.PIPE}
    process = subprocess.Popen(list(map(str, command)), **pipes, stderr=subprocess.PIPE)
    said = b"".join(pipe.read() for pipe in (process.stderr, process.stdout) if pipe)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said.decode(errors="replace")[-2000:])
    lines = [json.loads(said[said.rindex(b'{"type') :])] if b'{"type' in said else []
    return Timed(time.perf_counter() - started, usage.ru_maxrss / 2**20, lines)


def careful(call: str) -> float:
    code = f"from benchmarks import careful; print(careful.{call})"
    return float(subprocess.check_output([sys.executable, "-c", code]).split()[-1])


class Suites:
    def __init__(self, source: Path, scratch: Path) -> None:
        self._source, self._scratch, self._output = source, scratch, scratch / "out.mp4"

    def _clip(self, height: int, frames: int, suffix: str = "y4m") -> Path:
        path = self._scratch / f"{height}p_{frames}.{suffix}"
        scaled = ["-vf", f"scale={height * 16 // 9}:{height}", "-an", "-pix_fmt", "yuv420p"]
        encoded = ["-preset", "superfast"] if suffix == "mp4" else []
        looped = ["-stream_loop", "-1", "-i", self._source, "-frames:v", frames]
        timed(["ffmpeg", "-v", "error", "-y", *looped, *scaled, *encoded, path])
        return path

    def _attack(self, clip: Path, *options: str) -> Timed:
        return timed([*COMMAND, clip, "-o", self._output, "-y", "--json", *options])

    def one_pass(self) -> None:
        """The whole command, start-up included, against ffmpeg's with the same encoder."""
        unsharp = ["-vf", "unsharp", "-c:v", "libx264", "-qp", "0", "-preset", "ultrafast"]
        for height, frames in ((360, 1500), (1080, 400), (2160, 50)):
            clip = self._clip(height, frames, "mp4")
            ffmpeg = timed(["ffmpeg", "-v", "error", "-y", "-i", clip, *unsharp, self._output]).wall
            print(f"{height}p x{frames}, ffmpeg: {frames / ffmpeg:.1f} frames/s")
            for preset in ("instant", "sharpen")[: 2 if height == 1080 else 1]:
                run = self._attack(clip, "--preset", preset)
                print(
                    f"  {preset}: {frames / run.wall:.1f} frames/s, {ffmpeg / run.wall:.2f} of "
                    f"ffmpeg's, {run.peak_gib:.2f} GiB"
                )

    def ic2vqa(self) -> None:
        clip = self._clip(540, 6, "mp4")
        types = {"full": "float32"} | ({"half": "bfloat16"} if cpu_has_bfloat16() else {})
        for precision, dtype in types.items():
            plain = careful(f"ic2vqa(960, 540, {dtype!r})")
            run = self._attack(clip, "--device", "cpu", "--precision", precision)
            print(
                f"{dtype}, 540p: {run.per_frame:.2f} s a frame against {plain:.2f}: "
                f"{plain / run.per_frame:.2f} times, {run.peak_gib:.2f} GiB"
            )

    def sizes(self) -> None:
        for height, frames in ((1080, 4), (2160, 2)):
            run = self._attack(self._clip(height, frames, "mp4"), "--iters", "1")
            print(
                f"{height}p, one iteration: {run.per_frame:.2f} s a frame, {run.peak_gib:.2f} GiB"
            )

    def interfaces(self) -> None:
        from vqattack import Attack

        clip, folder = self._clip(360, 1000), self._scratch / "clips"
        instant = ["--preset", "instant"]
        file, short = self._attack(clip, *instant), self._attack(clip, *instant, "--frames", "100")
        pipe = timed([*COMMAND, "-", "-o", "-", "-f", "y4m", "--json", *instant], clip)
        folder.mkdir()
        part = self._clip(360, 10, "mp4")
        for number in range(100):
            (folder / f"{number}.mp4").hardlink_to(part)
        many = timed([*COMMAND, folder, "-o", self._scratch / "out", *instant])
        with av.open(clip) as video:
            decoded = islice(video.decode(video=0), 200)
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in decoded])
        attack = Attack("instant")
        attack.frames(frames[:8])
        started = time.perf_counter()
        attack.frames(frames)
        python = (time.perf_counter() - started) / len(frames)
        print(f"instant, 1000 frames of 360p: a file takes {file.per_frame * 1000:.1f} ms a frame")
        print(f"a pipe {pipe.per_frame / file.per_frame:.2f} of that")
        print(f"an RGB array {python / file.per_frame:.2f}")
        print(f"100 clips of 10 frames {many.wall / file.wall:.2f}, start-up included")
        print(f"peak memory: {short.peak_gib:.2f} GiB for 100 frames, {file.peak_gib:.2f} for 1000")

    def scoring(self) -> None:
        from vqattack import compare, score

        def per_frame(run: Callable[..., object], *arguments: Any) -> float:
            marks: list[float] = []
            run(*arguments, progress=lambda _: marks.append(time.perf_counter()))
            return (time.perf_counter() - marks[0]) / (len(marks) - 1)

        clip, large = self._clip(540, 8, "mp4"), self._clip(1080, 12, "mp4")
        plain, ours = (
            careful(f"scoring({str(clip)!r})"),
            per_frame(score, clip, ["vsfa", "mdtvsfa"]),
        )
        print(f"VSFA and MDTVSFA, 540p: {ours:.2f} s a frame, {plain / ours:.2f} times careful's")
        self._attack(large, "--preset", "instant")
        seconds = per_frame(compare, large, self._output, ["psnr"])
        print(f"compare at 1080p, with PSNR, SSIM and both VMAFs: {1 / seconds:.1f} frames/s")

    def startup(self) -> None:
        print(f"vqattack --help: {timed([*COMMAND, '--help']).wall:.2f} s")
        imports = timed([sys.executable, "-c", "import av, torch"]).wall
        run = self._attack(self._clip(180, 1), "--preset", "instant")
        print(f"instant on one frame: {run.wall:.1f} s; importing av and torch: {imports:.1f} s")

    def scheduling(self) -> None:
        from benchmarks import scheduling

        scheduling.report(self._clip(180, 1, "mp4"), self._scratch)


def main() -> None:
    names = [name for name in vars(Suites) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", action="append", choices=names)
    options = parser.parse_args()
    keep_freed_memory()
    for name in options.only or names:
        print(f"== {name}", flush=True)
        with TemporaryDirectory() as scratch:
            suite: Callable[[], None] = getattr(Suites(options.clip, Path(scratch)), name)
            suite()


if __name__ == "__main__":
    main()
