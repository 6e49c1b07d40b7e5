"""A turn-based or a parallel PettingZoo env, behind one interface."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from surefoot.envs.edge.actions import as_choice
from surefoot.envs.edge.values import read_flag, read_info, read_reward
from surefoot.errors import InputError
from surefoot.spaces.observations import MASK_KEY, BadValueError

_TAKE_ANY_INTEGER = ("pettingzoo.", "mpe2.")
_PARALLEL_API = (
    "A ParallelEnv's reset returns (observations, infos), and its step returns (observations, "
    "rewards, terminations, truncations, infos), each a dict by agent. Its {} gave {!r:.120}."
)


@dataclass(slots=True)
class Turn:
    """What one agent is told: either that it must act, or that it is done."""

    agent: Any
    observation: Any
    reward: float  # All that it has earned since it was last told.
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def mask(self) -> Any:
        """From its info, or else from its observation."""
        mask = self.info.get(MASK_KEY)
        if mask is None and isinstance(self.observation, dict):
            return self.observation.get(MASK_KEY)
        return mask


class Game(gym.Env, ABC):
    """Its action is a dict for the agents that must act, and its observation a list of `Turn`s.

    One step is one move of the PettingZoo env, so Gymnasium's time limit and our camera work on it.
    """

    is_turn_based: bool
    is_over: bool  # No agent is left.

    def __init__(self, raw: Any) -> None:
        self.raw, self.core = raw, getattr(raw, "unwrapped", raw)
        self.name = type(self.core).__name__
        if not (agents := getattr(raw, "possible_agents", None)):
            raise InputError(
                f"{self.name} has no possible_agents. In its constructor, list every agent that "
                "can ever take part."
            )
        self.agents = list(agents)
        self.spaces = {agent: self._spaces_of(agent) for agent in self.agents}
        self.observation_space, self.action_space = (
            gym.spaces.Tuple(own) for own in zip(*self.spaces.values(), strict=True)
        )
        self.metadata = getattr(raw, "metadata", {})
        self.episode_seed = 0
        self._takes_seed = _takes(raw.reset, "seed")
        self._takes_any_integer = type(self.core).__module__.startswith(_TAKE_ANY_INTEGER)

    def _spaces_of(self, agent: Any) -> tuple[gym.Space, gym.Space]:
        found = []
        for name in ("observation_space", "action_space"):
            space = getattr(self.raw, name, None)
            if getattr(space, "__module__", "") == "pettingzoo.utils.env":  # It would only warn.
                space = getattr(self.raw, f"{name}s", None)
            space = space(agent) if callable(space) else space
            space = space.get(agent) if isinstance(space, dict) else space
            if not isinstance(space, gym.Space):
                raise InputError(
                    f"{self.name}.{name}({agent!r}) must return a Gymnasium space, not "
                    f"{space!r:.80}."
                )
            found.append(space)
        return found[0], found[1]

    @property
    def render_mode(self) -> Any:
        return getattr(self.core, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: Any) -> None:
        self.core.render_mode = mode

    def render(self) -> Any:
        return self.raw.render()

    def close(self) -> None:
        self.raw.close()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Every episode has a seed of its own, which with its actions is enough to replay it."""
        super().reset(seed=seed)
        self.episode_seed = int(self.np_random.integers(2**31)) if seed is None else seed
        result = self.raw.reset(**{"seed": self.episode_seed} if self._takes_seed else {})
        turns = self._begin(result)
        if self.is_over:
            raise InputError(
                f"{self.name} has no agent to play after reset. Set self.agents there, and clear "
                "any flags of the last episode."
            )
        return turns, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._takes_any_integer:
            action = {agent: as_choice(own) for agent, own in action.items()}
        return self._move(action), 0.0, self.is_over, False, {}

    def state(self) -> np.ndarray:
        """The env's global state, as a flat copy."""
        state = self.raw.state()
        if isinstance(state, Mapping):
            state = [state[key] for key in sorted(state, key=str)]
        parts = state if isinstance(state, list | tuple) else [state]
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def _turn(self, agent: Any, observation: Any, reward: Any, *ending: Any, info: Any) -> Turn:
        if agent not in self.spaces:
            raise BadValueError(f"The agent {agent!r:.80} is not among possible_agents")
        terminated, truncated = map(read_flag, ending, ("terminated", "truncated"))
        return Turn(agent, observation, read_reward(reward), terminated, truncated, read_info(info))

    @abstractmethod
    def cut(self, agent: Any) -> Turn:
        """The last turn of an agent that is waiting when the episode ends."""

    @abstractmethod
    def _begin(self, result: Any) -> list[Turn]:
        """The first turns, given what the env's `reset` returned."""

    @abstractmethod
    def _move(self, actions: dict[Any, Any]) -> list[Turn]:
        """Step the env."""


class TurnBased(Game):
    """An `AECEnv`."""

    is_turn_based = True

    def _begin(self, result: Any) -> list[Turn]:
        self._gone: set[Any] = set()
        return self._turns()

    def _move(self, actions: dict[Any, Any]) -> list[Turn]:
        (action,) = actions.values()
        self.raw.step(action)
        return self._turns()

    def _turns(self) -> list[Turn]:
        """Those of the agents that are done, and then that of the next to move."""
        raw, turns = self.raw, list[Turn]()
        self.is_over = False
        while raw.agents:
            agent = raw.agent_selection
            observation, reward, terminated, truncated, info = raw.last()
            turn = self._turn(agent, observation, reward, terminated, truncated, info=info)
            if not (turn.terminated or turn.truncated):
                self._gone.discard(agent)
                return [*turns, turn]
            if agent not in self._gone:
                self._gone.add(agent)
                turns.append(turn)
            if self._are_all_done():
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

    def _are_all_done(self) -> bool:
        """Then `step(None)` has nothing to add, and some envs cannot take it."""
        raw = self.raw
        return all(raw.terminations.get(a) or raw.truncations.get(a) for a in raw.agents)

    def cut(self, agent: Any) -> Turn:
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
                self._waiting: dict[Any, Turn] = {}
                self._playing: dict[Any, None] = {}
                return self._turns(observations, {}, {}, {}, infos)
        raise InputError(_PARALLEL_API.format("reset", result))

    def _move(self, actions: dict[Any, Any]) -> list[Turn]:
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
        for agent in before | present:
            ending = _flag(terminations, agent), _flag(truncations, agent)
            reward, info = rewards.get(agent, 0.0), infos.get(agent)
            turn = self._turn(agent, observations.get(agent), reward, *ending, info=info)
            turn.reward += waited[agent].reward if agent in waited else 0
            turn.terminated |= not (turn.truncated or agent in present)
            if turn.terminated or turn.truncated:
                turns += [turn] * (agent in before)
                continue
            self._playing[agent] = None
            if turn.observation is None or _allows_nothing(turn.mask):
                self._waiting[agent] = turn
            else:
                turns.append(turn)
        self.is_over = not self._playing
        return turns

    def cut(self, agent: Any) -> Turn:
        turn = self._waiting.get(agent) or Turn(agent, None, 0.0, True, False, {})
        turn.truncated = True
        return turn


_games: WeakValueDictionary[int, Game] = WeakValueDictionary()


def as_game(raw: Any) -> Game:
    """One env always gives the same `Game`, so a factory that repeats itself is noticed."""
    if (game := _games.get(id(raw))) is None:
        game = _games[id(raw)] = (TurnBased if hasattr(type(raw), "last") else Parallel)(raw)
    return game


def game_in(env: Any) -> Game | None:
    """The game beneath an env's wrappers, if it is one."""
    core = getattr(env, "unwrapped", None)
    return core if isinstance(core, Game) else None


def _flag(flags: Any, agent: Any) -> Any:
    """One flag may stand for all agents, alone or under RLlib's key."""
    return flags.get(agent) or flags.get("__all__") if isinstance(flags, dict) else flags


def _allows_nothing(mask: Any) -> bool:
    with suppress(ValueError):  # A ragged one has a part for each choice.
        return mask is not None and not np.asarray(mask).any()
    return False


def _first_action(space: Any) -> Any:
    return gym.spaces.unflatten(space, np.ones(gym.spaces.flatdim(space)))


def _takes(function: Any, keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
