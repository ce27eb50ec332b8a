"""The `mixtura` command: it registers the commands, and turns bad input into one plain message."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from mixtura.cli.commands.classify import classify
from mixtura.cli.commands.compare import compare
from mixtura.cli.commands.distances import distances
from mixtura.cli.commands.fit import fit
from mixtura.cli.commands.overlap import overlap
from mixtura.cli.commands.power import power
from mixtura.cli.commands.predict import predict
from mixtura.cli.commands.simulate import simulate
from mixtura.cli.commands.study import study
from mixtura.errors import InputError
from mixtura.version import __version__

_GC_THRESHOLD = 1_000_000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for _command in (fit, predict, classify, simulate, overlap, power, compare, distances, study):
    app.command()(_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"mixtura {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Cluster analysis that says how many points it got wrong. Try `mixtura fit`."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input, an I/O error and a failed allocation exit with 2."""
    # Searching the heavy imports' objects for cycles, as they load and at exit, would slow a short command.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="mixtura")
    except (InputError, OSError) as error:
        print(f"mixtura: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"mixtura: Out of memory. {error}".strip(), file=sys.stderr)
        sys.exit(2)
