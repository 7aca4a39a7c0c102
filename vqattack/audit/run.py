"""Running an audit, or what is left of one, and writing its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqattack.audit.grid import Grid
from vqattack.audit.opinions import read_opinions
from vqattack.audit.rows import Row, as_csv, collect_rows
from vqattack.audit.tasks import AuditJob, Clip, CompareLayers, Estimate, RunCells
from vqattack.batch.discovery import find_videos, refuse_shared_names, take_shard
from vqattack.batch.runner import open_pool
from vqattack.batch.work import Activity, Failure, Handler, Pool, Work, Workers
from vqattack.config.presets import format_eps
from vqattack.errors import InputError, OutputError, UsageError, VqattackError, reason
from vqattack.metrics.names import LEARNED
from vqattack.system.files import PIPE, sha256, write_whole, writing
from vqattack.system.progress import OnProgress, Progress, ignore
from vqattack.system.serial import digest, to_json

if TYPE_CHECKING:
    from vqattack.audit.statistics import Effect, Trend

FORMAT = 1
_RESULTS = ("scores.csv", "audit.json", "report.html")
_PACKAGES = (
    "vqattack",
    "torch",
    "torchvision",
    "timm",
    "open_clip_torch",
    "pyiqa",
    "av",
    "numpy",
    "scipy",
)


@dataclass(frozen=True)
class Audit:
    """An audit's results. The same are in `folder`, as scores.csv, audit.json and report.html."""

    folder: Path
    findings: dict[str, list[str]]
    rows: list[Row]
    effects: "list[Effect]"
    trends: "list[Trend]"
    failures: dict[str, str]


def _start(job: AuditJob, device: str | None) -> Handler:
    from vqattack.audit.worker import AuditWorker  # Only workers need torch.

    return AuditWorker(job, device)


class AuditRun:
    """A checked audit that knows what is left to do."""

    def __init__(
        self,
        inputs: Sequence[Path],
        folder: Path,
        grid: Grid,
        *,
        opinions: Path | None = None,
        keep: bool = False,
        afresh: bool = False,
        shard: str | None = None,
    ) -> None:
        if PIPE in (*inputs, folder):
            raise UsageError("an audit reads its clips many times, so they must be files")
        videos = find_videos(inputs, exclude=folder).videos
        refuse_shared_names(((video.name, video) for video in videos), "name")
        self._opinions = read_opinions(opinions, [v.name for v in videos]) if opinions else {}
        self._job = AuditJob(folder, grid, *grid.keys(), keep)
        self._journal, self._afresh = self._job.journal(), afresh
        foreign = [name for name in _RESULTS if (folder / name).exists()]
        if foreign and not self._journal.path.exists() and not afresh:
            raise OutputError(
                f"{folder / foreign[0]} exists, and is not from an audit; give -y to replace it"
            )
        self._failures: dict[str, str] = {}
        self._clips = []
        for video in videos:
            try:
                self._clips.append(Clip(video, sha256(Path(video.path))))
            except OSError as error:
                self._failures[video.name] = f"cannot read {video.path}: {reason(error)}"
        self._cells = grid.cells()
        # Of each attack's cells, the last is the strongest.
        self._pictured = {cell.preset.name: index for index, cell in enumerate(self._cells)}
        self.todo = [
            task for clip in take_shard(self._clips, shard) if (task := self._left(clip)).cells
        ]

    def _left(self, clip: Clip) -> RunCells:
        job, known = self._job, {} if self._afresh else self._journal.read()
        pictured = tuple(self._pictured.values()) if clip is self._clips[0] else ()
        cells = [
            index
            for index, cell in enumerate(self._cells)
            if any(job.key(clip, codec, index) not in known for codec in job.grid.codecs)
            or (job.keep and not job.kept(clip, cell).exists())
            or (index in pictured and not job.picture(clip, index).exists())
        ]
        return RunCells(clip, tuple(cells), pictured)

    def run(
        self,
        workers: Workers,
        progress: OnProgress = ignore,
        on_estimate: Callable[[float], None] | None = None,
    ) -> Audit:
        with open_pool(Work(partial(_start, self._job)), workers) as pool:
            if on_estimate:
                on_estimate(self._estimate(pool))
            with writing(self._job.folder):
                self._job.folder.mkdir(parents=True, exist_ok=True)
                if self._afresh:
                    self._journal.path.write_bytes(b"")
                self._journal.path.touch()
            self._attack(pool, progress)
            rows = list(collect_rows(self._job, self._clips))
            if not rows:
                cause = next(iter(self._failures.values()), "the shard is empty")
                raise InputError(f"no clip could be audited: {cause}")
            return self._write(rows, self._similarity(pool))

    def _estimate(self, pool: Pool) -> float:
        if not self.todo:
            return 0.0
        ((_, seconds),) = pool.map([Estimate(tuple(self.todo))], ignore)
        if isinstance(seconds, Failure):  # What fails here would fail in every cell.
            raise VqattackError(seconds.cause)
        return float(seconds) / min(pool.size, len(self.todo))

    def _attack(self, pool: Pool, progress: OnProgress) -> None:
        total, finished = sum(len(task.cells) for task in self.todo), 0

        def watch(workers: list[Activity]) -> None:
            progress(Progress(finished + sum(each.progress.done for each in workers), total))

        for task, result in pool.map(self.todo, watch):
            finished += len(task.cells)
            if isinstance(result, Failure):
                self._failures[task.video.name] = result.cause
            progress(Progress(finished, total))

    def _similarity(self, pool: Pool) -> dict[str, Any] | None:
        grid = self._job.grid
        if not set(LEARNED) & set(grid.metric_names) or not any(a.surrogates for a in grid.attacks):
            return None
        key = digest(["similarity", grid.checkpoints(), grid.seed, [c.sha256 for c in self._clips]])
        if key not in self._journal.read():
            ((_, result),) = pool.map([CompareLayers(tuple(c.video for c in self._clips))], ignore)
            if isinstance(result, Failure):
                self._failures["the likeness of layers"] = result.cause
                return None
            self._journal.append(key, {"similarity": result})
        return dict(self._journal.read()[key][-1]["similarity"])

    def _pictures(self) -> Iterator[tuple[str, bytes]]:
        clip, cells = self._clips[0], self._cells
        for name, index in self._pictured.items():
            with suppress(FileNotFoundError):
                caption = (
                    f"{name} on {clip.video.name}, at ε = {format_eps(cells[index].preset.eps)}"
                )
                yield caption, self._job.picture(clip, index).read_bytes()

    def _write(self, rows: list[Row], similarity: dict[str, Any] | None) -> Audit:
        from vqattack.audit import statistics  # SciPy and Matplotlib are slow to import.
        from vqattack.audit.findings import findings
        from vqattack.audit.report import render_report

        folder, grid = self._job.folder, self._job.grid
        effects, trends = statistics.effects(rows, self._opinions), statistics.trends(rows)
        record: dict[str, Any] = {
            "format": FORMAT,
            "settings": grid.describe(),
            "packages": _versions(),
            "checkpoints": grid.checkpoints(),
            "clips": {clip.video.name: clip.sha256 for clip in self._clips},
            "opinions": self._opinions,
            "failures": self._failures,
            "findings": findings(effects),
            "effects": effects,
            "trends": trends,
            "similarity": similarity,
        }
        write_whole(folder / "scores.csv", as_csv(rows))
        write_whole(folder / "audit.json", to_json(record, indent=1).encode())
        write_whole(
            folder / "report.html",
            render_report(record, rows, effects, trends, list(self._pictures())),
        )
        return Audit(folder, record["findings"], rows, effects, trends, self._failures)


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = dict.fromkeys(_PACKAGES)
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
