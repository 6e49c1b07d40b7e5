"""The `surefoot` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from surefoot.cli import analysing, describing, evaluating, tools, training

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(training.train)
app.command("resume")(training.resume)
app.command("eval")(evaluating.evaluate)
app.command("config")(describing.config)
app.command("list")(describing.list_algorithms)
app.command("check")(tools.check)
app.command("plot")(analysing.plot)
app.command("compare")(analysing.compare)
app.command("tune")(tools.tune)
app.command("export")(tools.export)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"surefoot {version('surefoot')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Train reinforcement-learning agents on any Gymnasium environment."""


def main() -> None:
    """Run the command line."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # A console may lack "±" or "λ".
    atexit.register(gc.freeze)  # A last search of all JAX's objects would take most of a second.
    app(prog_name="surefoot")
