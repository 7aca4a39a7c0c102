"""Finding an audit's clips, and checking that its results will land on none of its inputs."""

from collections.abc import Sequence
from pathlib import Path

from vqattack.audit.grid import Grid
from vqattack.audit.tasks import Clip
from vqattack.batch.discovery import AUDIT_JOURNAL, counterpart, find_videos, refuse_shared_names
from vqattack.errors import InputError, OutputError, UsageError, reason
from vqattack.system import sequences
from vqattack.system.files import PIPE, check_target, is_stream, real_path, sha256
from vqattack.system.serial import digest

RESULTS = ("scores.csv", "audit.json", "report.html")


def find_clips(
    inputs: Sequence[Path], folder: Path, grid: Grid
) -> tuple[list[Clip], dict[str, str]]:
    """Return the clips, and why each of the others cannot be read."""
    if PIPE in (*inputs, folder) or any(map(is_stream, inputs)):
        raise UsageError("an audit reads its clips many times, so they must be files")
    if any(real_path(path) == real_path(folder) for path in inputs):
        raise UsageError(f"{folder} holds the clips; give the audit a folder of its own")
    elsewhere = {name: each for name, each in grid.attacks.items() if isinstance(each, Path)}
    videos = find_videos(inputs, folder, *elsewhere.values()).videos
    refuse_shared_names(((video.name, video) for video in videos), "name")
    clips, failures = [], {}
    for video in videos:
        copies = {name: counterpart(video, each) for name, each in elsewhere.items()}
        for name, copy in copies.items():
            if not copy.is_file():
                raise InputError(f"{elsewhere[name]} has no attacked copy of {video.name}")
        try:
            known = {name: (copy, sha256(copy)) for name, copy in copies.items()}
            clips.append(Clip(video, _checksum(Path(video.path)), known))
        except OSError as error:
            failures[video.name] = f"cannot read {video.path}: {reason(error)}"
    if not clips:
        raise InputError(next(iter(failures.values())))
    return clips, failures


def _checksum(path: Path) -> str:
    if sequences.is_sequence(path):
        return digest([sha256(file) for file in sequences.files_of(path)])
    return sha256(path)


def check_folder(
    folder: Path, clips: Sequence[Clip], grid: Grid, opinions: Path | None, *, overwrite: bool
) -> None:
    videos = [Path(clip.video.path) for clip in clips]
    videos += [copy for clip in clips for copy, _ in clip.elsewhere.values()]
    reads = [*videos, *filter(None, [opinions]), *grid.runtime.weights.values()]
    ours = (folder / AUDIT_JOURNAL).exists()
    for name in (*RESULTS, AUDIT_JOURNAL):
        check_target(folder / name, reads, overwrite=True)
        if real_path(folder / name).exists() and not ours and not overwrite:
            raise OutputError(
                f"{folder / name} exists, and is not from an audit; give --afresh to replace it"
            )
    if (
        any(real_path(video).is_relative_to(real_path(folder / "videos")) for video in videos)
        and ours
    ):
        raise UsageError(f"{folder / 'videos'} is this audit's own; audit it into another folder")
