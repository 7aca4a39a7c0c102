"""The exceptions that vqattack raises. Each message is one line that names the cause."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Messages are written with the command's flags; a Python caller reads these instead.
_ARGUMENTS = {
    "-y": "overwrite=True",
    "--afresh": "afresh=True",
    "-f": "Encoding(container=...)",
    "-c:v": "Encoding(encoder=...)",
    "--enc": "the encoder option",
    "--pix-fmt": "Encoding(pixel_format=...)",
    "--frames": "Reading(frames=...)",
    "-video_size": "video_size",
    "-pixel_format": "pixel_format",
    "-framerate": "framerate",
    "--ref": "reference",
    "--scale": "scale=True",
    "--mos-column": "opinion_column",
    "--max-gain": "max_gain",
    "--device": "Runtime(device=...)",
    "--weights": "Runtime(weights=...)",
    **{
        f"--{name}": name
        for names in (
            ("preset", "metric", "defence", "steer", "queries", "survive", "hide", "window"),
            ("overlap", "eps", "iters", "size", "shard", "jobs", "devices", "scheduler", "fear"),
        )
        for name in names
    },
}
_FLAG_OR_QUOTE = re.compile(
    r"((?<!\w)'[^']*'|(?<=[ (])--?[\w:-]*\w|^--[\w-]+)(?: (\d+)(?![\w/.]))?"
)


def _as_argument(found: re.Match[str]) -> str:
    argument, number = _ARGUMENTS.get(found[1]), found[2]
    if argument is None or number is None:
        return argument or found[0]
    return argument.replace("...", number) if "..." in argument else f"{argument}={number}"


class VqattackError(Exception):
    """Base of every error that vqattack raises on purpose."""

    @property
    def message(self) -> str:
        """The message as the command prints it."""
        return super().__str__()

    def __str__(self) -> str:
        return _FLAG_OR_QUOTE.sub(_as_argument, self.message)


class UsageError(VqattackError, ValueError):
    """A setting, preset or argument is wrong."""


class InputError(VqattackError):
    """An input is missing, broken or beyond a limit."""


class OutputError(VqattackError):
    """An output cannot be written."""


class WeightsError(VqattackError):
    """A model's weights cannot be had or do not fit it."""


class MetricError(VqattackError):
    """A metric, or a user's model, attack or defence, failed."""


class NoGradientError(MetricError):
    """A model gives no gradient to follow."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a misspelt name, with the nearest match or else the choices."""
    choices = list(known)
    if close := get_close_matches(name, choices, n=1):
        return UsageError(f"unknown {kind} '{name}'; did you mean '{close[0]}'?")
    listing = f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 25 else ""
    return UsageError(f"unknown {kind} '{name}'{listing}")


def reason(error: BaseException) -> str:
    """Return an exception as a short phrase for one of our messages."""
    if isinstance(error, VqattackError):
        return error.message
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]


def described(error: BaseException) -> str:
    """Return `reason`, with the exception's type where it is not one of ours."""
    kind = "" if isinstance(error, VqattackError) else f"{type(error).__name__}: "
    return kind + reason(error)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for it; the CPU and MPS raise RuntimeError."""
    said = re.search("out of memory|can't allocate memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))
