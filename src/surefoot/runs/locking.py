"""One writer for each run, also on network file systems that have no `flock`."""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from surefoot.processes.locks import lock_file
from surefoot.runs.atomic import open_to_append

logger = logging.getLogger("surefoot")
_SECONDS_BETWEEN_RENEWALS = 2.0
_SECONDS_OF_A_LEASE = 45.0


@contextmanager
def holding_lock(file: Path) -> Iterator[None]:
    """Hold a lock that outlives no process. Raises BlockingIOError if another has it."""
    with ExitStack() as stack:
        if not lock_file(stack.enter_context(open_to_append(file)).fileno()):
            stack.enter_context(_lease(file.with_name(f"{file.name}.lease")))
        yield


@contextmanager
def _lease(file: Path) -> Iterator[None]:
    """A file that its holder keeps touching, so that another node can tell when it has died."""
    if os.path.lexists(file):
        if file.is_file() and _is_held(file):
            raise BlockingIOError
        file.unlink(missing_ok=True)
    try:
        with file.open("x", encoding="utf-8") as text:
            json.dump({"machine": _machine(), "process": os.getpid()}, text)
    except FileExistsError:
        raise BlockingIOError from None
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(OSError):
                os.utime(file)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with suppress(OSError):
            file.unlink()


def _is_held(file: Path) -> bool:
    import psutil

    with suppress(OSError, ValueError, KeyError, TypeError):
        holder = json.loads(file.read_bytes())
        if holder["machine"] == _machine() and not psutil.pid_exists(holder["process"]):
            return False
    with suppress(FileNotFoundError):
        renewed = _touched_at(file)
        left = min(renewed + _SECONDS_OF_A_LEASE - _time_in(file.parent), _SECONDS_OF_A_LEASE)
        if left > 0:
            logger.warning("Waiting up to %.0f s to see whether another process has the run.", left)
        deadline = time.monotonic() + left
        while time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_RENEWALS / 4)
            if _touched_at(file) != renewed:
                return True
    return False


def _touched_at(file: Path) -> float:
    with file.open("rb") as opened:  # Opening makes NFS ask its server.
        return os.fstat(opened.fileno()).st_mtime


def _time_in(folder: Path) -> float:
    """The file system's own time, since two nodes' clocks may differ."""
    os.utime(folder)
    return folder.stat().st_mtime


def _machine() -> str:
    """Where a process number has its meaning: containers on one host may share its name."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()
