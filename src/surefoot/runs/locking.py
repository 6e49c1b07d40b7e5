"""One writer for each run, also on network file systems that have no locks."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from surefoot.core.processes.locks import lock_file
from surefoot.runs.atomic import open_to_append

logger = logging.getLogger("surefoot")
_SECONDS_OF_A_LEASE = 40.0


@contextmanager
def holding_lock(file: Path) -> Iterator[None]:
    """Hold a lock that outlives no process. Raises BlockingIOError if another has it."""
    with ExitStack() as stack:
        if not lock_file(stack.enter_context(open_to_append(file)).fileno()):
            stack.enter_context(_lease(file.with_name(f"{file.name}.lease")))
        yield


@contextmanager
def _lease(file: Path) -> Iterator[None]:
    """A file that its holder keeps renewing, so that another node can tell when it has died."""
    from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(file, lease_duration=_SECONDS_OF_A_LEASE)
    wait = 1.125 * _SECONDS_OF_A_LEASE
    if file.exists():
        logger.warning("Waiting up to %.0f s to see whether another process has the run.", wait)
    try:
        held = lease.acquire(timeout=wait)
    except Timeout:
        if file.stat().st_size:
            raise BlockingIOError from None
        file.unlink()  # A power cut left it empty, and filelock takes over only what it can read.
        held = lease.acquire()
    with held:
        yield
