"""Time limits: finding an env's own, and putting another in its place."""

import sys
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

from surefoot.envs.compatibility.reading import CompatibilityWrapper, Transition
from surefoot.envs.kinds import is_jax_env, layers

# Among an episode's measures: 1 if evaluation had to cut it, for want of any time limit.
CUT_SHORT = "cut_short"
_LIMIT = "_max_episode_steps"  # Gymnasium offers no other way to read or move a `TimeLimit`.


def has_time_limit(env: gym.Env | VectorEnv) -> bool:
    """Whether something is known to cut this env's episodes short."""
    *_, core = layers(env)
    if _limits(env) or hasattr(core, "ale"):  # An Atari emulator cuts a game at its frame limit.
        return True
    if isinstance(core, SyncVectorEnv):
        return all(map(has_time_limit, core.envs))
    if isinstance(core, AsyncVectorEnv):
        return any(all(core.call("has_wrapper_attr", name)) for name in (_LIMIT, "ale"))
    if isinstance(core, VectorEnv):
        return any(getattr(own, "max_episode_steps", None) for own in (core, core.spec))
    return is_jax_env(getattr(core, "jax_env", None)) and bool(core.max_episode_steps)


def with_time_limit(env: gym.Env, steps: int, undo: ExitStack) -> gym.Env:
    """`env` cut at `steps`, and no sooner by a `TimeLimit` within, until `undo` is closed."""
    own = _limits(env)
    if [getattr(limit, _LIMIT) for limit in own] == [steps]:
        return env
    for limit in own:
        undo.callback(setattr, limit, _LIMIT, getattr(limit, _LIMIT))
        setattr(limit, _LIMIT, sys.maxsize)
    return TimeLimit(CompatibilityWrapper(env, is_strict=False), steps)


class FallbackTimeLimit(CompatibilityWrapper):
    """A time limit for an env that has none. It marks an episode that it cuts as `CUT_SHORT`."""

    def __init__(self, env: gym.Env, steps: int) -> None:
        super().__init__(env)
        self._most, self._steps = steps, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Transition:
        observation, reward, terminated, truncated, info = super().step(action)
        self._steps += 1
        if self._steps >= self._most and not (terminated or truncated):
            truncated, info = True, {**info, CUT_SHORT: True}
        return observation, reward, terminated, truncated, info


def _limits(env: gym.Env | VectorEnv) -> list[TimeLimit]:
    return [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
