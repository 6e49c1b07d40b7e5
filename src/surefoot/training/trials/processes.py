"""Running jobs in processes on this machine."""

import itertools
import logging
from collections.abc import Callable, Collection
from functools import partial
from signal import Signals
from typing import Generic

from surefoot.core.processes.child import serve
from surefoot.core.processes.supervisor import Supervisor
from surefoot.rollout.workers.shipping import pack, unpack
from surefoot.training.trials.failures import Failure, Job, Result, attempt

logger = logging.getLogger("surefoot")
_SECONDS_TO_DIE = 10


class LocalProcesses(Generic[Job, Result]):
    """Processes that each do one job after another, and start only when they are needed.

    A process keeps its compiled programs, so only its first job of a kind waits for the compiler.
    """

    def __init__(self, work: Callable[[Job], Result], seconds_to_quit: float) -> None:
        self._program = partial(serve, partial(_Server, pack(work), logger.getEffectiveLevel()))
        self._children, self._seconds_to_quit = Supervisor(), seconds_to_quit
        self._jobs: dict[int, Job] = {}  # By the number of their process.

    @property
    def running(self) -> Collection[Job]:
        """The jobs that were submitted, and have not been collected."""
        return self._jobs.values()

    def submit(self, job: Job) -> None:
        """Give a job to an idle process, or to a new one."""
        index = next(index for index in itertools.count() if index not in self._jobs)
        if index not in self._children:
            self._children.start(index, self._program)
        self._jobs[index] = job
        self._children.send(index, job)

    def collect(self, seconds: float) -> list[tuple[Job, Result | Failure]]:
        """The jobs that have ended, after waiting up to `seconds` for one."""
        ended = []
        for index, outcome in self._children.receive(seconds):
            if outcome is None:
                fate = self._children.end(index, _SECONDS_TO_DIE)
                outcome = Failure(f"Its process {fate}.", is_death=True)
            if index in self._jobs:
                ended.append((self._jobs.pop(index), outcome))
        return ended

    def signal(self, number: Signals) -> None:
        """Pass a signal on to every running job."""
        for index in self._jobs:
            self._children.send(index, number)

    def close(self) -> None:
        """End the processes, at once if any job is still running."""
        self._children.close(0 if self._jobs else self._seconds_to_quit)


class _Server:
    """A child process's side. Its log messages begin with the job's name."""

    def __init__(self, packed_work: bytes, log_level: int) -> None:
        self._work, self._handler = unpack(packed_work), logging.StreamHandler()
        logger.addHandler(self._handler)
        logger.setLevel(log_level)

    def answer(self, job: object) -> object:
        named = logging.Formatter("%(job)s: %(message)s", defaults={"job": job})
        self._handler.setFormatter(named)
        return attempt(self._work, job)
