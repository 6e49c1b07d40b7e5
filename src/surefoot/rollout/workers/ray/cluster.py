"""A private Ray cluster, which listens on loopback only, needs its token, and calls nobody.

It runs under a process of its own, so that the variables that make it private stay out of the
user's, and so that there is something to clear it away when the learner is killed.
"""

import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from surefoot.core.errors import TrainingError
from surefoot.core.processes.child import send
from surefoot.core.processes.supervisor import Supervisor

# Ray probes for accelerators unless told how many there are, and for TPUs it asks the cloud.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
_SECONDS_TO_STOP = 20.0
_TAIL_BYTES = 2000
_LONGEST_FOLDER = 36  # Ray puts sockets deep inside it, and their paths have a limit.


def private_variables(folder: Path) -> dict[str, str]:
    """The environment variables of a private cluster that keeps its files in `folder`."""
    # Finding this file at home, Ray does not ask cloud metadata addresses where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    return {
        "HOME": str(folder),
        "USERPROFILE": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def private_folder() -> Path:
    """A new folder for a cluster's files, which only this user can enter."""
    is_short = len(tempfile.gettempdir()) + len("/sf-12345678") <= _LONGEST_FOLDER
    parent = None if is_short or sys.platform == "win32" else "/tmp"
    return Path(tempfile.mkdtemp(prefix="sf-", dir=parent))


@contextmanager
def private_cluster(n_cpus: int, timeout: float) -> Iterator[tuple[str, dict[str, str]]]:
    """Start a cluster and stop it after. Gives its address, and the variables to join it with."""
    folder = private_folder()
    variables, printed = private_variables(folder), deque[int](maxlen=_TAIL_BYTES)
    head = Supervisor(variables)
    try:
        head.start(0, partial(_keep_up, n_cpus), printed.extend)
        if address := dict(head.receive(timeout)).get(0):
            yield address, variables
    finally:
        head.close(_SECONDS_TO_STOP)
        shutil.rmtree(folder, ignore_errors=True)
    if not address:
        raise TrainingError(
            "The private Ray cluster did not start. Without --ray, workers are local "
            f"processes and need none. Ray printed:\n{bytes(printed).decode(errors='replace')}"
        )


def _keep_up(n_cpus: int, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
    """Keep a cluster up until the learner's end of the pipe closes.

    Signals stay held, here and so in Ray's own processes: one sent to the whole job must leave the
    cluster up until the learner has saved its workers.
    """
    import ray

    try:
        context: Any = ray.init(
            "local",
            num_cpus=n_cpus,
            include_dashboard=False,
            log_to_driver=False,
            **NO_ACCELERATORS,
        )
        with suppress(OSError):
            send(outgoing, context.address_info["gcs_address"])
            incoming.read()
    finally:
        ray.shutdown()
    shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # Whatever Ray has left in our group.
