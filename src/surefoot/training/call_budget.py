"""Keeping a run within `max_calls`, whatever its steps and episodes turn out to cost."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from surefoot.envs.calls import CallMeter, OutOfCallsError, counting, current_meter
from surefoot.runs.atomic import open_to_append, remove, reporting_write_errors
from surefoot.runs.folder import RunFolder
from surefoot.settings import calls
from surefoot.training.build import RunParts

_EPISODES_TO_BEAT_A_RULE = 5.5  # For each player: the fewest that show a lead, and some to spare.
_RECENT_EPISODES = 20


@contextmanager
def capping(cap: int | None, folder: RunFolder | None, goes_on: bool) -> Iterator[None]:
    """Count the calls inside, unless there is no cap or they are counted already.

    If the run `goes_on`, those that it made before count too.
    """
    if not cap or current_meter():
        yield
        return
    if folder:
        with reporting_write_errors(folder.calls_file):
            folder.root.mkdir(parents=True, exist_ok=True)
            if not goes_on:
                remove(folder.calls_file)
            open_to_append(folder.calls_file).close()
    try:
        with counting(cap, folder.calls_file if folder else None):
            yield
    finally:
        if folder and not (folder.holds_run or folder.holds_only_race):
            with suppress(OSError):  # Bad input leaves nothing behind.
                folder.calls_file.unlink()
                folder.root.rmdir()


class CallBudget:
    """What is left of a run's calls, for training and for judging.

    The plan in `settings.calls` holds unless a step takes more calls than it seemed to, a kill has
    lost some, or episodes are too long to judge. The run and its schedules are then shortened.
    """

    def __init__(self, parts: RunParts, meter: CallMeter) -> None:
        self.meter, self._parts, self._history = meter, parts, parts.history
        self._settings = settings = parts.settings
        self._rollout, self._ahead = calls.rollout_steps(settings), calls.steps_in_flight(settings)
        self._steps = self._calls = 0  # Those of training, in this process.
        self._pending = 0  # Calls for steps that workers have yet to deliver.
        self._was_refused = False

    @property
    def calls_per_step(self) -> float:
        """The calls that a step of training has been seen to take."""
        seen = self._calls / max(self._steps + self._ahead, 1)
        return max(seen, calls.calls_per_step(self._settings))

    @property
    def calls_per_episode(self) -> float:
        """The calls that recent training episodes took. Infinite until one has ended."""
        lengths = self._history.tables["episodes"].columns["length"][-_RECENT_EPISODES:]
        return self.calls_per_step * sum(lengths) / len(lengths) if lengths else math.inf

    @property
    def _reserve(self) -> float:
        """The calls that are kept for the last evaluation."""
        settings = self._settings
        if self._parts.evaluation_envs is None:
            return 0
        players = 3 if settings.eval.baseline else 2
        needed = players * _EPISODES_TO_BEAT_A_RULE * self.calls_per_episode
        is_worth_keeping = settings.improve and needed <= (settings.max_calls or 0) / 2
        return max(calls.judging_calls(settings) / 2, needed if is_worth_keeping else 0)

    @property
    def _affordable(self) -> float:
        """How many more steps training could take."""
        if not calls.is_length_capped(self._settings):
            return math.inf
        left = self.meter.left + self._pending - self._reserve
        return left // self.calls_per_step - self._ahead

    @property
    def _wanted(self) -> float:
        return max(self._history.totals[0] - self._history.step, 0)

    @property
    def last_start(self) -> float:
        """The step beyond which no rollout may begin."""
        return self._history.step + self._affordable - self._rollout

    @property
    def is_spent(self) -> bool:
        """Whether training must end here."""
        is_last = self._parts.loop.settled and self._history.step > self.last_start
        return is_last or self._was_refused

    @property
    def spare(self) -> float:
        """The calls that neither the rest of training nor the last evaluation needs."""
        if not calls.is_length_capped(self._settings):
            return self.meter.left - self._reserve
        return (self._affordable - self._wanted) * self.calls_per_step

    @contextmanager
    def training(self) -> Iterator[None]:
        """Count the calls of one advance of the loop. A refused step ends training quietly."""
        history, step, used = self._history, self._history.step, self.meter.used
        history.affordable_steps = max(step + self._affordable, 1)
        try:
            with self.meter.at_most(self.meter.left - self._reserve):
                yield
        except OutOfCallsError:
            self._was_refused = True
        self._pending += self.meter.used - used
        if history.step > step:
            self._steps += history.step - step
            self._calls, self._pending = self._calls + self._pending, 0

    def resume(self) -> None:
        """Take up a restored history. Episodes are replayed only if training has calls for it."""
        history, meter = self._history, self.meter
        if calls.is_length_capped(self._settings):  # It may have had no cap, or lost its count.
            meter.spend(min(max(history.step - meter.used, 0), meter.left))
        unfinished = history.step - sum(history.tables["episodes"].columns["length"])
        if not self._wanted or self._affordable < 2 * unfinished:
            self._parts.loop.replay_obstacle = "max_calls leaves too few calls to replay them"
