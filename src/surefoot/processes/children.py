"""Starting and ending the Python processes that a run owns, and talking to them."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

_LENGTH_BYTES = 8


def start_module(
    module: str, *arguments: str, environment: Mapping[str, str], stderr: Any
) -> subprocess.Popen[bytes]:
    """Run a module afresh: a fork is unsafe after JAX, and a spawn would rerun the user's script.

    It gets a process group of its own, which the terminal's Ctrl-C does not reach.
    """
    path = os.pathsep.join(str(folder) or os.curdir for folder in sys.path)
    apart: dict[str, Any] = {"process_group": 0}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        env={**environment, "PYTHONPATH": path},
        **apart,
    )


def kill_group(process: subprocess.Popen[bytes]) -> int:
    """Kill what `start_module` started, with any processes of its own. Gives its exit status."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    return process.wait()


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """In the child: its two pipes, out of the reach of other code, whose prints go to stderr."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def write_message(pipe: IO[bytes], message: bytes) -> None:
    """Write one message."""
    pipe.write(len(message).to_bytes(_LENGTH_BYTES, "little"))
    pipe.write(message)
    pipe.flush()


def read_message(pipe: IO[bytes]) -> bytes | None:
    """Read one message; None if the other side has gone."""
    header = pipe.read(_LENGTH_BYTES)
    if len(header) < _LENGTH_BYTES:
        return None
    length = int.from_bytes(header, "little")
    message = pipe.read(length)
    return message if len(message) == length else None
