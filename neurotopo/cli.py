"""The `neurotopo` command."""

import os
import sys

import typer

from neurotopo.commands.demo import demo
from neurotopo.commands.ingest import ingest
from neurotopo.commands.map import map_command
from neurotopo.commands.networks import extract_command, train_command
from neurotopo.commands.run import run
from neurotopo.commands.view import view

_INTERRUPTED = 130  # the status that typer gives for Ctrl-C
app = typer.Typer(
    help="Does this network organise itself as visual cortex does?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo)
app.command("map")(map_command)
app.command("ingest")(ingest)
app.command("extract")(extract_command)
app.command("train")(train_command)
app.command("run")(run)
app.command("view")(view)


def main() -> None:
    # POT would import each of these that is installed, and we give it only NumPy's arrays.
    for library in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW"):
        os.environ[f"POT_BACKEND_DISABLE_{library}"] = "1"
    try:
        app()
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            print("Interrupted. Repeat the command to carry on.", file=sys.stderr)
        raise
    except (ValueError, OSError, MemoryError, ModuleNotFoundError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")
