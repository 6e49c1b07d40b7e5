"""brax's envs."""

import importlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from surefoot.config.settings import suggest
from surefoot.envs.compiled.adapters import like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.errors import InputError, import_package

# They reset and batch, which Surefoot does itself, or end episodes without a final observation.
_TRAINING_WRAPPERS = "brax.envs.wrappers.training"


def make(name: str, kwargs: Mapping[str, Any]) -> "Adapter":
    """The env `brax/name`. The arguments go to its constructor."""
    envs = import_package("brax.envs", f"The env brax/{name}")
    if name not in envs._envs:
        raise InputError(f"brax has no env '{name}'. {suggest(name, envs._envs)}")
    try:
        return Adapter(envs.get_environment(name, **kwargs))
    except (TypeError, ValueError, AttributeError) as error:
        version = importlib.import_module("mujoco").__version__
        raise InputError(
            f"Cannot make brax/{name}: {error!s:.300}. Check env.kwargs. brax's own models also "
            f"fail with MuJoCo 4.2, and work with 3.3.7; this is {version}."
        ) from None


class Adapter(JaxEnv):
    """Its `done` is a termination, and its `metrics` are the `info`."""

    max_episode_steps = 1000  # As brax trains with.

    def __init__(self, env: Any) -> None:
        while type(env).__module__ == _TRAINING_WRAPPERS:
            own = vars(env)
            if own.get("action_repeat", 1) != 1:
                raise InputError("Make the brax env without action_repeat, and raise n_frames.")
            self.max_episode_steps = own.get("episode_length", self.max_episode_steps)
            env = env.env
        self.env = env
        shapes = jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)).obs)
        self.observation_space = _unbounded(shapes)
        # brax's own trainers squash actions to ±1, so its envs are written for that.
        self.action_space = spaces.Box(-1, 1, (env.action_size,), np.float32)

    def reset(self, key: Array) -> JaxStep:
        state = self.env.reset(jax.random.key_data(key))
        later = jax.eval_shape(self._step, state, np.zeros(self.env.action_size, np.float32))
        return JaxStep(like(state, later), state.obs)

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        after = self._step(state, action)
        return JaxStep(like(after, state), after.obs, after.reward, after.done, info=after.metrics)

    def _step(self, state: Any, action: Any) -> Any:
        """Envs change these mappings in place."""
        own = replace(state, metrics=dict(state.metrics), info=dict(state.info))
        return self.env.step(own, action)


def _unbounded(shapes: Any) -> spaces.Space:
    if isinstance(shapes, Mapping):
        return spaces.Dict({key: _unbounded(part) for key, part in shapes.items()})
    return spaces.Box(-np.inf, np.inf, shapes.shape, np.float32)
