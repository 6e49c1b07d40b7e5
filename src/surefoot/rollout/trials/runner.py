"""The trial runner."""

import gc
import logging
import math
import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Generic, Self, TypeVar

from surefoot.core.processes.child import serve
from surefoot.core.processes.signals import Signals, stopping_cleanly
from surefoot.core.processes.supervisor import Supervisor
from surefoot.native.lowering import object_cache
from surefoot.rollout.trials.failures import Failure
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.rollout.trials.ray.processes import RayProcesses
from surefoot.rollout.workers.ray.connection import connection
from surefoot.rollout.workers.shipping import pack, unpack
from surefoot.runs.folder import RunFolder

logger = logging.getLogger("surefoot")
Job = TypeVar("Job")
Result = TypeVar("Result")
_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_BETWEEN_STOPS = 1
_SECONDS_TO_DIE = 10


class TrialRunner(ExitStack, Generic[Job, Result]):
    """Calls `work` on jobs: in this process, or in `at_once` others. Use it in a `with`.

    `work` is sent to each process once, and may hold the user's code and data. A job and its
    result are small values that `pickle` takes, and neither is None. A process that has no job
    left gets `seconds_to_quit` to end.

    A process starts only when it is needed. It keeps its compiled programs, so only its first job
    of a kind waits for the compiler.

    With a `cluster`, the processes are on its nodes, and a job whose process is lost is begun
    again. The run's folder that it has by `folder_of` goes with it, and comes back as it is saved.
    """

    def __init__(
        self,
        work: Callable[[Job], Result],
        at_once: int,
        seconds_to_quit: float = 1,
        cluster: Cluster | None = None,
        folder_of: Callable[[Job], RunFolder | None] = lambda job: None,
    ) -> None:
        super().__init__()
        self._work, self._at_once, self._seconds_to_quit = work, at_once, seconds_to_quit
        self._cluster, self._folder_of = cluster, folder_of
        self._signals, self._is_in_process = Signals(), at_once <= 1 and not cluster
        self._children: Supervisor | RayProcesses = Supervisor()
        self._running: dict[int, Job] = {}  # By the number of their process.
        if not self._is_in_process:
            level, keeps_traces = logger.getEffectiveLevel(), object_cache.keeps_traces
            self._make_server = partial(_Server, pack(work), level, keeps_traces)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(stopping_cleanly())
            if not self._is_in_process:
                stack.enter_context(self._signals)
                if cluster := self._cluster:
                    stack.enter_context(connection(cluster.settings, self._at_once))
                    self._children = RayProcesses(cluster, self._make_server, self._folder_of)
                stack.callback(self._end_processes)
            self.push(stack.pop_all())
        return self

    def _end_processes(self) -> None:
        self._children.close(0 if self._running else self._seconds_to_quit)

    def run(
        self,
        jobs: Iterable[Job | None],
        deadline: float = math.inf,
        on_poll: Callable[[Collection[Job]], None] = lambda running: None,
    ) -> Iterator[tuple[Job, Result | Failure]]:
        """Each job with its outcome, as it ends. A signal stops the running jobs, and is raised.

        A job is taken only when it can start, so it may depend on the outcomes so far. None in its
        place means that the next job must wait for a running one. At `deadline`, by
        `time.monotonic`, those that have not ended are given up. While this process waits,
        `on_poll` is often shown the running jobs.
        """
        waiting = iter(jobs)
        if self._is_in_process:
            while time.monotonic() < deadline and (job := next(waiting, None)) is not None:
                yield job, _attempt(self._work, job)
            return
        signals, next_stop = self._signals, time.monotonic()
        while time.monotonic() < deadline:
            self._submit(waiting)
            if not self._running:
                break
            on_poll(self._running.values())
            yield from self._collect()
            if signals.stop and time.monotonic() >= next_stop:
                # More than once, since a process that is still starting lets it pass.
                next_stop = time.monotonic() + _SECONDS_BETWEEN_STOPS
                self._pass_on(signal.SIGTERM)
            if signals.wants_checkpoint:
                signals.wants_checkpoint = False
                self._pass_on(signal.SIGUSR1)
        signals.exit_unless_ctrl_c()
        if signals.stop:
            raise KeyboardInterrupt

    def _submit(self, waiting: Iterator[Job | None]) -> None:
        """Give a job to each idle process."""
        for index in range(self._at_once):
            if index in self._running:
                continue
            if self._signals.stop or (job := next(waiting, None)) is None:
                return
            if isinstance(self._children, Supervisor) and index not in self._children:
                self._children.start(index, partial(serve, self._make_server))
            self._running[index] = job
            self._children.send(index, job)

    def _collect(self) -> Iterator[tuple[Job, Result | Failure]]:
        """The jobs that have ended. A process that dies during a stop is no failure."""
        for index, outcome in self._children.receive(_SECONDS_BETWEEN_POLLS):
            job = self._running.pop(index, None)
            if outcome is None:
                fate = self._children.end(index, _SECONDS_TO_DIE)
                outcome = None if self._signals.stop else Failure(f"Its process {fate}.")
            if job is not None and outcome is not None:
                yield job, outcome

    def _pass_on(self, number: signal.Signals) -> None:
        for index in self._running:
            self._children.send(index, number)


class _Server:
    """A child process's side. Its log messages begin with the job's name."""

    def __init__(self, packed_work: bytes, log_level: int, keeps_traces: bool) -> None:
        object_cache.keeps_traces = keeps_traces
        gc.disable()  # Unpacking imports JAX, whose objects take a second to search.
        self._work, self._handler = unpack(packed_work), logging.StreamHandler()
        gc.freeze()
        gc.enable()
        logger.addHandler(self._handler)
        logger.setLevel(log_level)

    def answer(self, job: object) -> object:
        named = logging.Formatter("%(job)s: %(message)s", defaults={"job": job})
        self._handler.setFormatter(named)
        return _attempt(self._work, job)


def _attempt(work: Callable[[Job], Result], job: Job) -> Result | Failure:
    """Do a job. A signal is no failure, and is raised."""
    try:
        with stopping_cleanly():
            return work(job)
    except Exception as error:
        return Failure.of(error)
