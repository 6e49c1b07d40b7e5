"""`env.wrappers` in a game, where each agent sees through wrappers of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.kinds import layers
from surefoot.envs.multi_agent.game import Turn
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.wrappers.rewards import PAID, ActionRepeater

# In `info`: the observation beneath the wrappers, which is what a rule was written for.
BARE = "surefoot.bare"
_UNFIT = (
    gym.ActionWrapper,
    ActionRepeater,
    gym.wrappers.TimeLimit,
    gym.wrappers.NormalizeObservation,
)
_ONLY_VIEWS = (
    "In a PettingZoo env, env.wrappers can change only what an agent sees and earns, and must keep "
    "no running statistics; {}. Wrap the env in a function that makes it, as with SuperSuit."
)


class AgentView:
    """One agent's turns, as they look through Gymnasium's wrappers."""

    def __init__(
        self, wrap: Callable[[gym.Env], gym.Env], observations: gym.Space, actions: gym.Space
    ) -> None:
        self._inner = _AgentEnv(observations, actions)
        self._env = wrap(self._inner)
        self._seed: int | None = None
        self.observation_space = self._env.observation_space
        if unfit := [type(own).__name__ for own in layers(self._env) if isinstance(own, _UNFIT)]:
            raise InputError(_ONLY_VIEWS.format(f"so {unfit[0]} cannot be used"))

    def restart(self, seed: int | None) -> None:
        """Take the next turn for the agent's first."""
        self._seed, self._inner.action = seed, None

    def act(self, action: Any) -> None:
        """Note the move that the next turn follows from."""
        self._inner.action = action

    def show(self, turn: Turn) -> Turn:
        """What the wrappers make of the agent's next turn."""
        inner, reward = self._inner, turn.reward
        if turn.observation is None:  # Its last, which nobody reads.
            turn = replace(turn, observation=inner.turn.observation)
        inner.turn = turn
        if inner.action is None:
            observation, info = self._env.reset(seed=self._seed)
        else:
            observation, earned, _, _, info = self._env.step(inner.action)
            reward = float(earned)
        inner.action = None
        info = {key: value for key, value in info.items() if key != PAID}
        info[BARE] = turn.observation
        if (mask := turn.mask) is not None:  # A wrapper may have hidden it.
            info.setdefault(MASK_KEY, mask)
        return replace(turn, observation=observation, reward=reward, info=info)


class _AgentEnv(gym.Env):
    """The env beneath an agent's wrappers. The game has moved already, and it tells the result."""

    turn: Turn

    def __init__(self, observations: gym.Space, actions: gym.Space) -> None:
        self.observation_space, self.action_space = observations, actions
        self.action: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.turn.observation, dict(self.turn.info)

    def step(self, action: Any) -> Transition:
        taken, self.action, turn = self.action, None, self.turn
        if action is not taken and repr(action) != repr(taken):
            raise InputError(_ONLY_VIEWS.format("but one has changed or repeated an action"))
        return turn.observation, turn.reward, turn.terminated, turn.truncated, dict(turn.info)
