"""Who plays the agents that do not learn: chance, a rule, or stored policies. None needs JAX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.game import Turn
from surefoot.envs.spaces.actions import ActionCodec
from surefoot.envs.spaces.pair import Spaces
from surefoot.native.actor import PolicyStep
from surefoot.native.function import zeros

AGENT = "agent"
Player = Callable[[Turn, bool, np.random.Generator, Any], Any]
"""Answers a turn, given whether it is the first, and the episode's generator and pick."""
_MOST_KEPT, _SHARE_OF_THE_NEWEST = 20, 0.5
_FEWEST_STEPS_APART, _GROWTH = 2000, 1.02


class Opponents:
    """Random play, among the actions that a mask allows."""

    def player(self, agent: Any, observations: gym.Space, actions: gym.Space) -> Player:
        """For one agent of one env."""
        codec = ActionCodec(actions)
        decode = codec.decoder()

        def play(turn: Turn, is_first: bool, random: np.random.Generator, pick: Any) -> Any:
            mask = turn.mask if codec.options else None
            return decode(*codec.draw(random, None if mask is None else codec.read_mask(mask)))[0]

        return play

    def pick(self, random: np.random.Generator) -> Any:
        """Whatever is chosen once for an episode."""


@dataclass
class ByRule(Opponents):
    """A rule is told whom it plays, in `info["agent"]`."""

    rule: Rule

    def player(self, agent: Any, observations: gym.Space, actions: gym.Space) -> Player:
        rule = self.rule.for_another_agent()

        def play(turn: Turn, is_first: bool, random: np.random.Generator, pick: Any) -> Any:
            if is_first:
                rule.begin()
            return rule.choose(turn.observation, {**turn.info, AGENT: agent}, actions)

        return play


@dataclass(frozen=True)
class Mind:
    """How a policy acts for one agent, apart from its weights."""

    spaces: dict[str, Any]
    actor: PolicyStep | Callable[[], PolicyStep]  # One that runs on JAX is made where it is used.


@dataclass
class ByPolicy(Opponents):
    """A policy with fixed weights."""

    mind: Mind
    weights: Sequence[Any]

    def player(self, agent: Any, observations: gym.Space, actions: gym.Space) -> Player:
        own = Spaces.from_data(self.mind.spaces)
        own.check_serves(Spaces(observations, actions, own.channels), f"the agent {agent!r}")
        return _PolicyPlayer(self.mind)

    def pick(self, random: np.random.Generator) -> Any:
        return self.weights


@dataclass
class Past(Opponents):
    """The learner's earlier policies, by the step that each is from. Until there is one, chance.

    Half of the episodes meet the newest. The older ones keep it from forgetting how to beat them.
    """

    mind: Mind | None = None  # Known once the learner's network is.
    kept: dict[int, Sequence[Any]] = field(default_factory=dict)

    def player(self, agent: Any, observations: gym.Space, actions: gym.Space) -> Player:
        players = [super().player(agent, observations, actions)]

        def play(turn: Turn, is_first: bool, random: np.random.Generator, pick: Any) -> Any:
            if pick is not None and len(players) == 1:
                assert self.mind is not None
                players.append(_PolicyPlayer(self.mind))
            return players[pick is not None](turn, is_first, random, pick)

        return play

    def pick(self, random: np.random.Generator) -> Any:
        kept, (newest, other) = [*self.kept.values()], random.random(2)
        if not kept:
            return None
        return kept[-1] if newest < _SHARE_OF_THE_NEWEST else kept[int(other * len(kept))]

    def follow(self, step: int, weights: Sequence[Any]) -> None:
        """Keep the learner's weights if that is due. Any older one may make room."""
        last = next(reversed(self.kept), None)
        if last is None or step >= max(last + _FEWEST_STEPS_APART, last * _GROWTH):
            if len(self.kept) == _MOST_KEPT:
                del self.kept[[*self.kept][np.random.default_rng(step).integers(_MOST_KEPT)]]
            self.kept[step] = [np.array(leaf) for leaf in weights]


class _PolicyPlayer:
    def __init__(self, mind: Mind) -> None:
        actor = mind.actor if isinstance(mind.actor, PolicyStep) else mind.actor()
        self._spaces, self._draws = Spaces.from_data(mind.spaces), np.zeros((1, 2), np.uint32)
        seen, chosen = zeros(actor.seen, 1), zeros(actor.decision, 1)
        self._memory, self._next_memory = zeros(actor.memory, 1), zeros(actor.memory, 1)
        self._call = actor.function.bind(
            [x[None] for x in (self._draws, *self._memory, *seen)],
            [x[None] for x in (*chosen, *self._next_memory)],
        )
        self._shown = actor.shown.views(seen)
        self._chosen = actor.choices.view(chosen), actor.reals.view(chosen)
        self._write = self._spaces.observation.writer(self._shown)
        self._decode = self._spaces.action.decoder()

    def __call__(self, turn: Turn, is_first: bool, random: np.random.Generator, pick: Any) -> Any:
        if is_first:
            self._call.set_weights(pick)
            self._draws[0] = random.integers(2**32), 0
        self._write(0, turn.observation)
        mask = self._spaces.read_mask(turn.observation, turn.mask, is_final=False)
        self._shown.mask[0], self._shown.first[0] = True if mask is None else mask, is_first
        self._call(0)
        self._draws[0, 1] += 1
        for memory, next_memory in zip(self._memory, self._next_memory, strict=True):
            memory[...] = next_memory
        return self._decode(*self._chosen)[0]
