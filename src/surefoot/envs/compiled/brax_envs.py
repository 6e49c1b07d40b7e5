"""brax's envs as `JaxEnv`s."""

import copy
import importlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_package
from surefoot.envs.compiled.adapters import like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep

# They reset and batch, which Surefoot does itself, or end episodes without a final observation.
_TRAINING_WRAPPERS = "brax.envs.wrappers.training"


def make(name: str, kwargs: Mapping[str, Any]) -> "BraxAdapter":
    """The env `brax/name`. The arguments go to its constructor."""
    envs = import_package("brax.envs", f"The env brax/{name}")
    if name not in envs._envs:
        raise InputError(f"brax has no env '{name}'. {suggest(name, envs._envs)}")
    try:
        return BraxAdapter(envs.get_environment(name, **kwargs))
    except (TypeError, ValueError, AttributeError) as error:
        version = importlib.import_module("mujoco").__version__
        raise InputError(
            f"Cannot make brax/{name}: {error!s:.300}. Check env.kwargs. brax's own models also "
            f"fail with MuJoCo 4.2, and work with 3.3.7; this is {version}."
        ) from None


class BraxAdapter(JaxEnv):
    """A brax env. Its `done` is a termination, but for a `truncation`; `metrics` are its `info`."""

    max_episode_steps = 1000  # As brax trains with.

    def __init__(self, env: Any) -> None:
        self.env = env = self._for_one_episode(env)
        shapes = jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)).obs)
        self.observation_space = _unbounded(shapes)
        # brax's own trainers squash actions to ±1, so its envs are written for that.
        self.action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)

    def _for_one_episode(self, env: Any, is_beneath_users: bool = False) -> Any:
        """`env` without brax's training wrappers, and with all of the user's own."""
        own, name = vars(env), type(env).__name__
        if not isinstance(env, importlib.import_module("brax.envs").Wrapper):
            return env
        self.max_episode_steps = own.get("episode_length", self.max_episode_steps)
        is_training = type(env).__module__ == _TRAINING_WRAPPERS
        if is_training and own.get("action_repeat", 1) != 1:
            raise InputError("Make the brax env without action_repeat, and raise n_frames.")
        if is_training and "Vmap" in name and (is_beneath_users or name != "VmapWrapper"):
            raise InputError(
                f"Surefoot batches a brax env itself, so it cannot honour this {name}. Give one "
                "env, with your wrappers directly around it, and randomise it in reset."
            )
        # The user's wrapper may read what an `EpisodeWrapper` beneath it reports.
        if is_training and not (is_beneath_users and name == "EpisodeWrapper"):
            return self._for_one_episode(env.env, is_beneath_users)
        kept = copy.copy(env)
        kept.env = self._for_one_episode(env.env, is_beneath_users=True)
        return kept

    def reset(self, key: Array) -> JaxStep:
        state = self.env.reset(jax.random.key_data(key))
        later = jax.eval_shape(self._step, state, np.zeros(self.env.action_size, np.float32))
        return JaxStep(like(state, later), state.obs)

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        after = self._step(state, action)
        is_cut = jnp.asarray(after.info.get("truncation", 0), bool)
        ending = jnp.asarray(after.done, bool) & ~is_cut, is_cut
        return JaxStep(like(after, state), after.obs, after.reward, *ending, info=after.metrics)

    def _step(self, state: Any, action: Any) -> Any:
        """Step a copy of the state, since envs change its two mappings in place."""
        own = replace(state, metrics=dict(state.metrics), info=dict(state.info))
        return self.env.step(own, action)


def _unbounded(shapes: Any) -> spaces.Space:
    if isinstance(shapes, Mapping):
        return spaces.Dict({key: _unbounded(part) for key, part in shapes.items()})
    return spaces.Box(-np.inf, np.inf, shapes.shape, np.float32)


adapt = BraxAdapter
