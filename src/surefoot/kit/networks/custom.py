"""The protocol of a user's own network."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import gymnasium as gym
from jax import Array


@dataclass(frozen=True)
class NetworkSetup:
    """What a `Network` is built from, besides its own arguments."""

    observation_space: gym.Space
    key: Array


class Network(eqx.Module):
    """Turns one observation into a vector of features. Surefoot adds batching, memory and heads.

    It is built as `YourNetwork(setup, **network.kwargs)`, where `setup` is a `NetworkSetup`.
    """

    @abstractmethod
    def __call__(self, observation: Any) -> Array:
        """`observation` has its space's structure. Reals are normalised; images are unchanged."""
