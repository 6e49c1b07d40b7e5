"""Running an evaluation so that a signal or a deadline can break in."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from surefoot.core.processes.signals import Abandoned, Signals
from surefoot.policy.evaluation.results import Evaluation
from surefoot.training.session.periodic_evaluation import OutOfTime
from surefoot.training.session.state import RunState
from surefoot.training.session.storage import Storage

logger = logging.getLogger("surefoot")
_SECONDS_OF_A_QUICK_EVALUATION = 2.0


class Attempts:
    """Runs a session's evaluations. One that is broken off leaves the run as it was.

    `deadline` is by `time.monotonic`.
    """

    def __init__(
        self, state: RunState, storage: Storage | None, signals: Signals, deadline: float
    ) -> None:
        self._state, self._storage = state, storage
        self._signals, self._deadline = signals, deadline
        self.is_past_deadline = False

    def run(self, evaluate: Callable[[Callable[[], None]], Evaluation | None]) -> Evaluation | None:
        """Call `evaluate` with a function to call between steps; again, after a checkpoint.

        Gives None after a stop. The resumed run then begins with that evaluation.
        """
        if self.is_past_deadline:
            return None
        signals, storage = self._signals, self._storage
        evaluations, log = self._state.evaluations, self._state.history.tables["evals"]
        # Compiling alone may have passed the deadline, and a quick evaluation is still worth it.
        deadline = max(self._deadline, time.monotonic() + _SECONDS_OF_A_QUICK_EVALUATION)
        before, n_rows = evaluations.snapshot(), len(log)

        def between_steps() -> None:
            must_save = signals.wants_checkpoint and storage and not storage.is_saved
            self.is_past_deadline = time.monotonic() > deadline
            if signals.stop or must_save:
                raise Abandoned
            if self.is_past_deadline:
                raise OutOfTime

        while True:
            with suppress(Abandoned), signals.abandoning():
                return evaluate(between_steps)
            evaluations.restore(before)
            log.truncate(n_rows)
            if self.is_past_deadline:
                logger.warning(
                    "The time ran out before the evaluation ended. To score the policy, use "
                    "'surefoot eval' or sf.evaluate."
                )
            if signals.stop or self.is_past_deadline:
                return None
            if storage:
                storage.save()
