"""The ``chunkwise`` command: its subcommands parse flags, call the library and print."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from chunkwise.cli.audit import audit, train
from chunkwise.cli.drift import drift
from chunkwise.cli.explain import ExplainCommand, explain
from chunkwise.cli.options import command
from chunkwise.cli.reliance import reliance
from chunkwise.cli.runs import compare, export, purge, run
from chunkwise.cli.serve import serve as serve_model
from chunkwise.cli.study import analyze, create, serve
from chunkwise.cli.tables import reasons, score
from chunkwise.explanation.settings import Settings
from chunkwise.models.options import ModelOptions
from chunkwise.progress import say
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.version import __version__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
study = typer.Typer(
    help="Test whether highlights help people to label texts.", rich_markup_mode=None
)
for each in (
    explain,
    run,
    export,
    purge,
    reasons,
    compare,
    reliance,
    drift,
    train,
    audit,
    score,
    serve_model,
):
    # These print the notes of a run, which name the options of the command that made it.
    of_a_run = (Settings, ModelOptions, CorpusOptions) if each in (export, compare, drift) else ()
    app.command(cls=ExplainCommand if each is explain else None)(command(each, *of_a_run))
for step in (create, serve, analyze):
    study.command()(command(step))
app.add_typer(study, name="study")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Explain a model's decisions and answers in sentences or groups of columns, with error bars.

    To begin, try: chunkwise explain "I loved it. The seats were awful."

    For a table's rows, see reasons. Each command has its own --help.
    """
    if version or context.invoked_subcommand is None:
        print(f"chunkwise {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with the status that docs/usage.md gives for its outcome."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page cannot hold every character
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGTERM unwinds as Ctrl-C does, which ends workers and removes half-written files.
    with suppress(ValueError):  # only the main thread gets signals
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        status = app(arguments, prog_name="chunkwise", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        say(f"Error: {error.format_message().rstrip('.')}. See --help.")
        status = error.exit_code
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # then the reader, such as head, has seen enough
            where = error.filename or "the output"
            say(f"Error: Could not write {where}: {error.strerror}. Make room, or write elsewhere.")
        with suppress(OSError):  # or Python would try what is still buffered again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    sys.exit(status or 0)
