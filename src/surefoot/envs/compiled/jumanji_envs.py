"""jumanji's envs as `JaxEnv`s."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array
from jax import Array

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_package
from surefoot.envs.compiled.adapters import device_value, like
from surefoot.envs.compiled.jumanji_tables import TABLES
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.envs.spaces.actions.masks import JOINT_KEY
from surefoot.envs.spaces.observations import MASK_KEY

# They reset and batch, which Surefoot does itself.
_TRAINING_WRAPPERS = ("AutoResetWrapper", "VmapWrapper", "VmapAutoResetWrapper")


def make(name: str, kwargs: Mapping[str, Any]) -> "JumanjiAdapter":
    """The env `jumanji/Name-v1`. The arguments go to its constructor."""
    if not find_spec("tree"):  # jumanji imports it, but does not install it.
        raise InputError(f"The env jumanji/{name} needs two packages: pip install jumanji dm-tree")
    jumanji = import_package("jumanji", f"The env jumanji/{name}")
    if name not in (names := sorted(jumanji.registered_environments())):
        raise InputError(f"jumanji has no env '{name}'. {suggest(name, names)}")
    if name.startswith("Sokoban") and not kwargs.get("generator"):
        raise InputError(f"jumanji/{name} downloads its levels. Make it yourself, in a factory.")
    try:
        return JumanjiAdapter(jumanji.make(name, **kwargs))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"Cannot make jumanji/{name} with env.kwargs: {error!s:.300}. Most sizes belong to "
            "its generator, which is an object: make the env in a factory."
        ) from None


class JumanjiAdapter(JaxEnv):
    """A jumanji env. Its `extras` are its `info`, and several agents act and are paid as one."""

    def __init__(self, env: Any) -> None:
        self.env = env = _for_one_episode(env)
        self.max_episode_steps = getattr(env, "time_limit", None)
        _, first = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        self._as_tables = TABLES.get(type(first.observation).__module__.removesuffix(".types"))
        if self._as_tables:
            shapes = jax.eval_shape(self._as_tables, first.observation)
            self.observation_space = spaces.Dict({key: _box(own) for key, own in shapes.items()})
        else:
            self.observation_space = _observation_space(env.observation_spec)
        mask = _field(first.observation, MASK_KEY)
        self.action_space = _action_space(env.action_spec, () if mask is None else mask.shape)

    def reset(self, key: Array) -> JaxStep:
        state, timestep = self.env.reset(jax.random.key_data(key))
        later, _ = jax.eval_shape(self._step, state, create_zero_array(self.action_space))
        return self._show(like(state, later), timestep)

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        after, timestep = self._step(state, action)
        return self._show(like(after, state), timestep)

    def _step(self, state: Any, action: Any) -> tuple[Any, Any]:
        return self.env.step(state, jnp.asarray(action, self.env.action_spec.dtype))

    def _show(self, state: Any, timestep: Any) -> JaxStep:
        own, info = timestep.observation, dict(timestep.extras or {})
        if (mask := _field(own, MASK_KEY)) is not None:
            info |= self._masks(jnp.asarray(mask, bool))
        shown = self._as_tables(own) if self._as_tables else _nested(self.observation_space, own)
        goes_on = jnp.any(timestep.discount > 0)
        ending = timestep.last() & ~goes_on, timestep.last() & goes_on
        observation = device_value(self.observation_space, shown)
        return JaxStep(state, observation, jnp.sum(timestep.reward), *ending, info=info)

    def _masks(self, mask: Array) -> dict[str, Array]:
        """The mask as `info`. If it allows nothing, as for an agent that is done, it allows all."""
        options = tuple(getattr(self.action_space, "nvec", ()))
        # For two choices of two, both kinds of mask have one shape. It counts as a row for each.
        if mask.shape == options != (2, 2):
            return {JOINT_KEY: mask | ~mask.any()}
        return {MASK_KEY: mask | ~mask.any(-1, keepdims=True)}


def _for_one_episode(env: Any) -> Any:
    """`env` without jumanji's training wrappers, which must be its outermost."""
    while type(env).__name__ in _TRAINING_WRAPPERS:
        env = env._env
    inner = env
    while (inner := vars(inner).get("_env")) is not None:
        if (name := type(inner).__name__) in _TRAINING_WRAPPERS:
            raise InputError(f"Surefoot resets and batches a jumanji env itself. Remove {name}.")
    return env


def _field(observation: Any, name: str) -> Any:
    if isinstance(observation, Mapping):
        return observation.get(name)
    return getattr(observation, name, None)


def _nested(space: spaces.Space, value: Any) -> Any:
    """Named tuples and dataclasses as the dicts that `space` describes."""
    if not isinstance(space, spaces.Dict):
        return value
    return {key: _nested(part, _field(value, key)) for key, part in space.items()}


def _observation_space(spec: Any) -> spaces.Space:
    """A spec as Boxes of reals. Most integers are counts or places, and some pass their bounds."""
    if not hasattr(spec, "shape"):
        parts = {key: part for key, part in spec._specs.items() if key != MASK_KEY}
        return spaces.Dict({key: _observation_space(part) for key, part in parts.items()})
    return _box(spec)


def _action_space(spec: Any, mask_shape: tuple[int, ...]) -> spaces.Space:
    if not hasattr(spec, "shape"):
        raise InputError("A jumanji env's action must be one array. Write a sf.JaxEnv around it.")
    box = _box(spec)
    if not (np.issubdtype(spec.dtype, np.integer) and box.is_bounded()):
        return box
    start, options = box.low.astype(int), (box.high - box.low + 1).astype(int)
    if not hasattr(spec, "num_values") and mask_shape[:-1] == spec.shape != ():
        options = np.minimum(options, mask_shape[-1])  # MultiCVRP's bound is one too high.
    if spec.shape:
        return spaces.MultiDiscrete(options, start=start)
    return spaces.Discrete(int(options), start=int(start))


def _box(spec: Any) -> spaces.Box:
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    low, high = (np.full(spec.shape, bound, np.float32) for bound in bounds)
    return spaces.Box(low, high, spec.shape)


adapt = JumanjiAdapter
