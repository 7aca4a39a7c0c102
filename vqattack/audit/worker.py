"""A worker's side of an audit: one clip at a time, so that its clean side is computed once."""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from vqattack.attacks.library import Library
from vqattack.audit.estimate import estimate_seconds
from vqattack.audit.grid import LOSSLESS, Cell
from vqattack.audit.similarity import layer_similarity
from vqattack.audit.tasks import AuditJob, CompareLayers, Estimate, RunCells
from vqattack.config.threat import threat_model
from vqattack.metrics.illustration import Snapshot
from vqattack.metrics.panel import Panel, Score
from vqattack.metrics.scoring import compare_videos, score_video
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.filter import run_filter
from vqattack.system.files import commit, partial_path, write_whole, writing
from vqattack.system.progress import OnProgress, Progress
from vqattack.system.serial import plain
from vqattack.video.job import Job, OpenJob
from vqattack.video.options import Encoding, Reading
from vqattack.video.transcode import rescale, transcode

_FEATURE_BYTES = 4 << 30


class _CleanFeatures(dict[tuple[str, int, int], Tensor]):
    """Keeps the surrogates' clean features until they fill their share of memory."""

    def __setitem__(self, key: tuple[str, int, int], value: Tensor) -> None:
        if sum(t.nbytes for t in (*self.values(), value)) <= _FEATURE_BYTES:
            super().__setitem__(key, value)


class AuditWorker:
    def __init__(self, job: AuditJob, device: str | None) -> None:
        self._job, self._journal = job, job.journal()
        self._grid = replace(job.grid, runtime=job.grid.runtime.on(device))
        self._cells = self._grid.cells()
        self._library = Library(self._grid.runtime)
        self._panel = Panel(self._grid.metrics, self._grid.runtime)
        for attack in self._grid.attacks:
            self._library.load(attack)

    def __call__(
        self, task: RunCells | Estimate | CompareLayers, upcoming: object, progress: OnProgress
    ) -> Any:
        if isinstance(task, Estimate):
            return estimate_seconds(self._grid, task.work, self._attacker, self._panel)
        if isinstance(task, CompareLayers):
            return layer_similarity(self._grid, task.videos, self._library)
        with TemporaryDirectory(prefix="vqattack-") as scratch:
            return self._run(task, Path(scratch), progress)

    def _attacker(self, cell: Cell) -> Attacker:
        aimed = self._panel.only(cell.metrics) if cell.preset.steer else None
        return Attacker(self._grid.settings(cell), self._library, aimed)

    def _run(self, task: RunCells, scratch: Path, progress: OnProgress) -> None:
        grid, source, clean = self._grid, Path(task.video.path), scratch / "clean.mkv"
        if grid.size:
            rescale(source, clean, grid.reading, grid.size)
        else:
            transcode(source, clean, grid.reading, None)
        originals = {
            codec: _encoded(clean, codec, f"clean{n}") for n, codec in enumerate(grid.codecs)
        }
        scores = {codec: self._clean_scores(task, codec, path) for codec, path in originals.items()}
        features = _CleanFeatures()
        for done, index in enumerate(task.cells):
            cell, attacked = self._cells[index], scratch / "attacked.mkv"

            def report(frames: Progress, done: int = done) -> None:
                progress(
                    Progress(done + min(frames.done / (frames.total or 1), 1), len(task.cells))
                )

            job = Job(clean, attacked, overwrite=True)
            with closing(OpenJob(job, grid.settings(cell).comment())) as opened:
                summary = run_filter(
                    opened, self._attacker(cell), None, report, references=features
                )
            if self._job.keep:
                _copy_whole(attacked, self._job.kept(task.clip, cell))
            for codec, original in originals.items():
                snapshot = Snapshot() if index in task.pictured and codec == LOSSLESS else None
                comparison = compare_videos(
                    self._panel.only(cell.metrics),
                    original,
                    _encoded(attacked, codec, "encoded"),
                    Reading(),
                    known=[score for score in scores[codec] if score.metric in cell.metrics],
                    on_frames=snapshot,
                )
                gains = [
                    replace(g, threat_model=threat_model(cell.preset, g.metric))
                    for g in comparison.gains
                ]
                if snapshot:
                    picture = self._job.picture(task.clip, index)
                    picture.parent.mkdir(exist_ok=True)
                    write_whole(picture, snapshot.draw(gains, "JPEG"))
                facts = {
                    key: getattr(summary, key)
                    for key in ("frames", "width", "height", "queries", "seconds")
                }
                entry = {"gains": plain(gains), "price": plain(comparison.price), **facts}
                self._journal.append(self._job.key(task.clip, codec, index), entry)

    def _clean_scores(self, task: RunCells, codec: str, path: Path) -> list[Score]:
        key = self._job.key(task.clip, codec)
        if stored := self._journal.read().get(key):
            return [
                Score(**score | {"score": float(score["score"])}) for score in stored[-1]["scores"]
            ]
        reference = path if any(metric.needs_reference for metric in self._panel.metrics) else None
        scores = score_video(self._panel, path, Reading(), reference)
        # As text, since a clip's PSNR against itself is infinite.
        kept = [plain(score) | {"score": repr(score.score), "per_frame": None} for score in scores]
        self._journal.append(key, {"scores": kept})
        return scores


def _encoded(path: Path, codec: str, name: str) -> Path:
    if codec == LOSSLESS:
        return path
    transcode(path, target := path.with_stem(name), Reading(), Encoding.parse(codec))
    return target


def _copy_whole(source: Path, target: Path) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        commit(shutil.copyfile(source, partial_path(target)), target)
