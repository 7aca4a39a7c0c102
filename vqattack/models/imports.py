"""Finding what a user names as `module:object` or `path/file.py:object`. It needs no torch."""

import importlib
import inspect
import runpy
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from vqattack.errors import MetricError, UsageError, VqattackError, described, is_out_of_memory
from vqattack.system.files import sha256

Spec = str | Callable[..., Any]
"""The name of a model, metric, attack or defence; or from Python, the thing itself."""

_LIBRARIES = tuple(
    {sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")}
    | {str(Path(__file__).parents[1]) + "/"}
)


def name_of(spec: object) -> str:
    """Return what something is called in results, given its name or the object itself."""
    return spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Report whatever goes wrong inside as the failure of `name`, in one line."""
    try:
        yield
    except VqattackError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error) or _is_signal(error):
            raise
        raise MetricError(f"{name} failed: {described(error)}") from error


def _is_signal(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128


def find(spec: Spec) -> Any:
    """Return the object behind a spec."""
    if not isinstance(spec, str):
        return spec
    where, _, attribute = spec.rpartition(":")
    first, *rest = attribute.split(".")
    is_file = where.endswith(".py")
    # As for `python -m`; a console script does not look in the working folder by itself.
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        with users_code(spec):
            if is_file:
                return reduce(getattr, rest, runpy.run_path(where, run_name="vqattack_user")[first])
            return reduce(getattr, [first, *rest], importlib.import_module(where))
    except MetricError as error:
        cause = described(error.__cause__ or error)
        raise UsageError(f"cannot load {spec}: {cause}") from error


def instantiate(found: Any, name: str) -> Any:
    """Return an instance of a class, made without arguments, or anything else as it is."""
    with users_code(name):
        return found() if isinstance(found, type) else found


def named_files(spec: str) -> list[Path]:
    """Return the file that a spec names and those of its packages, without importing them."""
    where = spec.rpartition(":")[0]
    if where.endswith(".py"):
        return [Path(where)] if Path(where).is_file() else []
    files, search = [], [*sys.path, str(Path.cwd())]
    for part in where.split("."):
        if (found := PathFinder.find_spec(part, search)) is None:
            break
        files.append(Path(found.origin or ""))
        search = list(found.submodule_search_locations or ())
    return [file for file in files if file.is_file()]


def origin(spec: str, found: Any) -> list[str]:
    """Name an object by the content of the file that holds it, so that spelling does not count."""
    attribute = spec.rpartition(":")[2]
    if inspect.ismethod(found):  # A model's method is that model.
        attribute = attribute.rpartition(".")[0] or attribute
    return [f"{sha256(file)[:16]}:{attribute}" for file in named_files(spec)[-1:]]


def source_files(found: Any) -> list[Path]:
    """Return the user's own source files that an object reaches, through any chain of imports."""
    files, seen, waiting = set(), set(), [found]
    while waiting:
        each = waiting.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, partial):
            waiting.append(each.func)
        elif inspect.ismethod(each):
            waiting.append(each.__self__)
        elif inspect.ismodule(each) or inspect.isfunction(each):
            names = vars(each) if inspect.ismodule(each) else each.__globals__
            waiting.append(inspect.unwrap(each) if inspect.isfunction(each) else None)
            file = names.get("__file__")
            if isinstance(file, str) and not file.startswith(_LIBRARIES) and file not in files:
                files.add(file)
                waiting += names.values()
        elif isinstance(each, type):
            waiting += [*each.__mro__, *filter(inspect.isfunction, vars(each).values())]
        else:
            waiting.append(type(each))
    return [Path(file) for file in sorted(files) if Path(file).is_file()]
