"""Evaluation under `max_calls`: mostly at the end, on as many episodes as the calls buy."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from surefoot.core.statistics import FEWEST_FOR_A_LEAD
from surefoot.envs.calls import OutOfCallsError
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.pools.env_list import EnvList
from surefoot.learning.bound_algorithm import Weights
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.results import Evaluation
from surefoot.policy.evaluation.scorer import Scorer
from surefoot.training.build import RunParts
from surefoot.training.call_budget import CallBudget
from surefoot.training.session.periodic_evaluation import (
    EPISODES_TO_BEAT_A_RULE,
    OutOfTime,
    PeriodicEvaluation,
)

logger = logging.getLogger("surefoot")
_TOO_FEW = (
    "The calls that were left bought %d episodes for each player, and judging the policy takes %d. "
    "Raise max_calls, or score it with 'surefoot eval'."
)


class CappedEvaluation(PeriodicEvaluation):
    """Evaluations that spend no call which training needs.

    One on the way is played only if all the later ones can be too. The last is a play-off as well:
    the latest policy, the best and the baseline take turns on fresh episodes while the calls last.
    """

    def __init__(self, parts: RunParts, budget: CallBudget) -> None:
        super().__init__(parts)
        self._budget = budget

    def run(
        self,
        weights: Weights,
        videos: Path | None,
        is_last: bool,
        between_steps: Callable[[], None],
    ) -> Evaluation | None:
        budget, history, settings = self._budget, self._history, self._settings
        self._final, self._latest, self._between_steps = None, None, between_steps
        if is_last:
            return self._conclude(weights, videos)
        each = settings.episodes * budget.calls_per_episode
        if settings.steps:
            each = settings.steps * budget.calls_per_step
        count = math.ceil((history.totals[0] - history.step) / settings.every)
        if self._parts.settings.baseline and not history.tables["evals"]:
            count += 1
        if count * each <= budget.spare:
            with suppress(OutOfCallsError), budget.meter.at_most(budget.spare):
                return super().run(weights, videos, is_last, between_steps)
        self._schedule.note_evaluation(history.seconds_here)
        return None

    @property
    def lacks_final_score(self) -> bool:
        return self._has_envs and self._final is None

    def score_the_best(self, between_steps: Callable[[], None]) -> Evaluation | None:
        return self.run(self._parts.loop.weights(), None, True, between_steps)

    def _conclude(self, weights: Weights, videos: Path | None) -> Evaluation | None:
        """Choose the best policy and score it. Gives the latest one's evaluation."""
        envs, meter, step = self._envs, self._budget.meter, self._history.step
        rival = self.best if self.best_step < step else None
        # A rule that is the baseline plays anyway.
        is_baseline = self._rule_is_best and envs.rule and not self._settings.baseline
        players = [weights] if rival is None or is_baseline else [weights, rival]
        scorer, before = self._open(videos), meter.used
        with meter.at_most(meter.left / 2 if envs.test_period else meter.left):
            played = self._take_turns(scorer, players, "last")
        fewest = FEWEST_FOR_A_LEAD if self._rule_is_best else 1
        if (count := len(played[0].returns) if played else 0) < fewest:
            logger.warning(_TOO_FEW, count, fewest)
        self._schedule.count_from(step)
        self._final = {}
        if not played:
            return None
        ours, score = played[0], played[-1]
        if is_baseline and (baseline := results.baseline_of(ours)):
            score = self._judged(baseline, baseline)
        if rival is None or (count >= fewest and self._wins(ours, score)):
            self.best, self.best_step, score = weights, step, ours
            self._note_best(ours, results.excess_of(ours))
        self._log(ours)
        if self._settings.final_episodes != 0:
            # Episodes that chose between two flatter the winner, so it plays others if it can.
            is_repeated = rival is not None and meter.left >= meter.used - before
            self._score_again(None if envs.test_period else score, is_repeated)
        return ours

    def _wins(self, ours: Evaluation, theirs: Evaluation) -> bool:
        """Whether ours is better: by the limits, then by score. A rule needs a clear lead."""
        if (excess := results.excess_of(ours)) != results.excess_of(theirs):
            return excess < results.excess_of(theirs)
        gap = results.gap_between(ours, theirs, self._settings.metric)
        return self._sign * gap.mean > 0 and (gap.is_clear or not self._rule_is_best)

    def _score_again(self, score: Evaluation | None, is_repeated: bool) -> None:
        """Keep the best policy's `score`, or one on other episodes."""
        assert self.best is not None
        if score is None or is_repeated:
            scorer = self._envs.open(self._envs.test_period)
            score = next(iter(self._take_turns(scorer, [self.best], "final")), score)
        if score:
            self._note_final(score)

    def _take_turns(
        self, scorer: Scorer, policies: Sequence[Weights], purpose: str
    ) -> list[Evaluation]:
        """Each one's score on the same fresh episodes, beside the baseline's; or none at all."""
        budget, rule, settings = self._budget, self._envs.rule, self._settings
        plan = self._envs.plan(purpose, self._history.step, between_steps=self._between_steps)
        players: list[Weights | Rule] = [*policies]
        if rule and not scorer.has_opponents:
            players.append(rule)
        most = max(settings.episodes, settings.final_episodes or 0)
        most = max(most, EPISODES_TO_BEAT_A_RULE) if rule else most
        size = 1 if isinstance(scorer.pool, EnvList) else scorer.pool.size
        if plan.steps:
            steps = int(budget.meter.left / budget.calls_per_step / len(players))
            plan, size = replace(plan, steps=min(plan.steps, max(steps - size, 1))), most
        rounds, cheapest = [], math.inf
        with suppress(OutOfCallsError, OutOfTime):
            for first in range(0, most, size):
                turn = replace(plan, seed=plan.seed + first, episodes=min(size, most - first))
                before = budget.meter.used
                rounds.append(
                    [
                        scorer.play_rule(own, turn)
                        if isinstance(own, Rule)
                        else scorer.play(own, turn, alone=True)
                        for own in players
                    ]
                )
                cheapest = min(cheapest, budget.meter.used - before)
                if budget.meter.left < cheapest:
                    break
        played = [results.joined(own) for own in zip(*rounds, strict=True)]
        if rule and scorer.has_opponents:
            return [self._judged(own, results.opponents_side(own)) for own in played]
        baseline = played.pop() if rule and played else None
        return [self._judged(own, baseline) for own in played]
