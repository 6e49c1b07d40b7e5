"""An env in pure JAX, which trains in the compiled loop.

surefoot train ppo examples/custom_jax_env.py:Homing --steps 20000
"""

import gymnasium as gym
import jax
import jax.numpy as jnp

import surefoot as sf


class Homing(sf.JaxEnv):
    """Step left or right along a line until you are home, at 0."""

    observation_space = gym.spaces.Box(-10, 10, (1,))
    action_space = gym.spaces.Discrete(2)
    max_episode_steps = 50

    def reset(self, key):
        place = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        return sf.JaxStep(state=place, observation=place)

    def step(self, state, action, key):
        place = state + jnp.where(action == 1, 0.1, -0.1)
        distance = jnp.abs(place[0])
        return sf.JaxStep(place, place, reward=-distance, terminated=distance < 0.1)
