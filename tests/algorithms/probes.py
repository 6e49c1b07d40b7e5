"""Envs whose right values are known. Each is a JaxEnv, which either loop can run."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import surefoot as sf

CONSTANT, FROM_OBSERVATION, DELAYED, FROM_ACTION, FROM_BOTH, TIME_LIMIT = range(6)


def action_space(is_continuous):
    return spaces.Box(2, 6, (1,)) if is_continuous else spaces.Discrete(2, start=-1)


def lean(action):
    """From -1 to 1: how far an action of either space is toward its upper end."""
    return (action[0] - 4) / 2 if jnp.ndim(action) else 2 * action + 1


class Probes(sf.JaxEnv):
    """Six probes in one env, so that an algorithm compiles and trains once for all of them.

    An observation is the probe, a signal of 0 or 1, and whether the delayed reward is near.
    """

    observation_space = spaces.MultiDiscrete([6, 2, 2])
    max_episode_steps = 3

    def __init__(self, is_continuous=False):
        self.action_space = action_space(is_continuous)

    def reset(self, key):
        state = jax.random.randint(key, (3,), 0, jnp.array([6, 2, 1]))
        return sf.JaxStep(state, state)

    def step(self, state, action, key):
        probe, sign, is_near = state[0], 2 * state[1] - 1, state[2]
        reward = jnp.array([1, sign, is_near, lean(action), sign * lean(action), 1])[probe]
        goes_on = (probe == TIME_LIMIT) | ((probe == DELAYED) & (is_near == 0))
        state = state.at[2].set(jnp.int32(probe == DELAYED))
        return sf.JaxStep(state, state, reward, ~goes_on)


class Recall(sf.JaxEnv):
    """A cue is shown once, and asked for five steps later."""

    observation_space = spaces.Box(-1, 1, (2,))
    max_episode_steps = 6

    def __init__(self, is_continuous=False):
        self.action_space = action_space(is_continuous)

    def reset(self, key):
        cue = jax.random.rademacher(key, (), jnp.float32)
        return sf.JaxStep((cue, 0), jnp.array([cue, 0]))

    def step(self, state, action, key):
        cue, time = state
        reward = jnp.where(time == 5, cue * lean(action), 0)
        return sf.JaxStep((cue, time + 1), jnp.array([0.0, time == 4]), reward, time == 5)
