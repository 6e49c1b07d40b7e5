"""When a run's next evaluation is due."""

import math

import numpy as np

from surefoot.core.config.settings import MAX_COUNT
from surefoot.rollout.history import History
from surefoot.settings.schema import RunSettings, usual_eval_count

_MOST_TIME_SHARE = 0.2  # For evaluations that are due by the clock.


class EvaluationSchedule:
    """Evaluations come every `eval.every` steps.

    A run without `steps` has about as many as one with them, spread over its episodes or its time.
    """

    def __init__(self, settings: RunSettings, history: History) -> None:
        self._history, self._steps_apart = history, settings.eval.every
        self._episodes_apart, self._seconds_apart = MAX_COUNT, math.inf
        if not settings.steps and settings.has_usual_eval_interval:
            count = usual_eval_count(bool(settings.limits))
            if settings.max_episodes:
                self._episodes_apart = math.ceil(settings.max_episodes / count)
            if settings.max_seconds:
                self._seconds_apart = settings.max_seconds / count
        self._next_episode, self._next_second = self._episodes_apart, self._seconds_apart
        self.last_step = 0

    @property
    def next_step(self) -> int:
        """The step from which the next one is due."""
        history = self._history
        is_due = history.episode >= self._next_episode or history.seconds_here >= self._next_second
        if is_due and self.last_step < history.step:
            return history.step
        return (self.last_step // self._steps_apart + 1) * self._steps_apart

    @property
    def next_episode(self) -> int:
        """The episode that will make the next one due, unless that has ended already."""
        return self._next_episode if self._history.episode < self._next_episode else MAX_COUNT

    def count_from(self, step: int) -> None:
        """Take the latest evaluation to be the one at `step`."""
        self.last_step = step
        if (apart := self._episodes_apart) < MAX_COUNT:
            ended = np.count_nonzero(self._history.tables["episodes"].column("step") <= step)
            self._next_episode = (int(ended) // apart + 1) * apart

    def note_evaluation(self, began: float) -> None:
        """Count from one that has just ended, and that `began` at those `History.seconds_here`."""
        self.count_from(self._history.step)
        now = self._history.seconds_here
        self._next_second = now + max(self._seconds_apart, (now - began) / _MOST_TIME_SHARE)
