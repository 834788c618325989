"""The command line. Each command is a function in a file of its own."""

from typing import Annotated

import typer

import tenloom
from tenloom.base import system
from tenloom.cli.bench import EPILOG, bench
from tenloom.cli.check import check
from tenloom.cli.compile import compile
from tenloom.cli.generate import generate
from tenloom.cli.profile import profile
from tenloom.cli.run import run
from tenloom.cli.selftest.command import selftest
from tenloom.cli.tune import tune
from tenloom.cli.view import view

COMMANDS = (compile, run, generate, check, bench, profile, view, tune, selftest)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in COMMANDS:
    app.command(epilog=EPILOG if command is bench else None)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tenloom {tenloom.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tenloom, a tensor compiler.

    The exit status is 0 for success, 1 for an error, 2 for a wrong command line and 3 for a wrong result.
    """
    system.prepare_output()
