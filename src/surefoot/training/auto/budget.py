"""Dividing time and steps between the race, the winner, and its evaluations."""

import math
import time
from dataclasses import dataclass
from typing import Any

from surefoot.core.config.settings import MAX_COUNT
from surefoot.settings.schema import EvalSettings
from surefoot.training.auto.reading import Reading
from surefoot.training.session.periodic_evaluation import (
    EPISODES_TO_BEAT_A_RULE,
    MOST_FRESH_EPISODES,
    PLAY_OFF_SHARE,
)

DEFAULT_SECONDS = 120.0
_RACE_SHARE, MOST_RACE_SHARE = 0.33, 0.55
_LEAST_WINNERS_SHARE = 0.1
_MOST_ROUNDS = 3
# Roughly what it takes to start a process; to compile and score a trial; and to save and draw.
_SECONDS_TO_START, _SECONDS_AROUND_A_TRIAL, _SECONDS_TO_END = 3.0, 4.0, 2.5
_SHORTEST_TRIAL_SECONDS, _SHORTEST_TRIAL_STEPS = 2.0, 2048
_TRIAL_EPISODES, _MOST_SHARE_TO_SCORE_A_TRIAL = (5, 50), 0.1
_MOST_OVERRUN = 0.02
SECONDS_TO_LEARN_FROM_A_STEP = 5e-4  # With a gradient step for each.
_SECONDS_TO_ACT = 1e-4
_SHARE_FOR_SCARCE_STEPS = 0.6  # Of the time: for the steps and their updates.
_FEW_STEPS, _FEW_STEPS_UNDER_A_CAP = 50_000, 200_000
_SHARE_OF_CALLS_TO_SCORE_A_TRIAL = 0.005
# Of the winner's time: for the evaluations, and for the score on fresh episodes.
_ALL_EVALUATIONS_SHARE, _MOST_SHARE_FOR_AN_EPISODE, _FINAL_SHARE = 0.075, 0.03, 0.05
_SHARE_FOR_A_TRY = 0.15  # For a last evaluation that may not fit.
_EVALUATIONS, _MOST_FINAL_EPISODES = 5, 200
_EVALUATIONS_OF_A_PERIOD = 40, 50  # How many, and the most episodes in each.


@dataclass(frozen=True)
class Pace:
    """What a recipe was seen to cost, or is guessed to."""

    steps_a_second: float
    episode_steps: float
    episode_seconds: float  # In evaluation.


@dataclass(frozen=True)
class Budget:
    """The steps or the seconds, or both, that `auto` has. `began` is on the monotonic clock."""

    steps: int | None
    seconds: float | None
    began: float
    calls: int | None = None  # `max_calls`. `steps` is then no more than it leaves for training.

    @property
    def spent(self) -> float:
        """The seconds since `auto` began."""
        return time.monotonic() - self.began

    @property
    def race_deadline(self) -> float:
        """When a race that has overrun must give way to its winner."""
        return self.began + MOST_RACE_SHARE * (self.seconds or math.inf)

    @property
    def deadline(self) -> float:
        """When an evaluation must give up, however long its episodes have turned out to be."""
        return self.began + (1 + _MOST_OVERRUN) * (self.seconds or math.inf)

    @property
    def has_few_steps(self) -> bool:
        """Whether there are few steps, and time to learn from each of them."""
        steps, seconds = self.steps or math.inf, self.seconds or math.inf
        few = _FEW_STEPS_UNDER_A_CAP if self.calls else _FEW_STEPS
        return steps <= few and steps * SECONDS_TO_LEARN_FROM_A_STEP < seconds

    def likely_steps(self, reading: Reading) -> float:
        """The most steps that it leaves for training."""
        return min(self.steps or math.inf, (self.seconds or math.inf) / reading.step_seconds)

    @property
    def has_steps_to_race(self) -> bool:
        """Whether there are enough steps for two trials."""
        return _RACE_SHARE * (self.steps or math.inf) >= 2 * _SHORTEST_TRIAL_STEPS

    @property
    def seconds_to_score_a_trial(self) -> float:
        """The most seconds that the episodes which score a trial may take."""
        return _MOST_SHARE_TO_SCORE_A_TRIAL * (self.seconds or math.inf)

    def can_score_a_trial(self, reading: Reading) -> bool:
        """Whether it affords enough episodes to tell two recipes apart."""
        fewest, _ = _TRIAL_EPISODES
        if self._episodes_by_calls(reading) < fewest:
            return False
        return fewest * reading.episode_steps * reading.step_seconds < self.seconds_to_score_a_trial

    def _episodes_by_calls(self, reading: Reading) -> float:
        return _SHARE_OF_CALLS_TO_SCORE_A_TRIAL * (self.calls or math.inf) / reading.episode_steps

    def gradient_steps(self, step_seconds: float, update_seconds: float, most: int) -> int:
        """The updates for a step: in the time that few steps leave, or beside a slow one."""
        spare = 0.0
        if self.steps:
            spare = _SHARE_FOR_SCARCE_STEPS * (self.seconds or DEFAULT_SECONDS) / self.steps
        return _within(max(spare - step_seconds, step_seconds / 2) / update_seconds, 1, most)

    def room(self, at_once: int) -> int:
        """How many recipes can have a trial that means something."""
        most = max(_MOST_ROUNDS * at_once, 4)
        if self.seconds:
            shortest = _SHORTEST_TRIAL_SECONDS + _SECONDS_AROUND_A_TRIAL
            most = min(most, at_once * int(self._seconds_to_race / shortest))
        if self.steps:
            most = min(most, int(_RACE_SHARE * self.steps / _SHORTEST_TRIAL_STEPS))
        return most

    @property
    def _seconds_to_race(self) -> float:
        return _RACE_SHARE * (self.seconds or 0) - _SECONDS_TO_START

    def for_a_trial(self, n_trials: int, at_once: int) -> dict[str, Any]:
        """The settings that end a trial."""
        seconds = self._seconds_to_race / math.ceil(n_trials / at_once) - _SECONDS_AROUND_A_TRIAL
        return {
            "steps": self.steps and int(_RACE_SHARE * self.steps / n_trials),
            "max_seconds": self.seconds and max(seconds, _SHORTEST_TRIAL_SECONDS),
        }

    def episodes_for_a_trial(self, reading: Reading) -> int:
        """The episodes that score a trial: a hundredth of the time, or a second's worth."""
        seconds, (fewest, most) = max((self.seconds or 0) / 100, 1), _TRIAL_EPISODES
        by_time = seconds / (reading.episode_steps * reading.step_seconds)
        return _within(min(by_time, self._episodes_by_calls(reading)), fewest, most)

    @property
    def _seconds_for_the_winner(self) -> float:
        assert self.seconds is not None
        return max(self.seconds - self.spent, _LEAST_WINNERS_SHARE * self.seconds)

    def for_a_capped_winner(
        self, steps_spent: int, judging_calls: int, reading: Reading
    ) -> dict[str, Any]:
        """The settings that end a run whose evaluations take what calls it has left."""
        ending: dict[str, Any] = {"steps": max((self.steps or 0) - steps_spent, 1)}
        if self.seconds:
            left = self._seconds_for_the_winner
            call = max(reading.step_seconds, reading.rule_seconds) + _SECONDS_TO_ACT
            judging = min(judging_calls * call, judging_calls / (self.calls or 1) * left)
            ending["max_seconds"] = _to_train(left, judging)
        return ending

    def for_the_winner(
        self,
        steps_spent: int,
        pace: Pace,
        reading: Reading,
        asked: EvalSettings,
        named: set[str],
        improves: bool = False,
    ) -> dict[str, Any]:
        """The settings that end and evaluate the winner. `named`: the user's keys in `asked`."""
        steps = self.steps and max(self.steps - steps_spent, 1)
        if not self.seconds:
            return {"steps": steps}
        left = self._seconds_for_the_winner
        ours, rules = pace.episode_seconds, reading.rule_seconds * pace.episode_steps
        expected = min(pace.steps_a_second * left, steps or math.inf)
        is_watched = ours < _MOST_SHARE_FOR_AN_EPISODE * left and not reading.exists_once
        # On a finite history the best policy may come early, and it is scored on two periods.
        has_periods = bool(asked.env_kwargs or asked.final_env_kwargs)
        count, most = _EVALUATIONS_OF_A_PERIOD if has_periods else (_EVALUATIONS, asked.episodes)
        each_final = 2 * (ours + (rules or ours)) if has_periods else ours + rules
        planned = {
            "every": _within(expected / count, 1, MAX_COUNT) if is_watched else MAX_COUNT,
            "episodes": _within(_ALL_EVALUATIONS_SHARE * left / count / ours, 1, most),
            "final_episodes": _within(_FINAL_SHARE * left / each_final, 2, _MOST_FINAL_EPISODES),
        }
        # With one evaluation there is no choice, and so no luck.
        if not (is_watched or rules or asked.final_env_kwargs):
            planned["final_episodes"] = 0
        own = {key: getattr(asked, key) if key in named else planned[key] for key in planned}
        final = own["episodes"] if own["final_episodes"] is None else own["final_episodes"]
        play_off = min(PLAY_OFF_SHARE * expected / pace.episode_steps, 2 * MOST_FRESH_EPISODES)
        play_off = max(play_off, 2 * own["episodes"]) if own["every"] < expected else 0
        if improves:  # Without a play-off, no policy can take the rule's place.
            play_off = max(
                play_off, min(2 * EPISODES_TO_BEAT_A_RULE, _SHARE_FOR_A_TRY * left / ours)
            )
        last = own["episodes"] * (ours if is_watched else ours + rules)
        # What does not fit is dropped at the deadline, so no time is kept for it.
        endings = last + play_off * ours + final * each_final, last
        ending = next((each for each in endings if each < left / 2), _SHARE_FOR_A_TRY * left)
        seconds = _to_train(left, ending)
        return {"steps": steps, "max_seconds": seconds} | {f"eval.{k}": v for k, v in own.items()}


def _to_train(seconds_left: float, seconds_to_judge: float) -> float:
    seconds = seconds_left - seconds_to_judge - _SECONDS_TO_END
    return round(max(seconds, seconds_left / 2), 1) or seconds_left


def _within(count: float, fewest: int, most: int) -> int:
    return int(max(min(count, most), fewest))
