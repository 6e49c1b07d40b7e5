"""Evaluation with no simulator: estimating each policy's reward from the run's own log."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.seeds import derive_seed
from surefoot.learning.bound_algorithm import Weights
from surefoot.policy.estimation.estimate import Estimate, EvaluationFromLog
from surefoot.policy.estimation.estimator import Estimator
from surefoot.policy.estimation.log import Steps
from surefoot.policy.trained import Trained
from surefoot.training.build import RunParts
from surefoot.training.session.periodic_evaluation import PeriodicEvaluation


class LoggedEvaluation(PeriodicEvaluation):
    """Keeps the policy that the log speaks best for. One that it cannot judge is never kept.

    Checkpoints hold the log, so that resuming needs no file.
    """

    def __init__(self, parts: RunParts) -> None:
        super().__init__(parts)
        self._steps = parts.logged_steps
        self._estimator: Estimator | None = None

    @property
    def next_due(self) -> tuple[int, int]:
        return self._schedule.next_step if self._steps else MAX_COUNT, MAX_COUNT

    @property
    def is_behind(self) -> bool:
        return bool(self._steps) and self._schedule.last_step < self._history.step

    def run(
        self,
        weights: Weights,
        videos: Path | None,
        is_last: bool,
        between_steps: Callable[[], None],
    ) -> EvaluationFromLog:
        settings, history, began = self._parts.settings, self._history, self._history.seconds_here
        between_steps()
        if self._estimator is None:
            seed = derive_seed(settings.seed, "estimate")
            self._estimator = Estimator(Steps(**self._steps), self._parts.bound.spaces, seed)
        policy = Trained(settings, self._parts.bound, weights, history.step)
        found = self._estimator.estimate(policy, greedy=True)
        if found.mean is not None and found.low is not None and found.high is not None:
            # A standard error is held against it, so that a wild guess does not win.
            score = self._sign * found.mean - (found.high - found.low) / 4
            if self.best is None or score >= self._best_score:
                self.best, self.best_step, self._best_score = weights, history.step, score
        if self.best is None or self.best_step == history.step:
            self.estimate = found
        self._schedule.note_evaluation(began)
        return EvaluationFromLog([], [], {}, estimate=found)

    def snapshot(self) -> dict[str, Any]:
        estimate = self.estimate and asdict(self.estimate)
        return super().snapshot() | {"logged": {"steps": dict(self._steps), "estimate": estimate}}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if logged := snapshot["logged"]:
            self._steps = logged["steps"]
            self.estimate = logged["estimate"] and Estimate(**logged["estimate"])
