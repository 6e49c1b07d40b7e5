"""Doing many jobs in processes that each take several in turn.

A process keeps its compiled programs, so only its first job of a kind waits for the compiler.
"""

import logging
import signal
import time
import traceback
from collections import deque
from collections.abc import Callable, Collection, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from surefoot.core.errors import SurefootError, is_users_fault
from surefoot.core.machine import total_memory, usable_cores
from surefoot.core.processes.child import serve
from surefoot.core.processes.signals import Signals
from surefoot.core.processes.supervisor import Supervisor
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")
Job = TypeVar("Job")
_PROCESS_BYTES = 10**9  # Python, JAX and its compiler.
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_STOPS = 1
_SECONDS_TO_QUIT = 10


@dataclass(frozen=True)
class Failure:
    """An exception, in a form that any process can read."""

    message: str
    kind: type[SurefootError] | None = None
    is_users_fault: bool = False
    trace: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """With a traceback where the user would be shown one."""
        ours, theirs = isinstance(error, SurefootError), is_users_fault(error)
        is_traced = theirs or not ours or logger.isEnabledFor(logging.DEBUG)
        return cls(
            str(error) if ours else f"{type(error).__name__}: {error}",
            type(error) if isinstance(error, SurefootError) else None,
            theirs,
            "".join(traceback.format_exception(error)) if is_traced else "",
        )

    def is_a(self, *kinds: type[SurefootError]) -> bool:
        """Whether it was one of these errors of ours."""
        return self.kind is not None and issubclass(self.kind, kinds)


def room_for(settings: RunSettings, device: str, replay_bytes: int = 0) -> int:
    """How many such runs the cores and the memory hold at once."""
    if device != "cpu" or settings.ray:
        return 1
    by_cores = usable_cores() // max(settings.workers, 1)
    each = _PROCESS_BYTES * (1 + settings.workers) + replay_bytes
    return max(min(by_cores, total_memory() // each), 1)


def in_processes(
    waiting: deque[Job],
    make_server: Callable[[], Any],
    at_once: int,
    while_waiting: Callable[[Collection[Job]], bool],
    patience: float = _SECONDS_TO_QUIT,
) -> Generator[tuple[Job, Any], None, None]:
    """Each job with its server's `answer`, or with a `Failure` if its process died.

    `while_waiting` is often shown the jobs in hand, and gives whether to go on. A process that has
    no job left gets `patience` seconds to end.
    """
    children, busy = Supervisor(), dict[int, Job]()
    next_stop = time.monotonic()
    with Signals() as signals:
        try:
            while busy or (waiting and not signals.stop):
                while waiting and not signals.stop and len(busy) < at_once:
                    if (index := min(set(range(at_once)) - busy.keys())) not in children:
                        children.start(index, partial(serve, make_server))
                    busy[index] = waiting.popleft()
                    children.send(index, busy[index])
                for index, outcome in children.receive(_SECONDS_BETWEEN_LOOKS):
                    fate = None if outcome else children.end(index, _SECONDS_TO_QUIT)
                    if (job := busy.pop(index, None)) and (outcome or not signals.stop):
                        yield job, outcome or Failure(f"its process {fate}.")
                if signals.stop and time.monotonic() >= next_stop:
                    # More than once, since a child that is still starting lets it pass.
                    next_stop = time.monotonic() + _SECONDS_BETWEEN_STOPS
                    for index in busy:
                        children.send(index, signal.SIGTERM)
                if signals.wants_checkpoint:
                    signals.wants_checkpoint = False
                    for index in busy:
                        children.send(index, signal.SIGUSR1)
                if busy and not while_waiting(busy.values()):
                    break
        finally:
            children.close(0 if busy else patience)
    signals.exit_unless_ctrl_c()
    if signals.stop:
        raise KeyboardInterrupt
