"""Declaring commands and their flags."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import Debug, Json, Quiet, Verbose


def command(work: Callable[..., tuple[Any, str]]) -> Callable[..., None]:
    """Add the flags that every command has. `work` gives its result as data and as text.

    It gets `json` or `quiet` if it names them. A result with no data is printed as text.
    """
    own = inspect.signature(work).parameters

    def run(*, json: Json, quiet: Quiet, verbose: Verbose, debug: Debug, **given: Any) -> None:
        given |= {name: on for name, on in {"json": json, "quiet": quiet}.items() if name in own}
        with common.running(verbose=verbose, debug=debug):
            data, text = work(**given)
        if json and data is not None:
            common.print_json(data)
        elif text:
            print(text)

    *shared, _ = inspect.signature(run).parameters.values()
    every = {**own, **{flag.name: flag.replace(default=False) for flag in shared}}
    vars(run)["__signature__"], run.__doc__ = inspect.Signature([*every.values()]), work.__doc__
    return run


def option(value: str, text: str, *names: str, **limits: Any) -> Any:
    """A flag that takes a value, which `--help` shows as `value`."""
    return typer.Option(*names, metavar=value, help=text, **limits)


def switch(name: str, text: str) -> Any:
    """A flag that takes no value."""
    return typer.Option(name, help=text)


PolicyPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder or a policy file.")]
Steps = Annotated[str | None, option("N", "Env steps for a run, such as 50000, 1e6 or 1M.")]
Best = Annotated[bool, switch("--best", "Use the best evaluated policy, not the latest one.")]
OtherEnv = Annotated[
    str | None, option("ENV", "Evaluate on another env, or name your own env again.", "--env")
]
