"""Stopping a training process at a random moment of a chosen kind, by watching its checkpoints."""

import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from benchmarks.processes import ROOT, MeasurementError, environment, failure

Moment = Literal["starting", "training", "writing"]
_PATIENCE_SECONDS = 300
# A small checkpoint is written in about a millisecond.
_POLL_SECONDS, _WRITE_POLL_SECONDS = 0.002, 0.0001


class Kill(NamedTuple):
    signal: str
    moment: Moment
    is_to_the_job: bool = False  # To every process at once, as a scheduler sends it.

    @property
    def status(self) -> int:
        """What the run must exit with. SIGUSR1 stops nothing, so SIGTERM follows it."""
        number = signal.Signals["SIGTERM" if self.signal == "SIGUSR1" else self.signal]
        return -number if self.signal == "SIGKILL" else 128 + number


class Outcome(NamedTuple):
    status: int
    left_tmp: bool
    messages: str


def newest_checkpoint(run: Path) -> int:
    """The step of the newest whole checkpoint, or 0."""
    names = [path.stem for path in run.glob("checkpoints/*.safetensors")]
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _partial_files(run: Path) -> set[tuple[str, int]]:
    """Each half-written file with its time, which tells a new one from an earlier kill's."""
    found = set()
    for path in run.glob("checkpoints/*.tmp"):
        with suppress(FileNotFoundError):
            found.add((path.name, path.stat().st_mtime_ns))
    return found


class Killer:
    """Starts one run's command again and again, and kills it each time."""

    def __init__(self, command: Sequence[str], run: Path, cache: Path, chance: random.Random):
        self._command, self._run, self._cache, self._chance = command, run, cache, chance
        # From launch to the first new checkpoint: imports, restoring, compiling.
        self._start_seconds = 0.0

    def start_and_kill(self, kill: Kill) -> Outcome | None:
        """None if the run finished before the moment came."""
        old_partials = _partial_files(self._run)
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            process = subprocess.Popen(
                self._command, cwd=ROOT, env=environment(self._cache), stdout=log, stderr=log
            )
            try:
                self._wait_for(kill.moment, process, old_partials)
                was_running = process.poll() is None
                _send(process, signal.Signals[kill.signal], kill.is_to_the_job)
                if kill.signal == "SIGUSR1":
                    self._wait_for_checkpoint(process)
                    _send(process, signal.SIGTERM, kill.is_to_the_job)
                _wait_until(lambda: False, process)
            finally:
                process.kill()
                process.wait()
            log.seek(0)
            messages = log.read()
        if was_running:
            left_tmp = bool(_partial_files(self._run) - old_partials)
            return Outcome(process.returncode, left_tmp, messages)
        if process.returncode:
            raise failure(self._command, process.returncode, messages)
        return None

    def _wait_for(
        self, moment: Moment, process: subprocess.Popen, old_partials: set[tuple[str, int]]
    ) -> None:
        if moment == "starting":
            # The first half is only imports.
            time.sleep(self._chance.uniform(0.5, 1) * self._start_seconds)
            return
        self._start_seconds = self._wait_for_checkpoint(process)
        gaps = [self._wait_for_checkpoint(process) for _ in range(self._chance.randint(1, 3))]
        if moment == "training":
            time.sleep(self._chance.uniform(0, min(gaps)))
        else:
            _wait_until(
                lambda: _partial_files(self._run) - old_partials, process, _WRITE_POLL_SECONDS
            )

    def _wait_for_checkpoint(self, process: subprocess.Popen) -> float:
        before = newest_checkpoint(self._run)
        return _wait_until(lambda: newest_checkpoint(self._run) > before, process)


def _send(process: subprocess.Popen, number: int, is_to_the_job: bool) -> None:
    if is_to_the_job and process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)
    process.send_signal(number)


def _wait_until(
    condition: Callable[[], object], process: subprocess.Popen, pause: float = _POLL_SECONDS
) -> float:
    """Wait for `condition` or the end of the process, and return the seconds that it took."""
    start = time.perf_counter()
    while not condition() and process.poll() is None:
        if time.perf_counter() - start > _PATIENCE_SECONDS:
            raise MeasurementError(f"The run hung for {_PATIENCE_SECONDS} s: {process.args}")
        time.sleep(pause)
    return time.perf_counter() - start
