"""The part of every network that turns what is seen into features."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Memory, Observation, Seen
from surefoot.envs.spaces.images import ImageLayout
from surefoot.envs.spaces.observations import ObservationCodec
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.networks.custom import NetworkSetup
from surefoot.kit.networks.layers.motion import stress_motion
from surefoot.kit.networks.layers.stack import HIDDEN, SPATIAL, Stack
from surefoot.kit.networks.plans import plan_layers
from surefoot.kit.networks.rows import RowPool, find_table
from surefoot.kit.networks.settings import Layer, NetworkSettings


class Encoder(eqx.Module):
    """Reals with any table pooled, one-hot symbols and the convolved images, side by side."""

    convolutions: tuple[Stack, ...]
    pool: RowPool | None
    layouts: tuple[ImageLayout, ...] = eqx.field(static=True)
    frame_differences: bool = eqx.field(static=True)
    symbol_options: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        spaces: Spaces,
        plan: Sequence[tuple[int, Layer]],
        name: str,
        key: Array,
        network: NetworkSettings,
    ) -> None:
        codec, self.frame_differences = spaces.observation, network.frame_differences
        stacks = []
        for number, image in enumerate(codec.images):
            channels, height, width = image.shape
            image_key = jax.random.fold_in(key, number)
            shape = (height, width, channels)
            own = f"{name}_image{number}"
            stacks.append(Stack(plan, shape, "relu", own, image_key, network.precision))
        self.convolutions = tuple(stacks)
        self.layouts = tuple(codec.images)
        self.symbol_options = codec.symbol_options
        n_reals = codec.n_reals - codec.state_size
        self.size = n_reals + sum(codec.symbol_options) + sum(s.size for s in stacks)
        self.pool = None
        if table := find_table(spaces, network):
            pool_key = jax.random.fold_in(key, len(stacks))
            self.pool = RowPool(table, network.activation or "tanh", pool_key)
            self.size += self.pool.growth

    def __call__(self, seen: Seen) -> Array:
        observation = seen.observation
        parts = [self.pool(seen) if self.pool else observation.reals]
        for column, options in enumerate(self.symbol_options):
            parts.append(jax.nn.one_hot(observation.symbols[..., column], options, dtype="float32"))
        for stack, planes, layout in zip(
            self.convolutions, observation.images, self.layouts, strict=True
        ):
            pixels = jnp.moveaxis(planes, -3, -1).astype(jnp.float32) * (1 / layout.brightest)
            if self.frame_differences:
                stack, pixels = stress_motion(stack, pixels, layout.colours)
            features, _ = stack(pixels, seen, {})
            parts.append(features.reshape(*seen.first.shape, -1))
        return jnp.concatenate(parts, axis=-1)


class CustomEncoder(eqx.Module):
    """A user's `Network`, batched. Its leaves that are not arrays are held apart from JAX."""

    arrays: Any
    rest: Any = eqx.field(static=True)
    codec: ObservationCodec = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, codec: ObservationCodec, network: NetworkSettings, key: Array) -> None:
        cls: Any = network.custom
        setup = NetworkSetup(codec.space, key)
        try:
            inspect.signature(cls.__init__).bind(None, setup, **network.kwargs)
        except TypeError as error:
            raise InputError(
                f"Cannot call {cls.__name__}(setup, **network.kwargs): {error}."
            ) from None
        built = cls(setup, **network.kwargs)
        features = jax.eval_shape(lambda blank: built(codec.restructure(blank)), codec.blank())
        if getattr(features, "ndim", None) != 1:
            raise InputError(f"{cls.__name__} must return one vector of features, not {features}.")
        self.arrays, self.rest = eqx.partition(built, eqx.is_array)
        self.codec, self.size = codec, features.shape[0]

    def __call__(self, seen: Seen) -> Array:
        network = eqx.combine(self.arrays, self.rest)

        def features(observation: Observation) -> Array:
            return network(self.codec.restructure(observation)).astype(jnp.float32)

        return jax.vmap(jax.vmap(features))(seen.observation)


class Torso(eqx.Module):
    """An encoder, then dense and recurrent layers."""

    encoder: Encoder | CustomEncoder
    stack: Stack
    _state_size: int = eqx.field(static=True)
    _sees_state: bool = eqx.field(static=True)

    def __init__(
        self,
        spaces: Spaces,
        network: NetworkSettings,
        name: str,
        key: Array,
        layers: Sequence[Layer] | None = None,
        *,
        is_critic: bool = False,
    ) -> None:
        """`name` tells its memory from other torsos'. `layers` replaces those of `network`.

        Only a critic's torso sees the global state of `agents.central_critic`.
        """
        codec = spaces.observation
        self._state_size, self._sees_state = codec.state_size, is_critic and codec.state_size > 0
        reads_images = bool(codec.images) and not network.custom
        plan = list(enumerate(plan_layers(network, reads_images) if layers is None else layers))
        split = _end_of_convolutions(plan) if reads_images else 0
        encoder_key, stack_key = jax.random.split(key)
        if network.custom:
            self.encoder = CustomEncoder(codec, network, encoder_key)
        else:
            self.encoder = Encoder(spaces, plan[:split], name, encoder_key, network)
        activation = network.activation or "tanh"
        inputs = self.encoder.size + self._sees_state * self._state_size
        self.stack = Stack(plan[split:], (inputs,), activation, name, stack_key, network.precision)

    @property
    def size(self) -> int:
        """The number of features."""
        return self.stack.size

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        """Features `[T, B, size]`, and its memory after each step."""
        if not self._state_size:
            return self.stack(self.encoder(seen), seen, memory)
        reals = seen.observation.reals
        own, state = jnp.split(reals, [reals.shape[-1] - self._state_size], axis=-1)
        features = self.encoder(replace(seen, observation=replace(seen.observation, reals=own)))
        if self._sees_state:
            features = jnp.concatenate([features, state], axis=-1)
        return self.stack(features, seen, memory)


def has_central_critic(model: Any) -> bool:
    """Whether any of its torsos sees the global state."""
    parts = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Torso))
    return any(isinstance(part, Torso) and part._sees_state for part in parts)


def _end_of_convolutions(plan: Sequence[tuple[int, Layer]]) -> int:
    """Images are flattened after the last convolution or pool that comes before any vector."""
    end = 0
    for index, layer in plan:
        if layer.type in (*HIDDEN, "lstm", "gru", "flatten"):
            break
        if layer.type in SPATIAL:
            end = index + 1
    return end
