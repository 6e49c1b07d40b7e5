"""Evaluation during training: when it is due, which policy has been best, and how good that is."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.learning.bound_algorithm import Weights
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.repeats import FEWEST_TO_BE_DETERMINISTIC, distinct_gaps
from surefoot.policy.evaluation.results import Evaluation, each_episode, identities, metrics
from surefoot.runs.logs.tables import measure_column
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.settings.schema import RunSettings, usual_eval_count
from surefoot.training.build import RunParts

ONLY_THE_FINAL_POLICY = {"eval.final_episodes": 0, "eval.baseline": None}
"""For a trial, whose best policy nobody will use."""
MOST_FRESH_EPISODES = 100
# Of the steps that training took: the most for a play-off, and for the best policy's score.
PLAY_OFF_SHARE, _FINAL_SHARE = 0.1, 0.05
_MOST_TIME_SHARE = 0.2  # For evaluations that are due by the clock.
_FEWEST_TO_BE_CLEAR, _ERRORS_TO_BE_CLEAR = 5, 2.5


class PeriodicEvaluation:
    """Every evaluation plays the same episodes, so that two policies compare fairly."""

    def __init__(self, parts: RunParts) -> None:
        self._envs, self._bound, self._history = parts.evaluation_envs, parts.bound, parts.history
        self._settings = parts.settings.eval
        self._run_settings = parts.settings
        self._best_excess = 0.0
        self._sign = 1 if self._settings.mode == "max" else -1
        self.last_step = 0
        self._next_second = self._seconds_apart = _seconds_apart(parts.settings)
        self.best: Weights | None = None
        self.best_step, self._best_score, self._best_episodes = 0, 0.0, list[float]()
        self._final: dict[str, Any] | None = None

    @property
    def next_step(self) -> int:
        """The step from which the next one is due."""
        every = self._settings.every
        if self._envs is None or self._envs.only_at_end:
            return sys.maxsize
        if self._history.seconds_here >= self._next_second and self.is_behind:
            return self._history.step
        return (self.last_step // every + 1) * every

    @property
    def is_behind(self) -> bool:
        """Whether training has gone on since the last one."""
        return self._envs is not None and self.last_step < self._history.step

    def run(
        self,
        weights: Weights,
        videos: Path | None,
        is_last: bool,
        between_steps: Callable[[], None],
    ) -> Evaluation:
        """Evaluate the present policy, log it, and keep it if it is the best so far."""
        assert self._envs is not None
        evaluator, settings, step = self._envs.open(), self._settings, self._history.step
        began = self._history.seconds_here
        first_episode_only = iter([videos and videos / f"eval-{step:010d}.mp4"])
        evaluator.watch.record(lambda: next(first_episode_only, None))
        try:
            result = self._play(weights, (), between_steps)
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
        self._history.check_info_keys()
        if baseline := self._envs.baseline(between_steps):
            baseline = self._judged(baseline)
            result = results.against(result, baseline)
        row |= self._measure_cells(result)
        if baseline:
            cells = {"mean": baseline.mean} | self._measure_cells(baseline)
            row |= {f"baseline_{column}": value for column, value in cells.items()}

        score = metrics(result)[settings.metric]
        excess = self._takes_the_lead(weights, result, is_last, between_steps)
        if excess is not None:
            self.best, self.best_step, self._best_score = weights, step, score
            self._best_excess = excess
            self._best_episodes = each_episode(result, settings.metric).tolist()
            self._final = None
        self._history.append("evals", row)
        self.last_step, now = step, self._history.seconds_here
        self._next_second = now + max(self._seconds_apart, (now - began) / _MOST_TIME_SHARE)
        return result

    def _measure_cells(self, result: Evaluation) -> dict[str, float]:
        cells = {measure_column(key): value for key, value in result.info.items()}
        if self._settings.metric == "length":
            cells["length"] = metrics(result)["length"]
        return cells

    def _judged(self, result: Evaluation) -> Evaluation:
        seen, settings = self._history.info_keys, self._run_settings
        seen |= results.keys_given(result)
        return results.judged(result, settings, settings.log.info, seen)

    def _play(
        self, weights: Weights, purpose: tuple[Any, ...], between_steps: Callable[[], None]
    ) -> Evaluation:
        assert self._envs is not None
        sizes = self._settings.episodes, self._settings.steps
        seed = self._envs.first_seed(*purpose)
        evaluator = self._envs.open()
        return self._judged(evaluator.run(weights, seed, *sizes, between_steps=between_steps))

    def _takes_the_lead(self, *contest: Any) -> float | None:
        """Its excess over the limits, if it is the new best. The limits count before the score."""
        excess = self._excess(*contest)
        if self.best is not None and excess != self._best_excess:
            return excess if excess < self._best_excess else None
        return excess if self._beats_the_best(*contest) else None

    def _rounds(self, result: Evaluation, is_last: bool, players: int) -> int:
        """How many more evaluations like this one the run can afford."""
        step = self._history.step
        allowance = PLAY_OFF_SHARE * (step if is_last else step - self.last_step)
        rounds = allowance / (players * sum(result.lengths))
        return max(int(min(rounds, MOST_FRESH_EPISODES / len(result.returns))), is_last)

    def _excess(
        self, weights: Weights, result: Evaluation, is_last: bool, between_steps: Callable[[], None]
    ) -> float:
        """How far it is over the limits. Where luck could decide that, it plays more episodes."""
        played = result
        for number in range(
            self._rounds(result, is_last, 1) if results.standings_of(result) else 0
        ):
            if all(own.is_clear for own in results.standings_of(played)):
                break
            more = self._play(weights, ("limits", self._history.step, number), between_steps)
            before, played = played, self._judged(_joined([played, more]))
            if results.distinct_episodes(played) == results.distinct_episodes(before):
                break  # The env has no more to show.
        return sum(own.excess for own in results.standings_of(played))

    def _beats_the_best(
        self, weights: Weights, result: Evaluation, is_last: bool, between_steps: Callable[[], None]
    ) -> bool:
        """Where luck could explain the gap, both play fresh episodes, and only those count."""
        best, metric, step = self.best, self._settings.metric, self._history.step
        if best is None:
            return True
        is_ahead = self._sign * metrics(result)[metric] >= self._sign * self._best_score
        scores, ids = each_episode(result, metric), identities(result)
        # The best's own identities are not kept, so its scores stand in for them.
        its_ids = [] if None in ids else self._best_episodes
        gaps = distinct_gaps(scores, np.array(self._best_episodes), ids, its_ids)
        if self._settings.final_episodes == 0 or not gaps.any() or is_clear(gaps, len(scores)):
            return is_ahead
        gaps, ours, its = gaps[:0], [], []
        for number in range(self._rounds(result, is_last, 2)):
            ours.append(self._play(weights, ("play-off", step, number), between_steps))
            its.append(self._play(best, ("play-off", step, number), between_steps))
            before, gaps = gaps, _gaps(_joined(ours), _joined(its), metric)
            if is_clear(gaps) or len(gaps) == len(before):
                break
        return self._sign * gaps.mean() >= 0 if len(gaps) else is_ahead

    @property
    def lacks_final_score(self) -> bool:
        """Whether the best policy has yet to play fresh episodes, or its baseline has."""
        if self.best is None or self._envs is None or self._settings.final_episodes == 0:
            return False
        return self._final is None or (bool(self._envs.rule) and not self._final["baseline"])

    def score_the_best(self, between_steps: Callable[[], None]) -> Evaluation:
        """Play episodes that had no part in choosing it. Their number is settled beforehand."""
        assert self._envs is not None and self.best is not None
        settings, history, rule = self._settings, self._history, self._envs.rule
        lengths = history.tables["episodes"].column("length")[-MOST_FRESH_EPISODES:]
        affordable = int(_FINAL_SHARE * history.step / lengths.mean()) if len(lengths) else 0
        usual = max(min(affordable, MOST_FRESH_EPISODES), settings.episodes)
        # Beyond a rough score, more episodes only pay in a comparison.
        episodes = settings.final_episodes or (usual if rule else settings.episodes)
        evaluator, seed = self._envs.open(), self._envs.first_seed("final", self.best_step)
        ours = evaluator.run(
            self.best, seed, episodes, settings.steps, alone=bool(rule), between_steps=between_steps
        )
        theirs = rule and (
            results.opponents_side(ours)
            if evaluator.has_opponents
            else evaluator.run_baseline(rule, seed, episodes, between_steps=between_steps)
        )
        self._final = {
            "policy": results.to_rows(ours),
            "baseline": theirs and results.to_rows(theirs),
        }
        return ours

    @property
    def final_score(self) -> Evaluation | None:
        """What `score_the_best` found."""
        if self._final is None:
            return None
        ours, theirs = self._final["policy"], self._final["baseline"]
        baseline = self._judged(results.from_rows(theirs)) if theirs else None
        score = self._judged(results.from_rows(ours))
        return results.against(score, baseline) if baseline else score

    def snapshot(self) -> dict[str, Any]:
        """All of its state."""
        return {
            "last_step": self.last_step,
            "best": self.best and to_named(self.best),
            "best_step": self.best_step,
            "best_score": self._best_score,
            "best_episodes": self._best_episodes,
            "best_excess": self._best_excess,
            "final": self._final,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self.last_step, best = snapshot["last_step"], snapshot["best"]
        self.best = best and from_named(self._bound.weight_shapes, best, "The checkpoint")
        self.best_step, self._best_score = snapshot["best_step"], snapshot["best_score"]
        self._best_episodes, self._final = snapshot["best_episodes"], snapshot["final"]
        self._best_excess = snapshot["best_excess"]


def _seconds_apart(settings: RunSettings) -> float:
    """A run that only time ends is evaluated about as often as one that counts its steps."""
    if settings.steps or not (settings.max_seconds and settings.has_usual_eval_interval):
        return math.inf
    return settings.max_seconds / usual_eval_count(bool(settings.limits))


def _joined(played: list[Evaluation]) -> Evaluation:
    return results.from_rows([row for own in played for row in results.to_rows(own)])


def _gaps(ours: Evaluation, theirs: Evaluation, metric: str) -> np.ndarray:
    scores = each_episode(ours, metric), each_episode(theirs, metric)
    return distinct_gaps(*scores, identities(ours), identities(theirs))


def is_clear(gaps: np.ndarray, played: int = 0) -> bool:
    """Whether two policies' `distinct_gaps`, over so many episodes `played`, are more than luck."""
    if len(gaps) == 1 and played >= FEWEST_TO_BE_DETERMINISTIC:
        return bool(gaps[0])
    if len(gaps) < _FEWEST_TO_BE_CLEAR:
        return False
    return abs(gaps.mean()) > _ERRORS_TO_BE_CLEAR * gaps.std(ddof=1) / math.sqrt(len(gaps))
