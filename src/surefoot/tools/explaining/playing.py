"""Playing a policy while its observations, or its actions, are changed on the way."""

import copy
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.observations import tidier
from surefoot.envs.compatibility.reading import CompatibilityWrapper, Transition, mask_source
from surefoot.envs.compatibility.rules import Rule, with_mask
from surefoot.envs.compatibility.values import reset_parts, step_parts
from surefoot.envs.kinds import layers
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.wrappers.proposing import Proposing
from surefoot.envs.wrappers.rewards import RecordPaid
from surefoot.learning.bound_algorithm import Weights
from surefoot.policy.evaluation.results import Evaluation, joined
from surefoot.policy.evaluation.scorer import EpisodePlan, Scorer

logger = logging.getLogger("surefoot")
FIRST_SEED = 500_000  # Far from the episodes that are reported, which start at 0.
_STEPS, _SECONDS, _FEWEST_EPISODES, _MOST_EPISODES = 200_000, 150, 30, 5000
_LONGEST_FIRST_EPISODE = 20  # Seconds.
_MOST_STATES, _MOST_BYTES = 4000, 50e6
_SLOW = (
    "The env is slow, so explain will play only about %d episodes, in about %.0f s. For a better "
    "answer, give it more steps= (--steps)."
)
_TIMES_AS_LONG = 3  # As the policy's episodes, after which a player that lingers plays fewer.


class State(NamedTuple):
    """What the env showed, and the policy's action there."""

    observation: Any
    info: Mapping[str, Any]
    action: Any = None


class InterventionWrapper(CompatibilityWrapper):
    """A wrapper beneath all of a policy's own, where observations and actions are the env's.

    The policy acts at every step, so its wrappers, its memory and any rule that it improves follow
    the episode even while another `rule` drives it.
    """

    _shown: State
    scramble: Callable[[Any], Any] | None = None
    rule: Callable[[Any, Mapping[str, Any]], Any] | None = None
    keeps: Callable[[], bool] | None = None  # Whether to add the present step to `states`.
    script: Sequence[State] | None = None  # Shown as one episode, while the env stands still.

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env, is_strict=False)
        self.states: list[State] = []
        self._tidy = tidier(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self.script:
            return self._from_script(self.script)
        observation, info = reset_parts(super().reset(seed=seed, options=options))
        self._own_mask = mask_source(self.env)
        return self._show(observation, info), info

    def step(self, action: Any) -> Transition:
        observation, info, _ = self._shown
        if self.keeps and self.keeps():  # An env may write each step into the same arrays.
            arrays = {key: own for key, own in info.items() if isinstance(own, np.ndarray | list)}
            info = {**info, **{key: copy.copy(own) for key, own in arrays.items()}}
            self.states.append(State(copy.deepcopy(observation), info, copy.deepcopy(action)))
        if self.script:
            observation, info = self._from_script(self.script)
            return observation, 0.0, False, len(self.states) >= len(self.script), info
        result = super().step(self.rule(observation, info) if self.rule else action)
        observation, reward, terminated, truncated, info = step_parts(result)
        if not (terminated or truncated):
            observation = self._show(observation, info)
        return observation, reward, terminated, truncated, info

    def _from_script(self, script: Sequence[State]) -> tuple[Any, dict[str, Any]]:
        self._shown = script[len(self.states) % len(script)]
        return copy.deepcopy(self._shown.observation), dict(self._shown.info)

    def _show(self, observation: Any, info: dict[str, Any]) -> Any:
        shown = with_mask(info, self._own_mask()) if self._own_mask else info
        self._shown = State(self._tidy(observation), shown)
        return self.scramble(self._shown.observation) if self.scramble else observation


class Simulator:
    """A policy's evaluation env with an `InterventionWrapper`, and a budget of episodes."""

    def __init__(
        self, scorer: Scorer, weights: Weights, baseline: Rule | None, steps: int | None
    ) -> None:
        if not isinstance(scorer.pool, EnvList):
            raise InputError(
                "explain changes what one env shows, and cannot reach inside this vector env. "
                "Give an id or a factory of single envs with env= (--env)."
            )
        self.scorer, self._weights = scorer, weights
        stack = list(layers(scorer.pool.first))
        *_, host = stack[:1] + [own for own in stack if isinstance(own, RecordPaid | Proposing)]
        host.env = self.intervention = InterventionWrapper(host.env)
        self._length, seconds = _measure(partial(scorer.play, weights), steps is not None)
        if baseline and baseline.function and not steps:  # It plays about a tenth as much.
            seconds += _measure(partial(scorer.play_rule, baseline), is_patient=False)[1] / 10
        self.episodes = _episodes_within(steps, self._length, seconds)
        """How many episodes all the parts of the explanation may play together."""
        self.steps = int(self.episodes * self._length)

    def share(self, part: float, fewest: int = 2) -> int:
        """The number of episodes in so large a part of the budget."""
        return max(int(part * self.episodes), fewest)

    def in_batches(
        self, play: Callable[[EpisodePlan], Evaluation], seed: int, episodes: int, fewest: int = 2
    ) -> Evaluation:
        """Play `episodes`, or as few as `fewest` if they last far longer than the policy's."""
        played, count, room = [], 0, _TIMES_AS_LONG * self._length * episodes
        while count < episodes and (room > 0 or count < fewest):
            played.append(play(EpisodePlan(seed + count, min(count + 1, episodes - count))))
            count, room = count + len(played[-1].returns), room - sum(played[-1].lengths)
        return joined(played)

    def play(self, seed: int, episodes: int, **changes: Any) -> Evaluation:
        """The policy's episodes, with these `changes` to the intervention."""
        vars(self.intervention).update(changes, states=[])
        try:
            return self.in_batches(partial(self.scorer.play, self._weights), seed, episodes)
        finally:
            vars(self.intervention).update(dict.fromkeys(changes))

    def record(self, seed: int, episodes: int, **changes: Any) -> tuple[Evaluation, list[State]]:
        """Play as `play` does, and also give a sample of the states that were visited."""
        space, random = self.intervention.observation_space, np.random.default_rng(seed)
        most = _MOST_STATES
        with suppress(ValueError, NotImplementedError):  # Its size varies.
            most = min(most, max(int(_MOST_BYTES / 4 / gym.spaces.flatdim(space)), 50))
        chance = most / (episodes * self._length)

        def keeps() -> bool:
            has_room = len(self.intervention.states) < _TIMES_AS_LONG * most
            return random.random() < chance and has_room

        return self.play(seed, episodes, keeps=keeps, **changes), self.intervention.states

    def states_in_order(self) -> list[State]:
        """Some consecutive states, as a policy or a rule with a memory needs."""
        count = int(np.clip(self.steps // 1000, 20, 300))
        episodes = math.ceil(count / self._length)
        self.play(FIRST_SEED, episodes, keeps=lambda: len(self.intervention.states) < count)
        return self.intervention.states

    def answers(self, states: Sequence[State]) -> list[Any]:
        """The policy's action in each of these states, shown in turn."""
        self.play(0, 1, script=states, keeps=lambda: True)
        return [state.action for state in self.intervention.states]


def _measure(play: Callable[[EpisodePlan], Evaluation], is_patient: bool) -> tuple[float, float]:
    """An episode's steps and seconds. Medians, so that a busy machine measures the same."""
    moments: list[float] = []

    def note_time() -> None:
        moments.append(time.perf_counter())
        if not is_patient and moments[-1] - moments[0] > _LONGEST_FIRST_EPISODE:
            raise _too_slow(f"An episode takes over {_LONGEST_FIRST_EPISODE} s")

    lengths, steps, resets = list[int](), list[float](), list[float]()
    while len(lengths) < 5 and sum(lengths) < 200:
        moments.clear()
        plan = EpisodePlan(FIRST_SEED + len(lengths), 1, between_steps=note_time)
        play(plan)
        *gaps, last = np.diff([*moments, time.perf_counter()])
        lengths.append(len(moments))
        steps += gaps
        resets.append(last)
    length = float(np.mean(lengths))
    usual = length * np.median(steps or [0]) + min(resets)
    return length, float(max(usual, sum(steps) / len(lengths) / 4))  # A few steps may be slow.


def _episodes_within(steps: int | None, length: float, seconds: float) -> int:
    """The budget of episodes. It falls in big jumps, so that timing seldom changes it."""
    episodes = min(int((steps or _STEPS) / length), _MOST_EPISODES)
    if steps is None:
        if _FEWEST_EPISODES * seconds > 4 * _SECONDS:
            raise _too_slow(f"An episode takes {seconds:.0f} s")
        full = episodes
        while episodes * seconds > _SECONDS:
            episodes //= 4
        if episodes < full:
            played = max(episodes, _FEWEST_EPISODES)
            logger.warning(_SLOW, played, played * seconds)
    return episodes


def _too_slow(finding: str) -> InputError:
    return InputError(
        f"{finding}, and explain plays about {_FEWEST_EPISODES} at the least. To wait for that, "
        "say how many steps it may take with steps= (--steps)."
    )
