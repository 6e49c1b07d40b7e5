"""The part of every network that turns what is seen into features."""

import inspect
from collections.abc import Iterable, Sequence
from itertools import groupby

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Memory, Observation, Seen
from surefoot.envs.spaces.entries import Entry, joined_columns
from surefoot.envs.spaces.observations import ObservationCodec
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.arrays import PyTree
from surefoot.kit.networks.custom import Network, NetworkSetup
from surefoot.kit.networks.layers.motion import stress_motion
from surefoot.kit.networks.layers.stack import HIDDEN, RECURRENT, SPATIAL, Stack
from surefoot.kit.networks.plans import plan_layers
from surefoot.kit.networks.rows import RowPool, find_table
from surefoot.kit.networks.settings import Layer, NetworkSettings


class Encoder(eqx.Module):
    """Turns the entries that are not privileged into one vector.

    It holds the reals, with any table pooled, then the symbols one-hot, then the convolved images.
    """

    convolutions: tuple[Stack, ...]
    pool: RowPool | None
    vectors: tuple[Entry, ...] = eqx.field(static=True)
    images: tuple[Entry, ...] = eqx.field(static=True)
    frame_differences: bool = eqx.field(static=True)

    def __init__(
        self,
        spaces: Spaces,
        plan: Sequence[tuple[int, Layer]],
        name: str,
        key: Array,
        network: NetworkSettings,
    ) -> None:
        entries = [entry for entry in spaces.observation.entries if not entry.is_privileged]
        self.vectors = tuple(entry for entry in entries if not entry.image)
        self.images = tuple(entry for entry in entries if entry.image)
        self.frame_differences = network.frame_differences
        stacks = []
        for number, image in enumerate(entry.image for entry in entries if entry.image):
            channels, height, width = image.shape
            image_key = jax.random.fold_in(key, number)
            shape = (height, width, channels)
            own = f"{name}_image{number}"
            stacks.append(Stack(plan, shape, "relu", own, image_key, network.precision))
        self.convolutions = tuple(stacks)
        self.pool = None
        if table := find_table(spaces, network):
            pool_key = jax.random.fold_in(key, len(stacks))
            self.pool = RowPool(table, network.activation or "tanh", pool_key)

    @property
    def size(self) -> int:
        """The number of features."""
        plain = _n_inputs(entry for entry in self.vectors if not self._is_pooled(entry))
        pooled = self.pool.size if self.pool else 0
        return plain + pooled + sum(stack.size for stack in self.convolutions)

    def _is_pooled(self, entry: Entry) -> bool:
        return self.pool is not None and entry == self.pool.table.entry

    def __call__(self, seen: Seen) -> Array:
        parts = []
        for is_pooled, entries in groupby(self.vectors, self._is_pooled):
            if self.pool and is_pooled:
                parts.append(self.pool(seen))
            else:
                parts += _inputs(list(entries), seen.observation)
        for stack, entry in zip(self.convolutions, self.images, strict=True):
            assert entry.image is not None
            planes = jnp.moveaxis(entry.view(seen.observation), -3, -1)
            pixels = planes.astype(jnp.float32) * (1 / entry.image.brightest)
            if self.frame_differences:
                stack, pixels = stress_motion(stack, pixels, entry.image.colours)
            features, _ = stack(pixels, seen, {})
            parts.append(features.reshape(*seen.first.shape, -1))
        return jnp.concatenate(parts, axis=-1)


class CustomEncoder(eqx.Module):
    """A user's `Network`, batched. Its leaves that are not arrays are held apart from JAX."""

    arrays: Network
    rest: Network = eqx.field(static=True)
    codec: ObservationCodec = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, codec: ObservationCodec, network: NetworkSettings, key: Array) -> None:
        cls, setup = network.custom, NetworkSetup(codec.space, key)
        assert cls is not None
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
    """The body of a network, from what is seen to features: an encoder, then its other layers."""

    encoder: Encoder | CustomEncoder
    """Turns an observation into one vector, `[T, B, encoder.size]`."""
    stack: Stack
    """The dense and recurrent layers that follow."""
    privileged: tuple[Entry, ...] = eqx.field(static=True)
    """The entries that a critic reads beside the encoder's vector. Any other torso has none."""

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

        Only a critic's torso reads privileged entries, such as a central critic's global state.
        """
        codec = spaces.observation
        self.privileged = tuple(codec.privileged) if is_critic else ()
        reads_images = bool(codec.images) and not network.custom
        plan = list(enumerate(plan_layers(network, reads_images) if layers is None else layers))
        split = _end_of_convolutions(plan) if reads_images else 0
        encoder_key, stack_key = jax.random.split(key)
        if network.custom:
            self.encoder = CustomEncoder(codec, network, encoder_key)
        else:
            self.encoder = Encoder(spaces, plan[:split], name, encoder_key, network)
        activation = network.activation or "tanh"
        inputs = self.privileged_inputs.stop
        self.stack = Stack(plan[split:], (inputs,), activation, name, stack_key, network.precision)

    @property
    def size(self) -> int:
        """The number of features."""
        return self.stack.size

    @property
    def privileged_inputs(self) -> slice:
        """Which inputs of the first layer after the encoder are the privileged entries."""
        return slice(self.encoder.size, self.encoder.size + _n_inputs(self.privileged))

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        """Features `[T, B, size]`, and its memory after each step."""
        inputs = [self.encoder(seen), *_inputs(self.privileged, seen.observation)]
        return self.stack(jnp.concatenate(inputs, axis=-1), seen, memory)


def torsos_of(model: PyTree) -> list[Torso]:
    """Every torso within a model, in the order of its fields."""
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Torso))
    return [node for node in nodes if isinstance(node, Torso)]


def has_central_critic(model: PyTree) -> bool:
    """Whether any of its torsos reads privileged entries."""
    return any(torso.privileged for torso in torsos_of(model))


def _inputs(entries: Sequence[Entry], observation: Observation) -> list[Array]:
    """What a dense layer reads of these entries: the reals, and then each symbol one-hot."""
    reals = joined_columns(entry for entry in entries if entry.kind == "reals")
    inputs = [observation.reals[..., columns] for columns in reals]
    for entry in entries:
        for column, options in enumerate(entry.options, entry.start):
            symbols = observation.symbols[..., column]
            inputs.append(jax.nn.one_hot(symbols, options, dtype="float32"))
    return inputs


def _n_inputs(entries: Iterable[Entry]) -> int:
    return sum(entry.size if entry.kind == "reals" else sum(entry.options) for entry in entries)


def _end_of_convolutions(plan: Sequence[tuple[int, Layer]]) -> int:
    """Images are flattened after the last convolution or pool that comes before any vector."""
    end = 0
    for index, layer in plan:
        if layer.type in (*HIDDEN, *RECURRENT, "flatten"):
            break
        if layer.type in SPATIAL:
            end = index + 1
    return end
