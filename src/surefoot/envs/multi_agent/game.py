"""A turn-based or a parallel PettingZoo env, behind one interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.actions import as_choice, needs_choices
from surefoot.envs.compatibility.values import read_flag, read_info, read_reward
from surefoot.envs.kinds import takes_seed
from surefoot.envs.spaces.actions.masks import JOINT_KEY, mask_in, with_held
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.writers import BadValueError


@dataclass(slots=True)
class Turn:
    """What one agent is told: either that it must act, or that it is done."""

    agent: Hashable
    observation: Any
    reward: float  # All that it has earned since it was last told.
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def is_done(self) -> bool:
        """Whether this is the agent's last turn, in which it does not act."""
        return self.terminated or self.truncated

    @property
    def mask(self) -> Any:
        """The action mask, from its info or else from its observation."""
        return with_held(mask_in(self.info), self.observation)

    def copy(self) -> "Turn":
        """A copy that the env cannot change, since it may write each observation into one array."""
        masks = {key: self.info[key] for key in (MASK_KEY, JOINT_KEY) if key in self.info}
        observation, masks = copy.deepcopy((self.observation, masks))
        return replace(self, observation=observation, info={**self.info, **masks})


class Game(gym.Env, ABC):
    """A PettingZoo env as a Gymnasium one, so that time limits and our camera work on it.

    A step is one move. Its action is a dict for the agents that must act, and its observation a
    list of `Turn`s.
    """

    is_turn_based: bool
    wrap: Callable[[gym.Env], gym.Env] | None = None  # `env.wrappers`, for each learner's turns.
    is_over: bool  # No agent is left.
    rewards: Mapping[Hashable, Any]  # What the last step paid, as the env gave it.
    late_rewards: dict[Hashable, float]  # The part of that for agents that had already left.

    def __init__(self, raw: Any) -> None:
        self.raw, self.core = raw, getattr(raw, "unwrapped", raw)
        self.name = type(self.core).__name__
        self._takes_seed = takes_seed(raw.reset)
        first = self._reset_raw(0)  # PettingZoo's API promises no spaces before a reset.
        self.agents = list(getattr(raw, "possible_agents", ()))
        if not self.agents:
            raise InputError(
                f"{self.name} has no possible_agents. In its constructor, list every agent that "
                "can ever take part."
            )
        self.spaces = self._all_spaces()
        match first:
            case (dict(observations), _):
                self.spaces = {
                    agent: (_with_mask(seen, actions, observations.values()), actions)
                    for agent, (seen, actions) in self.spaces.items()
                }
        self.observation_space, self.action_space = (
            gym.spaces.Tuple(own) for own in zip(*self.spaces.values(), strict=True)
        )
        self.metadata = getattr(raw, "metadata", {})
        self.episode_seed = 0
        self._needs_choices = needs_choices([self.core])

    def _reset_raw(self, seed: int) -> Any:
        return self.raw.reset(**{"seed": seed} if self._takes_seed else {})

    def _all_spaces(self) -> dict[Hashable, tuple[gym.Space, gym.Space]]:
        """Each agent's two spaces. One that has none until it joins gets the first agent's."""
        present, found = list(getattr(self.raw, "agents", None) or self.agents), {}
        for agent in self.agents:
            try:
                found[agent] = self._spaces_of(agent)
            except (LookupError, InputError):
                if agent in present:
                    raise
                found[agent] = self._spaces_of(present[0])
        return found

    def _spaces_of(self, agent: Hashable) -> tuple[gym.Space, gym.Space]:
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
        """Start an episode with a seed of its own, which with its actions can replay it."""
        super().reset(seed=seed)
        self.episode_seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self._gone: set[Hashable] = set()
        self.late_rewards = {}
        turns = self._begin(self._reset_raw(self.episode_seed))
        if self.is_over:
            raise InputError(
                f"{self.name} has no agent to play after reset. Set self.agents there, and clear "
                "any flags of the last episode."
            )
        return turns, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._needs_choices:
            action = {agent: as_choice(own) for agent, own in action.items()}
        return self._move(action), 0.0, self.is_over, False, {}

    def state(self) -> np.ndarray:
        """The env's global state, as a flat copy."""
        state = self.raw.state()
        if isinstance(state, Mapping):
            state = [state[key] for key in sorted(state, key=str)]
        parts = state if isinstance(state, list | tuple) else [state]
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def _turn(
        self, agent: Hashable, observation: Any, reward: Any, *ending: Any, info: Any
    ) -> Turn:
        """What the env gave, as a turn. A last one is copied, since the env goes on meanwhile."""
        if agent not in self.spaces:
            raise BadValueError(f"The agent {agent!r:.80} is not among possible_agents")
        terminated, truncated = map(read_flag, ending, ("terminated", "truncated"))
        turn = Turn(agent, observation, read_reward(reward), terminated, truncated, read_info(info))
        return turn.copy() if turn.is_done else turn

    def _note_rewards(self, rewards: Mapping[Hashable, Any]) -> None:
        self.rewards = rewards
        paid = rewards.items() if self._gone else ()
        self.late_rewards = {agent: read_reward(own) for agent, own in paid if agent in self._gone}

    @abstractmethod
    def cut(self, agent: Hashable) -> Turn:
        """The last turn of an agent that is waiting when the episode ends."""

    @abstractmethod
    def _begin(self, result: Any) -> list[Turn]:
        """The first turns, given what the env's `reset` returned."""

    @abstractmethod
    def _move(self, actions: dict[Hashable, Any]) -> list[Turn]:
        """Step the env."""


def game_in(env: Any) -> Game | None:
    """The game beneath an env's wrappers, if it is one."""
    core = getattr(env, "unwrapped", None)
    return core if isinstance(core, Game) else None


def game_beneath(env: gym.Env) -> Game:
    """The game beneath the wrappers of an env that is known to be one."""
    assert isinstance(env.unwrapped, Game)
    return env.unwrapped


def _with_mask(space: gym.Space, actions: gym.Space, observations: Iterable[Any]) -> gym.Space:
    """`space`, with the mask that PettingZoo's tutorial adds to observations but not to it."""
    is_paired = any(
        isinstance(seen, dict) and seen.keys() == {"observation", MASK_KEY} for seen in observations
    )
    is_declared = isinstance(space, gym.spaces.Dict) and "observation" in space.spaces
    if is_declared or not (is_paired and isinstance(actions, gym.spaces.Discrete)):
        return space
    return gym.spaces.Dict({"observation": space, MASK_KEY: gym.spaces.MultiBinary(int(actions.n))})
