"""Opponents that are policies: a fixed one, or the learner's earlier ones."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.multi_agent.game import Turn
from surefoot.envs.multi_agent.opponents import Opponent, Opponents, RandomOpponents
from surefoot.envs.multi_agent.views import AgentView
from surefoot.envs.spaces.pair import Spaces
from surefoot.envs.wrappers.chain import Wrap
from surefoot.native.function import WeightArrays
from surefoot.native.policy_step import PolicyStep
from surefoot.rollout.runner import PolicyPlayer

_MOST_KEPT, _CHANCE_OF_THE_NEWEST = 20, 0.5
_FEWEST_STEPS_APART, _GROWTH = 2000, 1.02


@dataclass(frozen=True)
class OpponentNetwork:
    """A policy for one env without its weights, in a form that a worker can be sent."""

    spaces: dict[str, Any]  # As `Spaces.to_data` gives them.
    step: PolicyStep | Callable[[], PolicyStep]  # One that runs on JAX is made where it is used.
    greedy: bool

    def opponent(self, view: AgentView | None) -> Opponent:
        """It plays one agent, through any wrappers, with the weights drawn for each episode."""
        step = self.step if isinstance(self.step, PolicyStep) else self.step()
        player = PolicyPlayer(lambda _: step, Spaces.from_data(self.spaces), self.greedy)

        def play(
            turn: Turn, first: bool, random: np.random.Generator, weights: WeightArrays
        ) -> Any:
            if first:
                player.set_weights(weights)
                player.reseed(0, int(random.integers(2**32)))
                if view:
                    view.restart(int(random.integers(2**32)))
            turn = view.show(turn) if view else turn
            player.show(0, None, turn.observation, turn.mask, first, False)
            (action,) = player.act()
            if view:
                view.act(action)
            return action

        return play


@dataclass
class PolicyOpponents(Opponents):
    """A policy with fixed weights."""

    network: OpponentNetwork
    weights: WeightArrays
    wrap: Wrap | None = None  # What it was trained behind.

    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        own = Spaces.from_data(self.network.spaces)
        view = AgentView(self.wrap, observations, actions) if self.wrap else None
        observations = view.observation_space if view else observations
        own.check_serves(Spaces(observations, actions, own.channels), f"the agent {agent!r}")
        return self.network.opponent(view)

    def draw_weights(self, random: np.random.Generator) -> WeightArrays:
        return self.weights


@dataclass
class TeamOpponents(Opponents):
    """The policies of a run's teams, each for its own agents."""

    by_agent: dict[str, PolicyOpponents]

    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        if (team := self.by_agent.get(str(agent))) is None:
            raise InputError(f"None of the opponent's teams plays the agent {agent!r}.")
        play = team.for_agent(agent, observations, actions)
        return lambda turn, first, random, _: play(turn, first, random, team.weights)


@dataclass
class PastOpponents(Opponents):
    """The learner's earlier policies. Until there is one, they play at random.

    Half of the episodes meet the newest. The older ones keep it from forgetting how to beat them.
    """

    are_past_policies = True

    total: float | None = None  # That random actions add up to.
    wrap: Wrap | None = None  # The learner's wrappers.
    network: OpponentNetwork | None = None  # Known once the learner's is.
    kept: dict[int, WeightArrays] = field(default_factory=dict)  # By the step that each is from.

    def for_agent(self, agent: Hashable, observations: gym.Space, actions: gym.Space) -> Opponent:
        at_random = RandomOpponents(self.total).for_agent(agent, observations, actions)
        by_policy: Opponent | None = None

        def play(
            turn: Turn, first: bool, random: np.random.Generator, weights: WeightArrays
        ) -> Any:
            nonlocal by_policy
            if not weights:
                return at_random(turn, first, random, weights)
            if by_policy is None:
                assert self.network is not None
                view = AgentView(self.wrap, observations, actions) if self.wrap else None
                by_policy = self.network.opponent(view)
            return by_policy(turn, first, random, weights)

        return play

    def draw_weights(self, random: np.random.Generator) -> WeightArrays:
        kept, (newest, other) = [*self.kept.values()], random.random(2)
        if not kept:
            return ()
        return kept[-1] if newest < _CHANCE_OF_THE_NEWEST else kept[int(other * len(kept))]

    def follow(self, step: int, weights: WeightArrays) -> None:
        """Keep the learner's weights if that is due. Any older one may make room."""
        last = next(reversed(self.kept), None)
        if last is None or step >= max(last + _FEWEST_STEPS_APART, last * _GROWTH):
            if len(self.kept) == _MOST_KEPT:
                del self.kept[[*self.kept][np.random.default_rng(step).integers(_MOST_KEPT)]]
            self.kept[step] = [np.array(leaf) for leaf in weights]
