"""What a folder run asks of its workers, and what becomes of each video."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from vqattack.batch.discovery import Video
from vqattack.batch.record import State, output_names
from vqattack.config.identity import code_identity
from vqattack.config.settings import Settings, source_of
from vqattack.metrics.names import is_built_in
from vqattack.system.serial import digest
from vqattack.video.options import Encoding, Reading

Existing = Literal["refuse", "replace", "keep"]
"""What to do about an output that is not up to date."""

BUSY = "busy"
_SUFFIXES = {"matroska": ".mkv", "yuv4mpegpipe": ".y4m", "mpegts": ".ts", "rawvideo": ".yuv"}
_REFUSALS = {
    "outdated": "was made from another input, or with other settings, weights or code",
    "foreign": "exists, and is not a recorded output",
}


@dataclass(frozen=True)
class FolderJob:
    """What is the same for every video of a run."""

    target: Path
    settings: Settings
    reading: Reading = field(default_factory=Reading)
    encoding: Encoding = field(default_factory=Encoding)
    metrics: Sequence[str] = ()
    existing: Existing = "refuse"

    @property
    def suffix(self) -> str | None:
        muxer = self.encoding.muxer
        return _SUFFIXES.get(muxer, f".{muxer}") if muxer else None

    @property
    def runs_users_code(self) -> bool:
        settings = self.settings
        own = not all(map(is_built_in, [*self.metrics, *settings.models]))
        return own or settings.preset.is_users_own or settings.defence is not None

    def checkpoints(self) -> dict[str, str]:
        found = self.settings.checkpoints() | self.settings.runtime.checkpoints(
            map(source_of, self.metrics)
        )
        return {name: checkpoint["sha256"] for name, checkpoint in found.items()}

    def fingerprint(self) -> str:
        code = [code_identity(metric) for metric in self.metrics]
        return digest(
            [self.settings.identity(), self.checkpoints(), self.reading, self.encoding, code]
        )

    def name_for(self, video: Video) -> str:
        """Return the output's name, by trying whether the input's container can hold it."""
        from vqattack.video.write.choosing import can_hold

        first, *others = output_names(video, self.suffix)
        fits = not others or can_hold(Path(video.path), Path(first), self.reading, self.encoding)
        return first if fits else others[0]


@dataclass(frozen=True)
class Outcome:
    """What became, or would become, of one video."""

    input: str
    output: str
    status: Literal["planned", "done", "skipped", "failed"]
    cause: str | None = None
    summary: dict[str, Any] | None = None


@dataclass(frozen=True)
class Task:
    video: Video
    wait: bool = False
    """Whether to wait for another run that is writing the same output."""


@dataclass(frozen=True)
class Probe:
    """Asks how the user's code behaves now, and what it makes of an earlier output, if given."""

    video: Video
    output: Path | None


def settle(job: FolderJob, video: Video, state: State, name: str) -> Outcome | None:
    """Return the outcome of a video that is not to be attacked, else None."""
    output = f"{job.target}/{name}"
    if state == "current" or (state != "missing" and job.existing == "keep"):
        return Outcome(video.path, output, "skipped")
    if state != "missing" and job.existing == "refuse":
        cause = f"{output} {_REFUSALS[state]}; give -y to replace it"
        return Outcome(video.path, output, "failed", cause)
    return None
