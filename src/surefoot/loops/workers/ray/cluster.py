"""A private Ray cluster, which listens on loopback only, needs its token, and calls nobody.

It runs under a process of its own, so that the variables that make it private stay out of the
user's, and so that there is something to clear it away when the learner is killed.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from surefoot.errors import TrainingError
from surefoot.processes.children import (
    kill_group,
    read_message,
    start_module,
    take_standard_streams,
    write_message,
)

# Ray probes for accelerators unless told how many there are, and for TPUs it asks the cloud.
NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
_SECONDS_TO_STOP = 20.0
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
    variables, log = private_variables(folder), folder / "head.log"
    with log.open("wb") as file:
        environment = {**os.environ, **variables}
        head: Any = start_module(__name__, str(n_cpus), environment=environment, stderr=file)
    with head, ThreadPoolExecutor(1) as reader:
        address = None
        try:
            with suppress(TimeoutError):
                address = reader.submit(read_message, head.stdout).result(timeout)
            if address is None:
                printed = log.read_text("utf-8", "replace")[-2000:] if log.exists() else ""
                raise TrainingError(
                    "The private Ray cluster did not start. Without --ray, workers are local "
                    f"processes and need none. Ray printed:\n{printed}"
                )
            yield address.decode(), variables
        finally:
            head.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                head.wait(_SECONDS_TO_STOP)
            kill_group(head)
            shutil.rmtree(folder, ignore_errors=True)


def _serve(n_cpus: int) -> None:
    """Keep a cluster up until the learner's end of the pipe closes."""
    incoming, outgoing = take_standard_streams()
    import ray

    try:
        context: Any = ray.init(
            "local",
            num_cpus=n_cpus,
            include_dashboard=False,
            log_to_driver=False,
            **NO_ACCELERATORS,
        )
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with suppress(OSError):
            write_message(outgoing, context.address_info["gcs_address"].encode())
            incoming.read()
    finally:
        ray.shutdown()
    shutil.rmtree(os.environ["RAY_TMPDIR"], ignore_errors=True)
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # Whatever Ray has left in our group.


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
