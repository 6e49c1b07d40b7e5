"""A batch of one JAX env, with resets, time limits, statistics and checks inside the program."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError
from surefoot.envs.compatibility.info import dotted_keys, look_up
from surefoot.envs.compiled.adapters import choose
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.envs.compiled.wrappers import OWN_REWARD
from surefoot.envs.durations import missing_duration
from surefoot.envs.episode_statistics import SUCCESS
from surefoot.envs.spaces.actions.masks import mask_in, with_held
from surefoot.envs.spaces.actions.runaway import RUNAWAY_ACTION, action_limit
from surefoot.envs.spaces.arrays import Action, Seen
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.keys import counted_key
from surefoot.kit.maths.moments import add_without_loss

# The columns of a step's log. The length is 0 unless an episode ended; measures follow.
FAULT, LENGTH, REWARD = range(3)
# In the order in which `_fault` looks for them. The log counts them from 1, and has 0 for none.
FAULTS = (
    RUNAWAY_ACTION,
    "The observation holds NaN or infinity (in {}). Fix the env.",
    "The reward is NaN or infinite (in {}). Fix the env.",
    "The action mask allows no action (in {}). Fix the env.",
    "The step's time, info['{key}'] (env.step_time), must be finite and 0 or more (in {}). "
    "Fix the env.",
)
_REDUCERS: dict[str, Any] = {"last": lambda _, value: value, "max": jnp.maximum, "min": jnp.minimum}


class EnvStates(eqx.Module):
    """Every env's state, and its episode so far."""

    state: Any
    seen: Seen
    length: Array
    totals: Array  # The reward, then each measure.
    totals_error: Array  # What rounding has taken from each sum.


class BatchStep(eqx.Module):
    """What a step led to, before any reset."""

    seen: Seen
    reward: Array
    terminated: Array
    truncated: Array
    measures: dict[str, Array]


class JaxEnvBatch:
    """Pure functions over `size` copies of an env."""

    def __init__(
        self,
        env: JaxEnv,
        spaces: Spaces,
        size: int,
        time_limit: int | None,
        reductions: Mapping[str, str],
        step_time: str | None = None,
        group_size: int = 1,
    ) -> None:
        self.env, self.spaces, self.size, self.time_limit = env, spaces, size, time_limit
        self._groups = np.arange(size) // group_size  # The envs of one share their random draws.

        def first_step(key: Array, action: Action) -> JaxStep:
            state = _checked(env.reset(key), "reset").state
            return _checked(env.step(state, spaces.action.decode(action), key), "step")

        key = jax.eval_shape(jax.random.key, 0)
        self._step_shapes = jax.eval_shape(first_step, key, spaces.action.blank())
        info = self._step_shapes.info
        self.has_masks = mask_in(info) is not None
        self.step_time = step_time
        if step_time and look_up(info, step_time) is None:
            raise missing_duration(info, step_time)
        if missing := [key for key in reductions if look_up(info, key) is None]:
            advice = suggest(missing[0], dotted_keys(info)) if info else "It has no keys."
            raise InputError(
                f"limits or log.info names '{missing[0]}', which the env's info lacks. {advice}"
            )
        if wide := [key for key in reductions if np.size(look_up(info, key)) != 1]:
            raise InputError(f"The env's info['{wide[0]}'] must be one number.")
        self.reductions = ({SUCCESS: "last"} if SUCCESS in info else {}) | dict(reductions)
        self.log_width = REWARD + 1 + len(self.reductions)

    def start(self, key_data: Array, step: int | Array) -> EnvStates:
        """Every env at the start of an episode that begins after `step`."""
        return jax.vmap(self._reset)(counted_key(key_data, step, 2 * self._groups))

    def _reset(self, key: Array) -> EnvStates:
        step = self.env.reset(key)
        # The state keeps the types that steps give it, so that both can share a loop.
        state = jax.tree.map(
            lambda x, like: jnp.asarray(x, like.dtype), step.state, self._step_shapes.state
        )
        totals = jnp.zeros(1 + len(self.reductions), jnp.float32)
        return EnvStates(
            state, self._seen(step, first=True), jnp.zeros((), jnp.int32), totals, totals
        )

    def _seen(self, step: JaxStep, first: bool) -> Seen:
        observations, actions = self.spaces.observation, self.spaces.action
        mask = with_held(mask_in(step.info), step.observation if observations.holds_mask else None)
        if mask is None or not actions.options:
            flat = jnp.ones(actions.mask_width, bool)
        else:
            flat = actions.masks.flatten(mask, jnp)
        return Seen(observations.encode(step.observation), flat, jnp.array(first))

    def step(
        self,
        env_states: EnvStates,
        action: Action,
        key_data: Array,
        step: Array,
        active: Array | None,
    ) -> tuple[EnvStates, BatchStep, Array]:
        """Step the active envs, and reset those that end. Also gives `[envs, log_width]` to log."""
        keys = counted_key(key_data, step, 2 * self._groups + 1)
        stepped, result, log = jax.vmap(self._step)(env_states, action, keys)
        ended = result.terminated | result.truncated
        stepped = jax.lax.cond(
            ended.any(),
            lambda: jax.vmap(choose)(ended, self.start(key_data, step), stepped),
            lambda: stepped,
        )
        if active is None:
            return stepped, result, log
        kept = jax.vmap(choose)(active, stepped, env_states)
        return kept, result, jnp.where(active[:, None], log, 0)

    def _step(
        self, env_state: EnvStates, action: Action, key: Array
    ) -> tuple[EnvStates, BatchStep, Array]:
        step = self.env.step(env_state.state, self.spaces.action.decode(action), key)
        seen, length = self._seen(step, first=False), env_state.length + 1
        reward = jnp.asarray(step.reward, jnp.float32).reshape(())
        terminated = jnp.asarray(step.terminated, bool).reshape(())
        truncated = jnp.asarray(step.truncated, bool).reshape(())
        if self.time_limit is not None:
            truncated |= length >= self.time_limit

        measures = {
            name: jnp.asarray(look_up(step.info, name), jnp.float32).reshape(())
            for name in self.reductions
        }
        paid = step.info.get(OWN_REWARD, reward)
        values = jnp.stack([paid, *measures.values()])
        kinds = np.array(["sum", *self.reductions.values()])
        sums, errors = add_without_loss(env_state.totals, env_state.totals_error, values)
        totals = jnp.stack(
            [
                total
                if kind in ("sum", "mean")
                else jnp.where(length == 1, value, _REDUCERS[kind](so_far, value))
                for kind, total, so_far, value in zip(
                    kinds, sums, env_state.totals, values, strict=True
                )
            ]
        )
        reported = jnp.where(kinds == "mean", totals / length, totals)

        fault = self._fault(env_state.seen, action, seen, paid, measures)
        log = jnp.stack([fault, length * (terminated | truncated), *reported], dtype=jnp.float32)
        # Nothing is chosen in a final state, so its mask may be empty.
        final = Seen(seen.observation, seen.mask | self._is_stuck(seen), seen.first)
        stepped = EnvStates(
            step.state, seen, length, totals, jnp.where(jnp.isfinite(errors), errors, 0)
        )
        return stepped, BatchStep(final, reward, terminated, truncated, measures), log

    def _fault(
        self, before: Seen, action: Action, after: Seen, reward: Array, measures: dict[str, Array]
    ) -> Array:
        """The number of the first of the `FAULTS` that a step has."""
        is_in_range = (jnp.abs(action.reals) <= action_limit(self.spaces.action)).all()
        was_finite = _is_finite(before)
        checks = [
            is_in_range | ~was_finite,  # A policy that is shown NaN is not to blame for giving it.
            was_finite & _is_finite(after),
            jnp.isfinite(reward),
            ~self._is_stuck(before),
        ]
        if self.step_time:
            duration = measures[self.step_time]
            checks.append((duration >= 0) & (duration < jnp.inf))
        return jnp.select([~passed for passed in checks], list(range(1, len(checks) + 1)))

    def _is_stuck(self, seen: Seen) -> Array:
        """Whether the mask leaves some choice with no option."""
        choices = jnp.split(seen.mask, self.spaces.action.masks.starts[1:])
        return ~jnp.stack([choice.any() | (not choice.size) for choice in choices]).all()


def _checked(step: object, method: str) -> JaxStep:
    if not isinstance(step, JaxStep):
        raise InputError(f"A JaxEnv's {method} must return a JaxStep, not a {type(step).__name__}.")
    return step


def _is_finite(seen: Seen) -> Array:
    arrays = (seen.observation.reals, *seen.observation.images)
    return jnp.stack([jnp.isfinite(array).all() for array in arrays]).all()
