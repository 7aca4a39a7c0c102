"""A worker's side of an audit: one clip at a time, so that its clean side is computed once."""

import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from vqattack.attacks.gradient.methods import WhiteBox
from vqattack.audit.cells import Cell, preset_of
from vqattack.audit.describing import describe
from vqattack.audit.excerpts import Cutter
from vqattack.audit.format1 import adopt
from vqattack.audit.grid import HEAVY, LOSSLESS, Grid, Target
from vqattack.audit.grouping import grouped_by
from vqattack.audit.similarity import layer_similarity
from vqattack.audit.store import open_journal
from vqattack.audit.tasks import CompareLayers, Describe, Pairing, RunCells
from vqattack.batch.journal import Journal
from vqattack.config.identity import are_close
from vqattack.errors import MetricError, NoGradientError
from vqattack.metrics.base import Metric
from vqattack.metrics.loading import load_metric
from vqattack.metrics.names import is_built_in
from vqattack.metrics.panel import Panel
from vqattack.metrics.scoring import compare_videos, score_video
from vqattack.models.cache import Models
from vqattack.pipeline.attacker import Attacker
from vqattack.pipeline.filter import run_filter
from vqattack.system.files import write_whole, writing
from vqattack.system.progress import OnProgress, Progress
from vqattack.system.serial import digest, plain
from vqattack.video.job import Job, OpenJob
from vqattack.video.options import Encoding, Reading
from vqattack.video.transcode import kilobits_per_second, transcode

REPEATS = 4
"""How many scores of a random metric are averaged."""
_FEATURE_BYTES, _CACHE_BYTES = 4 << 30, 1 << 30
_WHOLE_CLIP_PIXELS = 4 * 1920 * 1080


class _CleanFeatures(dict[Any, Tensor]):
    """Keeps the surrogates' clean features until they fill their share of memory."""

    def __setitem__(self, key: Any, value: Tensor) -> None:
        if sum(t.nbytes for t in (*self.values(), value)) <= _FEATURE_BYTES:
            super().__setitem__(key, value)


class AuditWorker:
    def __init__(self, grid: Grid, folder: Path, keep: bool, device: str | None) -> None:
        self._grid = replace(grid, runtime=grid.runtime.on(device))
        self._journal, self._keep = open_journal(folder), keep
        self._models = Models(self._grid.runtime)

    def __call__(
        self, task: Describe | RunCells | CompareLayers, upcoming: object, progress: OnProgress
    ) -> Any:
        if isinstance(task, Describe):
            return describe(self._grid, self._models)
        if isinstance(task, CompareLayers):
            return layer_similarity(self._grid, task.videos, self._models)
        with TemporaryDirectory(prefix="vqattack-") as scratch:
            work = _ClipWork(self._grid, self._models, self._journal, task, Path(scratch))
            return work.run(self._keep, progress)


class _ClipWork:
    def __init__(
        self, grid: Grid, models: Models, journal: Journal, task: RunCells, scratch: Path
    ) -> None:
        self._grid = replace(grid, codecs=task.store.grid.codecs)
        self._models, self._journal, self._scratch = models, journal, scratch
        self._clip, self._cells, self._store = task.clip, task.cells, task.store
        self._cutter = Cutter(grid, models, scratch)
        self._features = defaultdict[str, _CleanFeatures](_CleanFeatures)

    def run(self, keep: bool, progress: OnProgress) -> dict[Pairing, str]:
        store, clip, untried = self._store, self._clip, dict[Pairing, str]()
        for targets in grouped_by(self._grid.targets, lambda t: store.excerpt(clip, t)).values():
            self._score_clean(targets)
        done = 0
        for cells in grouped_by(self._cells, lambda cell: store.attacked(clip, cell)).values():

            def report(frames: Progress, done: int = done, count: int = len(cells)) -> None:
                share = min(frames.done / (frames.total or 1), 1)
                progress(Progress(done + count * share, len(self._cells)))

            cell, done = cells[0], done + len(cells)
            if (cell.attack, cell.target) in untried:
                continue
            if not keep and adopt(self._grid, store, self._journal, clip, cells):
                continue
            try:
                attacked = self._attacked(cell, report)
            except MetricError as error:
                if not isinstance(error, NoGradientError) and not self._grid.is_automatic:
                    raise
                untried[cell.attack, cell.target] = error.message
                continue
            self._score_attacked(cells, attacked)
            if keep and not cell.on_compressed:
                self._keep(cells, attacked)
        return untried

    def _entry(self, key: str) -> dict[str, Any] | None:
        return next(reversed(self._journal.read().get(key, ())), None)

    def _metric(self, target: Target) -> Metric:
        grid = self._grid
        return load_metric(grid.metrics[target.metric], self._models, grid.defence_of(target))

    def _clean(self, target: Target) -> Path:
        path, key = (
            self._store.clean_file(self._clip, target),
            self._store.excerpt(self._clip, target),
        )
        if not path.exists() or self._entry(key) is None:
            with writing(path):
                shape = self._cutter.cut(Path(self._clip.video.path), self._metric(target), path)
            self._journal.append(key, shape)
        return path

    def _encoded(self, path: Path, codec: str) -> Path:
        if codec == LOSSLESS:
            return path
        if not (encoded := self._scratch / f"{path.stem}-{digest(codec)}.mkv").exists():
            transcode(path, encoded, Encoding.parse(codec))
        return encoded

    def _scores(self, targets: Sequence[Target], path: Path, seed: int) -> list[float]:
        """Score an excerpt. A full-reference metric compares it with the source."""
        panel = Panel({each.label: self._metric(each) for each in targets}, self._models.device)
        scores = score_video(
            panel, path, Reading(), self._clean(targets[0]), seed=seed, sampled=True
        )
        return [each.score for each in scores]

    def _score_clean(self, targets: list[Target]) -> None:
        excerpt = self._store.excerpt(self._clip, targets[0])
        for codec in self._grid.clean_codecs:
            self._record_scores(targets, excerpt, codec, None)

    def _record_scores(
        self, targets: list[Target], video: str, codec: str, path: Path | None
    ) -> None:
        """Score a video, by default the clean one, with the targets that have yet to."""
        store = self._store
        if not (targets := [t for t in targets if not self._entry(store.scores(video, codec, t))]):
            return
        delivered = self._encoded(path or self._clean(targets[0]), codec)
        for target, first in zip(targets, self._scores(targets, delivered, 0), strict=True):
            scores = [first]
            clean = self._entry(store.scores(store.excerpt(self._clip, target), LOSSLESS, target))
            if clean is None and not _is_steady(self._grid, target):  # Is it random?
                scores += self._scores([target], delivered, 1)
                scores = [first] if are_close(scores[:1], scores[1:]) else scores
            repeats = len(clean["scores"]) if clean else REPEATS if len(scores) > 1 else 1
            scores += [self._scores([target], delivered, s)[0] for s in range(len(scores), repeats)]
            self._journal.append(
                store.scores(video, codec, target), {"scores": plain(scores, exact=True)}
            )

    def _attacked(self, cell: Cell, progress: OnProgress) -> Path:
        """Return a cell's attacked excerpt: from the cache, unless it must be made."""
        store, clip, clean = self._store, self._clip, self._clean(cell.target)
        path, key = store.attacked_file(clip, cell), store.attacked(clip, cell)
        if path.exists() and self._entry(key):
            return path
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _make_room(path.parent)
        numbers = self._journal.read()[store.excerpt(clip, cell.target)][-1]["numbers"]
        started, facts = time.perf_counter(), {"queries": None, "doubts": list[str]()}
        if cell.attack in clip.elsewhere:
            self._cutter.cut_copy(
                clip.elsewhere[cell.attack][0], Path(clip.video.path), numbers, path
            )
        else:
            source = self._encoded(clean, HEAVY) if cell.on_compressed else clean
            with closing(OpenJob(Job(source, path, overwrite=True), None)) as opened:
                layout, features = opened.source.layout, self._features[source.name]
                attacker = self._attacker(cell, len(numbers), layout.width * layout.height)
                summary = run_filter(
                    opened, attacker, (), progress, sampled=True, clean_features=features
                )
            facts = {"queries": summary.queries, "doubts": summary.doubts}  # type: ignore[dict-item]
        self._journal.append(key, facts | {"seconds": time.perf_counter() - started})
        return path

    def _attacker(self, cell: Cell, frames: int, pixels: int) -> Attacker:
        preset, facts = preset_of(self._grid, cell), self._store.facts.targets[cell.target]
        whole = facts.frames_together is None and (
            facts.samples or frames * pixels <= _WHOLE_CLIP_PIXELS
        )
        if isinstance(preset.method, WhiteBox) and whole and not preset.window:
            preset = preset.with_keys(window=min(frames, 1024))  # The clip just as it is scored.
        return Attacker(self._grid.settings(preset, cell.target), self._models)

    def _score_attacked(self, cells: list[Cell], attacked: Path) -> None:
        store, key = self._store, self._store.attacked(self._clip, cells[0])
        # The codec protocol reports full-reference metrics anyway.
        priced = (
            () if self._grid.protocol == "codec" or cells[0].on_compressed else ("ssim", "vmaf")
        )
        none, prices = (Panel.load(names, self._models) for names in ((), priced))
        for codec in cells[0].codecs:
            if not self._entry(store.price(key, codec)):
                pair = [self._encoded(p, codec) for p in (self._clean(cells[0].target), attacked)]
                price = plain(
                    compare_videos(none, prices, pair[0], pair[1], Reading()).price, exact=True
                )
                rates = dict(
                    zip(
                        ("clean_kbps", "attacked_kbps"), map(kilobits_per_second, pair), strict=True
                    )
                )
                self._journal.append(store.price(key, codec), {"price": price | rates})
            self._record_scores([cell.target for cell in cells], key, codec, attacked)

    def _keep(self, cells: list[Cell], attacked: Path) -> None:
        store, clip = self._store, self._clip
        for name in {store.kept_name(clip, cell) for cell in cells}:
            with writing(path := store.folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, attacked.read_bytes())
            self._journal.append(name, {"holds": store.attacked(clip, cells[0])})


def _is_steady(grid: Grid, target: Target) -> bool:
    return target.defence is None and is_built_in(grid.metrics[target.metric])


def _make_room(folder: Path) -> None:
    """Drop the oldest attacked excerpts of a clip, until the rest fit their share of the disk."""
    files = sorted(folder.glob("*.mkv"), key=lambda path: -path.stat().st_mtime)
    room = min(_CACHE_BYTES, shutil.disk_usage(folder).free // 10)
    for path in files:
        if (room := room - path.stat().st_size) < 0:
            path.unlink()
