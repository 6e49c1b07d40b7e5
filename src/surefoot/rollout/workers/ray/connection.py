"""Joining a Ray cluster without leaving a mark on this process."""

import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from surefoot.core.errors import InputError, import_extra
from surefoot.rollout.workers.ray.cluster import private_cluster
from surefoot.settings.schema import RunSettings

PRIVATE = "local"
_SECONDS_TO_REACH = 10.0


def import_ray() -> Any:
    """Ray, or the command that installs it."""
    with _state_kept({}):
        return import_extra("ray", "ray", "Running on Ray")


@contextmanager
def connection(settings: RunSettings, n_actors: int) -> Iterator[None]:
    """Be connected to the run's cluster. A connection that the user has made is left as it is."""
    ray, address = import_ray(), str(settings.ray)
    if ray.is_initialized():
        if address == PRIVATE:
            raise InputError(
                "This process is connected to a Ray cluster already, so it cannot have a private "
                "one. Use ray='auto' to run on that cluster, or call ray.shutdown() first."
            )
        yield
        return
    with ExitStack() as stack:
        variables = {"RAY_USAGE_STATS_ENABLED": "0"}
        if address == PRIVATE:
            # Under `uv run`, Ray would start each worker through uv, which asks package indexes.
            _switch_off(ray, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", stack)
            n_cpus = max(math.ceil(n_actors * settings.parallel.ray_cpus), 1)
            cluster = private_cluster(n_cpus, settings.parallel.start_timeout)
            address, own = stack.enter_context(cluster)
            variables = {name: value for name, value in own.items() if name.startswith("RAY_")}
            _switch_off(ray, "ENABLE_RAY_CLUSTER", stack)  # So that we too listen on loopback only.
            stack.callback(_reread_token, ray)
        else:
            _check_reachable(address)
        stack.callback(ray.shutdown)
        with _state_kept(variables):
            _reread_token(ray)
            try:
                ray.init(address, configure_logging=False, log_to_driver=False)
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise _cannot_join(address, error) from None
        yield


def home_variables(settings: RunSettings) -> dict[str, str]:
    """A private cluster has a home of its own, but the user's env expects theirs."""
    homes = ("HOME", "USERPROFILE") if settings.ray == PRIVATE else ()
    return {name: os.environ[name] for name in homes if name in os.environ}


def _switch_off(ray: Any, name: str, stack: ExitStack) -> None:
    """Turn off, until `stack` closes, a switch that Ray reads from its variable only at import."""
    constants = ray._private.ray_constants
    stack.callback(setattr, constants, name, getattr(constants, name))
    setattr(constants, name, False)


def _check_reachable(address: str) -> None:
    """Ray would retry a wrong address for minutes."""
    host, _, port = address.split("://")[-1].rpartition(":")
    if address == "auto":
        return
    if not (host and port.isdigit() and int(port) < 2**16):
        raise _cannot_join(address, "it is not of the form HOST:PORT")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_REACH).close()
    except OSError as error:
        raise _cannot_join(address, error) from None


def _cannot_join(address: str, reason: object) -> InputError:
    return InputError(
        f"Cannot join the Ray cluster at '{address}': {reason}. Give the address that 'ray start' "
        "printed, with RAY_AUTH_MODE=token and RAY_AUTH_TOKEN set if it has a token; or 'auto' on "
        f"one of its nodes; or '{PRIVATE}' for a private cluster."
    )


def _reread_token(ray: Any) -> None:
    """Ray reads its token once, but each private cluster has its own."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _state_kept(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`; after, undo that and all that Ray does to variables and handlers."""
    environment, hook, handler = dict(os.environ), sys.excepthook, signal.getsignal(signal.SIGTERM)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
