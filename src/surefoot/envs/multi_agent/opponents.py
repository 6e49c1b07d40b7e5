"""Who plays the agents that do not learn. Those that are policies are in `rollout.opponents`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.game import Turn
from surefoot.envs.spaces.actions.codec import RandomActions
from surefoot.native.function import WeightArrays

AGENT = "agent"
Opponent = Callable[[Turn, bool, np.random.Generator, WeightArrays], Any]
"""Gives a turn's action, from whether it is the first, and the episode's generator and weights."""


class Opponents(ABC):
    """One way to play all the agents that do not learn."""

    are_past_policies: ClassVar[bool] = False  # Of the learner, and so part of a run's state.

    @abstractmethod
    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        """What plays one agent of one env."""

    def draw_weights(self, random: np.random.Generator) -> WeightArrays:
        """The weights that they play the next episode with, if they are policies."""
        return ()


@dataclass
class RandomOpponents(Opponents):
    """Random play, among the actions that a mask allows."""

    total: float | None = None  # The learners' `actions.total`.

    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        try:
            own = RandomActions(actions, self.total)
        except InputError:  # This agent has another kind of action than the learners.
            own = RandomActions(actions)
        return lambda turn, first, random, _: own.draw(random, turn.mask)


@dataclass
class RuleOpponents(Opponents):
    """A user's rule. It is told whom it plays, in `info["agent"]`."""

    rule: Rule

    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        rule = self.rule.for_another_agent()

        def play(turn: Turn, first: bool, random: np.random.Generator, _: WeightArrays) -> Any:
            if first:
                rule.begin()
            return rule.choose(turn.observation, {**turn.info, AGENT: agent}, actions)

        return play
