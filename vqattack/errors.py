"""The exceptions that vqattack raises. Each message is one line that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class VqattackError(Exception):
    """Base of every error that vqattack raises on purpose."""


class UsageError(VqattackError, ValueError):
    """A setting, preset or argument is wrong."""


class InputError(VqattackError):
    """An input is missing, broken or beyond a limit."""


class OutputError(VqattackError):
    """An output cannot be written."""


class WeightsError(VqattackError):
    """A model's weights cannot be had or do not fit it."""


class MetricError(VqattackError):
    """A metric or a user's model failed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a misspelt name, with the nearest match or else the choices."""
    choices = list(known)
    if close := get_close_matches(name, choices, n=1):
        return UsageError(f"unknown {kind} '{name}'; did you mean '{close[0]}'?")
    listing = f"; choose from {', '.join(choices)}" if 0 < len(choices) <= 25 else ""
    return UsageError(f"unknown {kind} '{name}'{listing}")


def reason(error: BaseException) -> str:
    """Return a library's exception as a short phrase for one of our messages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]
