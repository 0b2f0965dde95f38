"""The entry point. No command imports anything slow until its arguments have been checked."""

import gc
import logging
import os
import sys
from typing import Annotated

import typer

from ..errors import XpblupError
from ..runtime import failures
from .command import Command
from .demo import demo
from .evaluate import evaluate
from .expected_accuracy import expected_accuracy
from .fit import fit
from .prepare import prepare
from .score import score

_GC_THRESHOLD = 100_000  # allocations; at the default, collections take a tenth of the time of the imports

app = typer.Typer(
    help="Cross-population polygenic scores (XP-Bayes and XP-BLUP) in Hail. Run `fit`, then `score`, then `evaluate`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fit, score, evaluate, expected_accuracy, prepare, demo):
    app.command(cls=Command)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"hail-xpblup {version('hail-xpblup')}, with Hail {version('hail')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Declare the options that precede a command."""


def main() -> None:
    """Run the CLI, and exit with an error message instead of a traceback unless HAIL_XPBLUP_DEBUG is set."""
    is_debug = bool(os.environ.get("HAIL_XPBLUP_DEBUG"))
    if not is_debug:
        logging.getLogger().setLevel(logging.CRITICAL + 1)  # Py4J logs a traceback when it is interrupted
        logging.getLogger("py4j").setLevel(logging.CRITICAL + 1)
    gc.set_threshold(_GC_THRESHOLD)
    try:
        app(prog_name="hail-xpblup")
    except Exception as error:
        if is_debug:
            raise
        sys.exit(f"hail-xpblup: error: {_format_error(error)}")
    finally:
        gc.freeze()  # the collections at exit would traverse every module


def _format_error(error: Exception) -> str:
    """Return a one-line message for `error`."""
    if isinstance(error, XpblupError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Python ran out of memory. Give the job more memory, and raise `ulimit -v` if it is set."
    if cause := failures.translate_known_failure(error, "during the command"):
        return str(cause)
    first_line = (str(error).strip().splitlines() or [""])[0][:300]
    return f"{type(error).__name__}: {first_line} (HAIL_XPBLUP_DEBUG=1 shows the traceback)"
