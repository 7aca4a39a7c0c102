"""The `vqattack` command."""

import os
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from vqattack.cli import attack, audit, catalogue, fit, score, train
from vqattack.cli.terminal import say
from vqattack.config.settings import VERSION
from vqattack.errors import UsageError, VqattackError
from vqattack.system.allocator import keep_freed_memory
from vqattack.system.processes import exit_on_signals

_HELP = """Test how easily video quality metrics are fooled.

\b
  vqattack in.mp4 -o out.mp4 --eps 10/255 --preset inflate --metric vsfa
  ffmpeg -i in.mp4 -f yuv4mpegpipe - | vqattack - -o - -f y4m | ffplay -

Attacking is the default command; `vqattack attack --help` lists its options.
"""


class _AttackByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {flag for option in self.get_params(ctx) for flag in option.opts}
        if args and args[0] not in self.commands and args[0] not in own:
            args = ["attack", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_AttackByDefault,
    help=_HELP,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    attack.attack,
    score.score,
    score.compare,
    audit.audit,
    train.train,
    catalogue.presets,
    catalogue.models,
    fit.fit,
):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vqattack {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _fail(message: str, code: int) -> NoReturn:
    say(f"vqattack: {message}", always=True)
    sys.exit(code)


def main() -> None:
    exit_on_signals()
    keep_freed_memory()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", always=True)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Or each retry of a download gets a line.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        code = app(prog_name="vqattack", standalone_mode=False)
    except VqattackError as error:
        _fail(error.message, 2 if isinstance(error, UsageError) else 1)
    except typer.TyperException as error:
        message = error.format_message()
        if len(sys.argv) == 1:
            print(message, file=sys.stderr)
            sys.exit(2)
        _fail(message, 2)
    except (KeyboardInterrupt, typer.Abort):
        code = 130
    if code == 130:
        _fail("interrupted", 130)
    sys.exit(code)
