"""Evaluation during training: when it is due, and which policy has been best."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surefoot.config.seeds import derive_seed
from surefoot.learning.bound_algorithm import Weights
from surefoot.loops.history import measure_column
from surefoot.policies.evaluation import Evaluation, metrics
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.training.build import RunParts

logger = logging.getLogger("surefoot")


class PeriodicEvaluation:
    """Every evaluation plays the same episodes, so that two policies compare fairly."""

    def __init__(self, parts: RunParts) -> None:
        self._envs, self._bound, self._history = parts.evaluation_envs, parts.bound, parts.history
        self._settings = parts.settings
        self.last_step = 0
        self.best: Weights | None = None
        self.best_step, self._best_score = 0, 0.0

    @property
    def next_step(self) -> int:
        """The step from which the next one is due."""
        every = self._settings.eval.every
        if self._envs is None or self._envs.only_at_end:
            return sys.maxsize
        return (self.last_step // every + 1) * every

    @property
    def is_behind(self) -> bool:
        """Whether training has gone on since the last one."""
        return self._envs is not None and self.last_step < self._history.step

    def run(
        self,
        weights: Weights,
        videos: Path | None,
        between_steps: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Evaluate the present policy, log it, and keep it if it is the best so far."""
        assert self._envs is not None
        evaluator, settings, step = self._envs.open(), self._settings, self._history.step
        seed = derive_seed(settings.seed, "eval") // 2  # With room to count up.
        first_episode_only = iter([videos and videos / f"eval-{step:010d}.mp4"])
        evaluator.watch.record(lambda: next(first_episode_only, None))
        try:
            sizes = settings.eval.episodes, settings.eval.steps
            result = evaluator.run(weights, seed, *sizes, between_steps=between_steps)
        finally:
            evaluator.watch.finish()
        row = {
            "step": step,
            "mean": result.mean,
            "median": result.median,
            "std": result.std,
            "min": min(result.returns),
            "max": max(result.returns),
            "episodes": len(result.returns),
        }
        measures = {measure_column(key): value for key, value in result.info.items()}
        self._history.tables["evals"].append(row | measures)
        self.last_step = step

        score = metrics(result).get(settings.eval.metric)
        sign = 1 if settings.eval.mode == "max" else -1
        if score is None:
            logger.warning("The evaluation's info had no '%s' to judge by.", settings.eval.metric)
        elif self.best is None or sign * score >= sign * self._best_score:
            self.best, self.best_step, self._best_score = weights, step, score
        return result

    def snapshot(self) -> dict[str, Any]:
        """All of its state."""
        return {
            "last_step": self.last_step,
            "best": self.best and to_named(self.best),
            "best_step": self.best_step,
            "best_score": self._best_score,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self.last_step, best = snapshot["last_step"], snapshot["best"]
        self.best = best and from_named(self._bound.weight_shapes, best, "The checkpoint")
        self.best_step, self._best_score = snapshot["best_step"], snapshot["best_score"]
