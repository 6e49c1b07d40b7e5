"""Evaluation during training: its log, which policy has been best, and how good that one is."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.processes.signals import Abandoned
from surefoot.core.statistics import paired_gap
from surefoot.kit.maths.keys import key_data
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.teams import weight_shapes
from surefoot.policy.estimation.estimate import Estimate
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.results import Criteria, Evaluation, each_episode, metrics
from surefoot.policy.evaluation.scorer import Scorer
from surefoot.runs.logs.tables import measure_column
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.training.build import RunParts
from surefoot.training.evaluation_envs import EvaluationEnvs
from surefoot.training.session.evaluation_schedule import EvaluationSchedule
from surefoot.training.session.overfitting import evidence_of_overfitting

ONLY_THE_FINAL_POLICY = {
    "eval.final_episodes": 0,
    "eval.baseline": None,
    "eval.final_env_kwargs": None,
}
"""For a trial, whose best policy nobody will use."""
MOST_FRESH_EPISODES = 100
EPISODES_TO_BEAT_A_RULE = 30  # At most, where the run's share of steps would allow fewer.
# Of the steps that training took: the most for a play-off, and for the best policy's score.
PLAY_OFF_SHARE, _FINAL_SHARE = 0.1, 0.05


class OutOfTime(Abandoned):
    """An evaluation has reached its deadline."""


class PeriodicEvaluation:
    """A run's evaluations. All play the same episodes, so that two policies compare fairly."""

    def __init__(self, parts: RunParts) -> None:
        self._parts, self._history = parts, parts.history
        self._has_envs = parts.evaluation_envs is not None
        self._settings, self._criteria = parts.settings.eval, Criteria.of(parts.settings)
        self._schedule = EvaluationSchedule(parts.settings, parts.history)
        self._sign = 1 if self._settings.mode == "max" else -1
        self._between_steps: Callable[[], None] = lambda: None
        self._latest: Evaluation | None = None
        self.best: Weights | None = None
        self.best_step, self._best_score, self._best_excess = 0, 0.0, 0.0
        self._best_episodes: list[float] = []
        self._final: dict[str, Any] | None = None
        self.estimate: Estimate | None = None  # From the log, where there is no simulator.
        if parts.settings.improve and self._has_envs:  # Any untrained weights act as the rule does.
            state, normaliser = parts.bound.init(key_data(0))
            self.best = Weights(state.policy, normaliser)

    @property
    def _envs(self) -> EvaluationEnvs:
        assert self._parts.evaluation_envs is not None
        return self._parts.evaluation_envs

    @property
    def _rule_is_best(self) -> bool:
        return bool(self._parts.settings.improve) and self.best_step == 0

    @property
    def next_due(self) -> tuple[int, int]:
        """The step and the episode at which an evaluation falls due, whichever comes first."""
        if not self._has_envs or self._envs.only_at_end:
            return MAX_COUNT, MAX_COUNT
        return self._schedule.next_step, self._schedule.next_episode

    @property
    def is_due(self) -> bool:
        """Whether it is time for an evaluation."""
        return self.is_behind and self._history.step >= self.next_due[0]

    @property
    def is_behind(self) -> bool:
        """Whether training has gone on since the last evaluation."""
        return self._has_envs and self._schedule.last_step < self._history.step

    @property
    def current(self) -> Evaluation | None:
        """The present policy's evaluation, if this process has played it."""
        return None if self.is_behind else self._latest

    def run(
        self,
        weights: Weights,
        videos: Path | None,
        is_last: bool,
        between_steps: Callable[[], None],
    ) -> Evaluation | None:
        """Evaluate the present policy, log it, and keep it if it is the best so far."""
        history, self._between_steps = self._history, between_steps
        self._open(videos)
        began = history.seconds_here
        result = self._play(weights)
        history.check_info_keys()
        result = self._judged(result, self._envs.baseline(between_steps))
        if self.best is not None and not self._best_episodes:
            self._score_the_rule(self.best, is_last)
        excess = self._excess(weights, result, is_last)
        # The limits count before the score.
        if (
            self.best is None
            or excess < self._best_excess
            or (excess == self._best_excess and self._beats(self.best, weights, result, is_last))
        ):
            self.best, self.best_step, self._final = weights, history.step, None
            self._note_best(result, excess)
        self._log(result)
        self._schedule.note_evaluation(began)
        return result

    def _open(self, videos: Path | None) -> Scorer:
        scorer, step = self._envs.open(), self._history.step
        first_episode_only = iter([videos and videos / f"eval-{step:010d}.mp4"])
        scorer.watch.record(lambda: next(first_episode_only, None))
        return scorer

    def _log(self, result: Evaluation) -> None:
        self._history.append("evals", _row(self._history.step, result))
        self._latest = result

    def _note_best(self, result: Evaluation, excess: float) -> None:
        self._best_score, self._best_excess = metrics(result)[self._settings.metric], excess
        self._best_episodes = each_episode(result, self._settings.metric).tolist()

    def _score_the_rule(self, weights: Weights, is_last: bool) -> None:
        """Score the first best policy. If it is the baseline, it has played these episodes."""
        played = None if self._settings.baseline else self._envs.baseline(self._between_steps)
        result = self._judged(played) if played else self._play(weights)
        self._note_best(result, self._excess(weights, result, is_last))

    def _play(self, weights: Weights, *purpose: int | str) -> Evaluation:
        plan = self._envs.plan(*purpose, between_steps=self._between_steps)
        return self._judged(self._envs.open().play(weights, plan))

    def _judged(self, result: Evaluation, baseline: Evaluation | None = None) -> Evaluation:
        result = results.judged(result, self._criteria, self._history.info_keys, baseline)
        self._history.info_keys |= results.keys_given(result)
        return result

    def _rounds(self, result: Evaluation, is_last: bool, players: int) -> int:
        """How many more evaluations like this one the run can afford. The last gets one or more."""
        steps = self._history.step if is_last else self._history.step - self._schedule.last_step
        affordable = PLAY_OFF_SHARE * steps / (players * sum(result.lengths))
        rounds = int(min(affordable, MOST_FRESH_EPISODES / len(result.returns)))
        return max(rounds, 1) if is_last else rounds

    def _excess(self, weights: Weights, result: Evaluation, is_last: bool) -> float:
        """How far it is over the limits. Where luck could decide that, it plays more episodes."""
        played = result
        for number in range(self._rounds(result, is_last, 1) if self._criteria.limits else 0):
            if all(own.is_clear for own in results.standings_of(played)):
                break
            more = self._play(weights, "limits", self._history.step, number)
            before, played = played, self._judged(results.joined([played, more]))
            if results.distinct_episodes(played) == results.distinct_episodes(before):
                break  # The env has no more to show.
        return results.excess_of(played)

    def _beats(self, best: Weights, weights: Weights, result: Evaluation, is_last: bool) -> bool:
        """Whether `weights`, which scored `result`, should replace the best policy.

        Where luck could explain the gap, both play fresh episodes, and only those count.
        A rule that is being improved gives way only to a clear lead on fresh ones.
        """
        metric, step = self._settings.metric, self._history.step
        is_ahead = self._sign * metrics(result)[metric] >= self._sign * self._best_score
        scores, ids = each_episode(result, metric), results.identities(result)
        # The best's own identities are not kept, so its scores stand in for them.
        its_ids = [] if None in ids else self._best_episodes
        gap = paired_gap(scores, np.array(self._best_episodes), ids, its_ids)
        rounds = self._rounds(result, is_last, 2)
        if self._rule_is_best:
            if gap.is_tie or (gap.is_clear and not is_ahead):
                return False
            if gap.is_clear or is_last:  # This may be the only chance that it gets.
                rounds = max(rounds, math.ceil(EPISODES_TO_BEAT_A_RULE / len(scores)))
        elif self._settings.final_episodes == 0 or gap.is_tie or gap.is_clear:
            return is_ahead
        ours, its, distinct = [], [], 0
        for number in range(rounds):
            ours.append(self._play(weights, "play-off", step, number))
            its.append(self._play(best, "play-off", step, number))
            gap = results.gap_between(results.joined(ours), results.joined(its), metric)
            before, distinct = distinct, gap.distinct
            if gap.is_clear or (distinct == before and not self._rule_is_best):
                break
        if self._rule_is_best:
            return bool(distinct) and gap.is_clear and self._sign * gap.mean > 0
        return self._sign * gap.mean >= 0 if distinct else is_ahead

    @property
    def lacks_final_score(self) -> bool:
        """Whether the best policy has yet to play fresh episodes, or its baseline has."""
        if self.best is None or not self._has_envs or self._settings.final_episodes == 0:
            return False
        return self._final is None or (bool(self._envs.rule) and not self._final["baseline"])

    def score_the_best(self, between_steps: Callable[[], None]) -> Evaluation | None:
        """Score the best policy on episodes that had no part in choosing it."""
        assert self.best is not None
        settings, history = self._settings, self._history
        lengths = history.tables["episodes"].column("length")[-MOST_FRESH_EPISODES:]
        affordable = int(_FINAL_SHARE * history.step / lengths.mean()) if len(lengths) else 0
        usual = max(min(affordable, MOST_FRESH_EPISODES), settings.episodes)
        # Beyond a rough score, more episodes only pay in a comparison or a test.
        is_verdict = self._envs.rule or self._envs.test_period
        episodes = settings.final_episodes or (usual if is_verdict else settings.episodes)
        plan = self._envs.plan("final", self.best_step, between_steps=between_steps)
        plan = replace(plan, episodes=episodes)
        result = self._envs.open(self._envs.test_period).score_with_baseline(self.best, plan)
        self._note_final(result)
        with suppress(Abandoned):  # If time runs out now, the score stands.
            if evidence := evidence_of_overfitting(self._parts, self.best, result, plan):
                self._note_final(result, evidence=evidence)
        return result

    def _note_final(self, result: Evaluation, **more: dict[str, float]) -> None:
        baseline = results.baseline_of(result)
        theirs = baseline and results.to_rows(baseline)
        self._final = {"policy": results.to_rows(result), "baseline": theirs, **more}

    @property
    def final_score(self) -> Evaluation | None:
        """The best policy's score on fresh episodes, once it has one."""
        if not self._final:
            return None
        ours, theirs = self._final["policy"], self._final["baseline"]
        score = self._judged(results.from_rows(ours), results.from_rows(theirs) if theirs else None)
        return replace(score, _evidence=self._final.get("evidence", {}))

    def snapshot(self) -> dict[str, Any]:
        """All of its state."""
        return {
            "last_step": self._schedule.last_step,
            "best": self.best and to_named(self.best),
            "best_step": self.best_step,
            "best_score": self._best_score,
            "best_episodes": self._best_episodes,
            "best_excess": self._best_excess,
            "final": self._final,
            "logged": None,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """The inverse of `snapshot`."""
        self._schedule.count_from(snapshot["last_step"])
        best, self._latest = snapshot["best"], None
        self.best = best and from_named(weight_shapes(self._parts.bounds), best, "The checkpoint")
        self.best_step, self._best_score = snapshot["best_step"], snapshot["best_score"]
        self._best_episodes, self._final = snapshot["best_episodes"], snapshot["final"]
        self._best_excess = snapshot["best_excess"]


def _row(step: int, result: Evaluation) -> dict[str, float]:
    """An evaluation's row of `evals.csv`."""

    def measures(own: Evaluation) -> dict[str, float]:
        cells = {measure_column(key): value for key, value in own.info.items()}
        if results.criteria_of(result).metric == "length":
            cells["length"] = metrics(own)["length"]
        return cells

    row = {"step": step, "mean": result.mean, "median": result.median, "std": result.std}
    row |= {"min": min(result.returns), "max": max(result.returns)}
    row |= {"episodes": len(result.returns)} | measures(result)
    if baseline := results.baseline_of(result):
        cells = {"mean": baseline.mean} | measures(baseline)
        row |= {f"baseline_{column}": value for column, value in cells.items()}
    return row
