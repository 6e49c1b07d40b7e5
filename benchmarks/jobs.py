"""Running long jobs side by side, so that a stop saves each one's run."""

import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import psutil

from benchmarks import records
from benchmarks.processes import MeasurementError, pin


def run_jobs(jobs: Sequence[Callable[[], None]], cores: list[int] | None) -> int:
    """One on each of `cores` at a time; with None, one on them all. Gives an exit status."""
    records.machine()  # Cached now, before a pinned thread could count only its own core.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    unclaimed, status = list(cores or []), 0
    claim_core = (lambda: pin([unclaimed.pop()])) if cores else None
    with ThreadPoolExecutor(max(len(unclaimed), 1), initializer=claim_core) as pool:
        try:
            for future in as_completed(map(pool.submit, jobs)):
                try:
                    future.result()
                except MeasurementError as error:
                    records.say(str(error))
                    status = 1
        except KeyboardInterrupt:
            records.say("Stopped. The same command, without --redo, goes on from here.")
            status = 130
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in psutil.Process().children():
                with suppress(psutil.NoSuchProcess):
                    child.terminate()  # Each one saves its run first.
    return status
