"""A network of your own, in Equinox. Surefoot adds batching, memory and the heads.

surefoot train ppo CartPole-v1 --set network.custom=examples/custom_network.py:Residual
"""

import equinox as eqx
import jax
import jax.numpy as jnp

import surefoot as sf


class Residual(sf.Network):
    """Dense layers with skip connections. `network.kwargs` sets `width` and `depth`."""

    entry: eqx.nn.Linear
    blocks: list[eqx.nn.Linear]

    def __init__(self, setup: sf.NetworkSetup, width=32, depth=2):
        entry_key, *keys = jax.random.split(setup.key, 1 + depth)
        self.entry = eqx.nn.Linear(setup.observation_space.shape[0], width, key=entry_key)
        self.blocks = [eqx.nn.Linear(width, width, key=key) for key in keys]

    def __call__(self, observation):
        features = jnp.tanh(self.entry(observation))
        for block in self.blocks:
            features += jnp.tanh(block(features))
        return features
