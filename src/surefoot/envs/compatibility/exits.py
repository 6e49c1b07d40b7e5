"""Catching an env's `sys.exit()`, which must not end the program as if all were done."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gymnasium as gym
from gymnasium.vector import VectorEnv

from surefoot.core.errors import TrainingError


class EnvExitError(TrainingError):
    """The env, its constructor or its module called `sys.exit()`."""


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Turn an env's `SystemExit` into an error. That of a signal's handler passes."""
    try:
        yield
    except SystemExit as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        handlers = [getattr(signal.getsignal(s), "__code__", None) for s in signal.valid_signals()]
        last, line = frames[-1]
        is_ours = str(last.f_globals.get("__name__")).startswith("surefoot.")
        if is_ours or any(frame.f_code in handlers for frame, _ in frames):
            raise
        if last.f_globals.get("__name__") == "_sitebuiltins":  # `exit()` or `quit()`
            last, line = frames[-2]
        status = "" if error.code is None else repr(error.code)
        raise EnvExitError(
            f"The env called sys.exit({status}) at {last.f_code.co_filename}, line {line}. "
            "To end an episode, let step return terminated=True."
        ) from error


def close_env(env: gym.Env | VectorEnv) -> None:
    """Close an env. Games often end their `close` with an exit, which then means no more."""
    with suppress(EnvExitError), refusing_exit():
        env.close()
