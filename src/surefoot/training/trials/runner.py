"""The trial runner."""

import math
import signal
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any, Generic, Self

from surefoot.core.processes.signals import Signals, stopping_cleanly
from surefoot.training.trials.failures import Failure, Job, Result, attempt
from surefoot.training.trials.processes import LocalProcesses

_SECONDS_BETWEEN_POLLS = 0.1
_SECONDS_BETWEEN_STOPS = 1


class TrialRunner(Generic[Job, Result]):
    """Calls `work` on jobs: in this process, or in `at_once` others. Use it in a `with`.

    `work` is sent to each process once, and may hold the user's code and data. A job and its
    result are small values that `pickle` takes, and neither is None. A process that has no job
    left gets `seconds_to_quit` to end.
    """

    def __init__(
        self, work: Callable[[Job], Result], at_once: int, seconds_to_quit: float = 1
    ) -> None:
        self._work, self._at_once = work, at_once
        self._executor = LocalProcesses(work, seconds_to_quit) if at_once > 1 else None
        self._signals, self._stack = Signals(), ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(stopping_cleanly())
        if self._executor:
            self._stack.enter_context(self._signals)
            self._stack.enter_context(closing(self._executor))
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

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
        if self._executor:
            yield from self._run_on(self._executor, waiting, deadline, on_poll)
            return
        while time.monotonic() < deadline and (job := next(waiting, None)) is not None:
            yield job, attempt(self._work, job)

    def _run_on(
        self,
        executor: LocalProcesses[Job, Result],
        waiting: Iterator[Job | None],
        deadline: float,
        on_poll: Callable[[Collection[Job]], None],
    ) -> Iterator[tuple[Job, Result | Failure]]:
        signals, next_stop = self._signals, time.monotonic()
        while time.monotonic() < deadline:
            while len(executor.running) < self._at_once and not signals.stop:
                if (job := next(waiting, None)) is None:
                    break
                executor.submit(job)
            if not executor.running:
                break
            on_poll(executor.running)
            for ended, outcome in executor.collect(_SECONDS_BETWEEN_POLLS):
                if not (signals.stop and isinstance(outcome, Failure) and outcome.is_death):
                    yield ended, outcome
            if signals.stop and time.monotonic() >= next_stop:
                # More than once, since a process that is still starting lets it pass.
                next_stop = time.monotonic() + _SECONDS_BETWEEN_STOPS
                executor.signal(signal.SIGTERM)
            if signals.wants_checkpoint:
                signals.wants_checkpoint = False
                executor.signal(signal.SIGUSR1)
        signals.exit_unless_ctrl_c()
        if signals.stop:
            raise KeyboardInterrupt
