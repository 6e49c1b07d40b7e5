"""The built-in wrappers around a `JaxEnv`, so that they run inside the compiled loop.

Each takes its spaces from the host's wrapper, and the tests hold its steps to that one's too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.compatibility.info import look_up
from surefoot.envs.compiled.adapters import choose, device_value, like
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.envs.making.adapting import SpacesOnly
from surefoot.envs.spaces.actions.masks import mask_in, with_held
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.wrappers.base import BuiltInWrapper
from surefoot.envs.wrappers.chain import BUILT_IN_WRAPPERS
from surefoot.envs.wrappers.discretising import DiscretiseActions
from surefoot.envs.wrappers.observations import FrameStack, Keep, Scale
from surefoot.envs.wrappers.rewards import ClipReward, EndReward, RepeatAction

# In `info`: what the env itself paid for the step, by which episodes are scored.
OWN_REWARD = "surefoot.own_reward"


class _Layer(JaxEnv):
    """A wrapper around a `JaxEnv`. `reductions` say how the measures of several steps add up."""

    def __init__(self, env: JaxEnv, wrapper: Any, reductions: Mapping[str, str]) -> None:
        self.env, self.wrapper, self.reductions = env, wrapper, reductions
        self.max_episode_steps = env.max_episode_steps
        on_host = wrapper.wrap(SpacesOnly(env.observation_space, env.action_space))
        self.observation_space, self.action_space = on_host.observation_space, on_host.action_space

    def reset(self, key: Array) -> JaxStep:
        return self.env.reset(key)


class _Innermost(JaxEnv):
    """The env as wrappers need it: in its spaces' types, with its time limit and `OWN_REWARD`."""

    def __init__(self, env: JaxEnv, time_limit: int | None) -> None:
        self.env, self.max_episode_steps = env, time_limit or env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, key: Array) -> JaxStep:
        step = self.env.reset(key)
        observation = device_value(self.observation_space, step.observation)
        return replace(step, state=(step.state, jnp.int32(0)), observation=observation)

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        inner, length = state
        step = self.env.step(inner, device_value(self.action_space, action), key)
        reward = jnp.asarray(step.reward, jnp.float32).reshape(())
        is_out_of_time = length + 1 >= (self.max_episode_steps or jnp.inf)
        return JaxStep(
            (step.state, length + 1),
            device_value(self.observation_space, step.observation),
            reward,
            jnp.asarray(step.terminated, bool).reshape(()),
            jnp.asarray(step.truncated, bool).reshape(()) | is_out_of_time,
            {**step.info, OWN_REWARD: reward},
        )


class _Observations(_Layer):
    def reset(self, key: Array) -> JaxStep:
        return self._changed(self.env.reset(key))

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        return self._changed(self.env.step(state, action, key))

    def _changed(self, step: JaxStep) -> JaxStep:
        change, _ = self.wrapper.fitted(self.env.observation_space, jnp)
        return replace(step, observation=change(step.observation))


class _Actions(_Layer):
    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        change, _ = self.wrapper.fitted(self.env.action_space, jnp)
        return self.env.step(state, change(action), key)


class _ClipReward(_Layer):
    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = self.env.step(state, action, key)
        return replace(step, reward=jnp.clip(step.reward, self.wrapper.low, self.wrapper.high))


class _EndReward(_Layer):
    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        step = self.env.step(state, action, key)
        if_terminated, if_truncated = self.wrapper.sums
        added = jnp.where(
            step.terminated, if_terminated, jnp.where(step.truncated, if_truncated, 0)
        )
        return replace(step, reward=added + step.reward)


class _FrameStack(_Layer):
    def reset(self, key: Array) -> JaxStep:
        step = self.env.reset(key)
        frames = jax.tree.map(lambda x: jnp.stack([x] * self.wrapper.size), step.observation)
        return self._showing(step, frames)

    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        inner, frames = state
        step = self.env.step(inner, action, key)
        frames = jax.tree.map(
            lambda old, new: jnp.concatenate([old[1:], new[None]]), frames, step.observation
        )
        return self._showing(step, frames)

    def _showing(self, step: JaxStep, frames: Any) -> JaxStep:
        shown = frames
        if isinstance(frames, Mapping) and MASK_KEY in frames:
            shown = {**frames, MASK_KEY: step.observation[MASK_KEY]}
        return replace(step, state=(step.state, frames), observation=shown)


class _RepeatAction(_Layer):
    def step(self, state: Any, action: Any, key: Array) -> JaxStep:
        def again(last: JaxStep, key: Array) -> tuple[JaxStep, tuple[Any, ...]]:
            is_taken = ~jnp.logical_or(last.terminated, last.truncated)
            step = choose(is_taken, self.env.step(last.state, action, key), last)
            return step, (is_taken, step.reward, step.info)

        shapes = jax.eval_shape(self.env.step, state, action, key)
        blank = jax.tree.map(jnp.zeros_like, replace(shapes, state=None))
        start = replace(blank, state=like(state, shapes.state))
        keys = jax.random.split(key, self.wrapper.times)
        step, (is_taken, rewards, infos) = jax.lax.scan(again, start, keys)
        joined = {
            name: _JOIN[reduction](jnp.float32(values).T, axis=-1, where=is_taken)
            for name, reduction in {**self.reductions, OWN_REWARD: "sum"}.items()
            if reduction != "last" and (values := look_up(infos, name)) is not None
        }
        return replace(step, reward=rewards.sum(where=is_taken), info={**step.info, **joined})


_JOIN: dict[str, Callable[..., Array]] = {
    "sum": jnp.sum,
    "mean": jnp.mean,
    "max": partial(jnp.max, initial=-jnp.inf),
    "min": partial(jnp.min, initial=jnp.inf),
}
# `discretise` is not among them, since its bins would hide a NaN.
_LAYERS: dict[type, Callable[..., _Layer]] = {
    Scale: _Observations,
    Keep: _Observations,
    FrameStack: _FrameStack,
    RepeatAction: _RepeatAction,
    ClipReward: _ClipReward,
    EndReward: _EndReward,
    DiscretiseActions: _Actions,
}


def why_not_compiled(env: JaxEnv, entries: Sequence[Mapping[str, Any]]) -> str | None:
    """Why these entries of `env.wrappers` need the host loop; None if they do not."""
    names = [entry["type"] for entry in entries]
    for name in names:
        if BUILT_IN_WRAPPERS.get(name) not in _LAYERS:
            return f"the wrapper '{name}' runs only on the host"
    if "repeat_action" in names and _has_masks(env):
        return "repeat_action obeys an action mask only on the host"
    return None


def _has_masks(env: JaxEnv) -> bool:
    first = jax.eval_shape(env.reset, jax.random.key(0))
    return with_held(mask_in(first.info), first.observation) is not None


def wrapped(
    env: JaxEnv,
    wrappers: Sequence[BuiltInWrapper],
    time_limit: int | None,
    reductions: Mapping[str, str],
) -> JaxEnv:
    """`env` with the wrappers around it, innermost first. The time limit counts its own steps."""
    if wrappers:
        env = _Innermost(env, time_limit)
    for wrapper in wrappers:
        env = _LAYERS[type(wrapper)](env, wrapper, reductions)
    return env


def unwrapped(env: JaxEnv) -> JaxEnv:
    """The inverse of `wrapped`."""
    return unwrapped(env.env) if isinstance(env, _Layer | _Innermost) else env
