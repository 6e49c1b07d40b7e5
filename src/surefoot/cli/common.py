"""What the commands share: their common flags, their output, and how they fail.

Commands import the rest of Surefoot inside their bodies, so that `--help` never waits for JAX.
"""

import gc
import inspect
import json
import logging
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from surefoot.core.errors import InputError, SurefootError, is_users_fault
from surefoot.core.processes.signals import stopping_cleanly
from surefoot.core.processes.terminal import say
from surefoot.native.compile_cache import use_compile_cache

Output = tuple[object, str]
"""A command's result, as data and as text."""


def option(value: str, text: str, *names: str, **limits: Any) -> OptionInfo:
    """A flag that takes a value, which `--help` shows as `value`."""
    return typer.Option(*names, metavar=value, help=text, **limits)


def switch(name: str, text: str) -> OptionInfo:
    """A flag that takes no value."""
    return typer.Option(name, help=text)


AlgorithmName = Annotated[
    str | None, typer.Argument(metavar="ALGORITHM", help="A name such as ppo, or file.py:Class.")
]
EnvName = Annotated[
    str | None,
    typer.Argument(
        metavar="ENV", help="A Gymnasium id, module:Id, file.py:Class or file.py:function."
    ),
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
Configs = Annotated[
    list[Path] | None, option("FILE", "A JSON, YAML or TOML file; later ones win.", "--config")
]
Sets = Annotated[list[str] | None, option("KEY=VALUE", "One setting, such as gamma=0.9.", "--set")]
NoPreset = Annotated[bool, typer.Option("--no-preset", help="Start from the plain defaults.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run your own code that a stored run names.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and errors.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show debug messages too.")]
Debug = Annotated[bool, typer.Option("--debug", help="The same, and a traceback for any error.")]
PolicyPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder or a policy file.")]
Steps = Annotated[str | None, option("N", "Env steps for a run, such as 50000, 1e6 or 1M.")]
Best = Annotated[bool, switch("--best", "Use the best evaluated policy, not the latest one.")]
OtherEnv = Annotated[
    str | None, option("ENV", "Evaluate on another env, or name your own env again.", "--env")
]


def command(work: Callable[..., Output]) -> Callable[..., None]:
    """Add the flags that every command has. `work` is the command itself.

    It gets `json` or `quiet` if it names them. A result with no data is printed as text.
    """
    own = inspect.signature(work).parameters

    def run(*, json: Json, quiet: Quiet, verbose: Verbose, debug: Debug, **given: Any) -> None:
        given |= {name: on for name, on in {"json": json, "quiet": quiet}.items() if name in own}
        with running(verbose=verbose, debug=debug):
            data, text = work(**given)
        if json and data is not None:
            print_json(data)
        elif text:
            print(text)

    *shared, _ = inspect.signature(run).parameters.values()
    every = {**own, **{flag.name: flag.replace(default=False) for flag in shared}}
    vars(run)["__signature__"], run.__doc__ = inspect.Signature([*every.values()]), work.__doc__
    return run


def sources(
    configs: Sequence[Path] | None, sets: Sequence[str] | None, flags: Mapping[str, object] = {}
) -> list[dict[str, Any]]:
    """The sources of settings; later ones win. `flags` is by setting, with None if not given."""
    from surefoot.core.config.files import parse_assignments, read_settings

    given = {key: value for key, value in flags.items() if value is not None}
    assigned = parse_assignments(sets or ())
    if twice := given.keys() & assigned.keys():
        raise InputError(f"The setting '{min(twice)}' is given twice, by its flag and by --set.")
    layers = [*map(read_settings, configs or ()), assigned | given]
    devices = [str(layer["device"]).lower() for layer in layers if "device" in layer]
    if devices[-1:] == ["cpu"]:
        use_cpu_only()
    return layers


def use_cpu_only() -> None:
    """Keep JAX off other back ends, even if the user's own files start it as they are imported."""
    if "jax" not in sys.modules:
        os.environ["JAX_PLATFORMS"] = "cpu"


def print_json(data: object) -> None:
    """Print strict JSON, where a number that is not finite is null."""
    print(json.dumps(json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)))


@contextmanager
def running(*, verbose: bool = False, debug: bool = False) -> Iterator[None]:
    """Do a command's work: set the process up, and turn any failure into a message and a status.

    Whatever an env prints goes to standard error, so print the result after this has ended.
    """
    logger, handler = logging.getLogger("surefoot"), _ToStandardError()
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if verbose or debug else logging.WARNING)
    use_compile_cache()
    try:
        with stopping_cleanly(), redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        raise typer.Exit(128 + signal.SIGINT) from None
    except Exception as error:
        _report(error, debug)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        logger.removeHandler(handler)


@contextmanager
def importing() -> Iterator[None]:
    """Spare the garbage collector a library's objects: searching them costs a second."""
    if "jax" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _ToStandardError(logging.Handler):
    """A handler that looks up `sys.stderr` each time, since the live display stands in for it."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def _report(error: Exception, debug: bool) -> None:
    is_ours = isinstance(error, SurefootError)
    if debug or is_users_fault(error) or (not is_ours and _came_through_users_code(error)):
        say("".join(traceback.format_exception(error)).rstrip())
    elif is_ours:
        say(f"Error: {error}")
    else:
        say(f"Error: {type(error).__name__}: {error} (--debug shows where)")


def _came_through_users_code(error: Exception) -> bool:
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    not_users = ("<", os.fspath(Path(__file__).parents[1]), *libraries)
    frames = traceback.extract_tb(error.__traceback__)
    return any(not frame.filename.startswith(not_users) for frame in frames)
