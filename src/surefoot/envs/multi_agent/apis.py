"""PettingZoo's two APIs, turn-based and parallel, each as a `Game`."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.values import read_info
from surefoot.envs.multi_agent.game import Game, Turn
from surefoot.envs.spaces.actions.masks import JointMask
from surefoot.envs.spaces.writers import BadValueError

_PARALLEL_API = (
    "A ParallelEnv's reset returns (observations, infos), and its step returns (observations, "
    "rewards, terminations, truncations, infos), each a dict by agent. Its {} gave {!r:.120}."
)


class TurnBased(Game):
    """An `AECEnv`."""

    is_turn_based = True

    def _begin(self, result: Any) -> list[Turn]:
        return self._turns()

    def _move(self, actions: dict[Hashable, Any]) -> list[Turn]:
        (action,) = actions.values()
        self.raw.step(action)
        self._note_rewards(getattr(self.raw, "rewards", {}))
        self._gone -= {a for a in self._gone if a in self.raw.agents and not self._is_done(a)}
        return self._turns()

    def _turns(self) -> list[Turn]:
        """The last turn of each agent that is done, and then the turn of the next to move."""
        raw, turns = self.raw, list[Turn]()
        self.is_over = False
        while raw.agents:
            agent = raw.agent_selection
            observation, reward, terminated, truncated, info = raw.last()
            turn = self._turn(agent, observation, reward, terminated, truncated, info=info)
            if not turn.is_done:
                self._gone.discard(agent)
                return [*turns, turn]
            if agent not in self._gone:
                self._gone.add(agent)
                turns.append(turn)
            # Once all are done, `step(None)` has nothing to add, and some envs cannot take it.
            if all(map(self._is_done, raw.agents)):
                turns += [self.cut(other) for other in raw.agents if other not in self._gone]
                break
            raw.step(None)
            if agent in raw.agents and raw.agent_selection == agent:
                raise BadValueError(
                    f"The agent {agent!r} is done, but step(None) did not pass its turn on. Begin "
                    "step with PettingZoo's check for that, which calls self._was_dead_step"
                )
        self.is_over = True
        return turns

    def _is_done(self, agent: Hashable) -> bool:
        return bool(self.raw.terminations.get(agent) or self.raw.truncations.get(agent))

    def cut(self, agent: Hashable) -> Turn:
        raw = self.raw
        if agent not in raw.agents:
            return Turn(agent, None, 0.0, True, False, {})
        ending, info = (raw.terminations.get(agent), True), raw.infos.get(agent)
        observation = None if ending[0] else raw.observe(agent)
        return self._turn(agent, observation, raw._cumulative_rewards[agent], *ending, info=info)


class Parallel(Game):
    """A `ParallelEnv`. An agent waits while it has no observation, or its mask allows nothing."""

    is_turn_based = False

    def _begin(self, result: Any) -> list[Turn]:
        match result:
            case (dict(observations), infos):
                self._waiting: dict[Hashable, Turn] = {}
                self._playing: dict[Hashable, None] = {}
                return self._turns(observations, {}, {}, {}, infos)
        raise InputError(_PARALLEL_API.format("reset", result))

    def _move(self, actions: dict[Hashable, Any]) -> list[Turn]:
        for agent, turn in self._waiting.items():
            if turn.observation is not None:  # The env will look for an action, and ignore it.
                actions = actions | {agent: _first_action(self.spaces[agent][1])}
        match result := self.raw.step({a: actions[a] for a in self._playing if a in actions}):
            case (dict(observations), dict(rewards), terminations, truncations, infos):
                return self._turns(observations, rewards, terminations, truncations, infos)
        raise InputError(_PARALLEL_API.format("step", result))

    def _turns(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> list[Turn]:
        present, infos = dict.fromkeys(getattr(self.raw, "agents", observations)), read_info(infos)
        before, waited, turns = self._playing, self._waiting, []
        self._playing, self._waiting = {}, {}
        self._note_rewards(rewards)
        for agent in before | present:
            ending = _flag(terminations, agent), _flag(truncations, agent)
            reward = 0.0 if agent in self._gone else rewards.get(agent, 0.0)
            turn = self._turn(
                agent, observations.get(agent), reward, *ending, info=infos.get(agent)
            )
            turn.reward += waited[agent].reward if agent in waited else 0
            turn.terminated |= not (turn.truncated or agent in present)
            if turn.is_done:
                if agent in before:
                    self._gone.add(agent)
                    turns.append(turn)
                continue
            self._gone.discard(agent)
            self._playing[agent] = None
            if turn.observation is None or _allows_nothing(turn.mask):
                self._waiting[agent] = turn
            else:
                turns.append(turn)
        self.is_over = not self._playing
        return turns

    def cut(self, agent: Hashable) -> Turn:
        turn = self._waiting.get(agent) or Turn(agent, None, 0.0, True, False, {})
        turn.truncated = True
        return turn


_games: WeakValueDictionary[int, Game] = WeakValueDictionary()


def as_game(raw: Any) -> Game:
    """The env as a `Game`: always the same one, so a factory that repeats itself is noticed."""
    raw = vars(raw).get("surefoot_bare", raw)  # One from `make_env` must not be wrapped twice.
    if (game := _games.get(id(raw))) is None:
        game = _games[id(raw)] = (TurnBased if hasattr(type(raw), "last") else Parallel)(raw)
    return game


def _flag(flags: Any, agent: Hashable) -> Any:
    """An agent's flag. One flag may stand for all agents, alone or under RLlib's key."""
    return flags.get(agent) or flags.get("__all__") if isinstance(flags, dict) else flags


def _allows_nothing(mask: Any) -> bool:
    if isinstance(mask, JointMask):
        return _allows_nothing(mask.joint) or _allows_nothing(mask.flat)
    with suppress(ValueError):  # A ragged one has a part for each choice.
        return mask is not None and not np.asarray(mask).any()
    return False


def _first_action(space: Any) -> Any:
    return gym.spaces.unflatten(space, np.ones(gym.spaces.flatdim(space)))
