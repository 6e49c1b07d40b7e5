"""The first part of a torso, which turns an observation's entries into one vector."""

import inspect
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Observation, Seen
from surefoot.envs.spaces.entries import Entry, joined_columns
from surefoot.envs.spaces.observations import ObservationCodec
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.arrays import split_into
from surefoot.kit.networks.custom import Network, NetworkSetup
from surefoot.kit.networks.layers.motion import stress_motion
from surefoot.kit.networks.layers.stack import Stack
from surefoot.kit.networks.proposals import ProposalReader
from surefoot.kit.networks.settings import Layer, NetworkSettings
from surefoot.kit.networks.tables.finding import find_tables
from surefoot.kit.networks.tables.heads import Features
from surefoot.kit.networks.tables.links import links_between, n_edge_inputs
from surefoot.kit.networks.tables.pooling import RowPool
from surefoot.kit.networks.tables.table import Table

Plan = Sequence[tuple[int, Layer]]
# Only attention reads a graph's edges. The numbers set these layers apart from the user's own.
_GRAPH_LAYERS = [(100, Layer(type="attention")), (101, Layer(type="attention"))]


class Encoder(eqx.Module):
    """Turns the entries that are not privileged into one vector, and gives the tables' rows.

    The vector holds the reals, with each table pooled, then the symbols one-hot, then the images.
    """

    convolutions: tuple[Stack, ...]
    pools: tuple[RowPool, ...]
    attention: Stack | None  # The layers that the rows of all tables go through together.
    vectors: tuple[Entry, ...] = eqx.field(static=True)  # A table is here by its first entry.
    images: tuple[Entry, ...] = eqx.field(static=True)
    frame_differences: bool = eqx.field(static=True)
    proposal: ProposalReader | None = eqx.field(static=True)

    def __init__(
        self,
        spaces: Spaces,
        image_plan: Plan,
        row_plan: Plan,
        name: str,
        key: Array,
        network: NetworkSettings,
    ) -> None:
        tables = find_tables(spaces, network)
        joined = [entry for table in tables for entry in table.entries[1:]]
        entries = [
            entry
            for entry in spaces.observation.for_actors
            if not (entry.is_edges or entry in joined)
        ]
        self.vectors = tuple(entry for entry in entries if not entry.image)
        self.images = tuple(entry for entry in entries if entry.image)
        self.frame_differences = network.frame_differences
        self.proposal = ProposalReader.of(spaces, network)
        stacks = []
        for number, image in enumerate(entry.image for entry in entries if entry.image):
            channels, height, width = image.shape
            image_key = jax.random.fold_in(key, number)
            shape = (height, width, channels)
            image_name = f"{name}_image{number}"
            stacks.append(
                Stack(image_plan, shape, "relu", image_name, image_key, network.precision)
            )
        self.convolutions = tuple(stacks)

        self.attention, width = None, network.row_size
        if (n_edges := n_edge_inputs(tables)) or row_plan:
            attention_key = jax.random.fold_in(key, len(stacks) + len(tables))
            self.attention = Stack(
                row_plan or _GRAPH_LAYERS,
                (width,),
                network.activation or "tanh",
                name,
                attention_key,
                network.precision,
                n_edge_inputs=n_edges,
            )
            width = self.attention.size
        self.pools = tuple(
            RowPool(table, network, jax.random.fold_in(key, n), width, self._n_inputs(table))
            for n, table in enumerate(tables, len(stacks))
        )

    def _n_inputs(self, table: Table) -> int:
        return table.n_inputs + (self.proposal.n_inputs(table.group) if self.proposal else 0)

    def _rows_of(self, table: Table, seen: Seen) -> Array:
        proposed = self.proposal.inputs(seen, table.group) if self.proposal else []
        return jnp.concatenate([table.rows(seen), *proposed], -1)

    @property
    def tables(self) -> tuple[Table, ...]:
        """The tables that it reads."""
        return tuple(pool.table for pool in self.pools)

    @property
    def row_sizes(self) -> tuple[int, ...]:
        """How many numbers it gives for each row of each table."""
        return tuple(
            self._n_inputs(table) + (self.attention.size if self.attention else 0)
            for table in self.tables
        )

    @property
    def size(self) -> int:
        """The number of features."""
        pooled = [table.entries[0] for table in self.tables]
        plain = n_dense_inputs(entry for entry in self.vectors if entry not in pooled)
        summaries = sum(pool.size for pool in self.pools)
        return plain + summaries + sum(stack.size for stack in self.convolutions)

    def __call__(self, seen: Seen) -> Features:
        rows, summaries = self._read_tables(seen)
        parts = []
        for is_table, entries in groupby(self.vectors, summaries.__contains__):
            if is_table:
                parts += [summaries[entry] for entry in entries]
            else:
                parts += dense_inputs(list(entries), seen.observation)
        for stack, entry in zip(self.convolutions, self.images, strict=True):
            assert entry.image is not None
            planes = jnp.moveaxis(entry.view(seen.observation), -3, -1)
            pixels = planes.astype(jnp.float32) * (1 / entry.image.brightest)
            if self.frame_differences:
                stack, pixels = stress_motion(stack, pixels, entry.image.colours)
            features, _ = stack(pixels, seen, {})
            parts.append(features.reshape(*seen.first.shape, -1))
        return Features(jnp.concatenate(parts, axis=-1), tuple(rows), seen)

    def _read_tables(self, seen: Seen) -> tuple[list[Array], dict[Entry, Array]]:
        """What a head reads of each table's rows, and each table's summary."""
        rows = [self._rows_of(table, seen) for table in self.tables]
        features = [pool.reader(x) for pool, x in zip(self.pools, rows, strict=True)]
        if self.attention:
            links = links_between(self.tables, seen)
            together, _ = self.attention(jnp.concatenate(features, -2), seen, {}, links)
            features = split_into(together, (table.n_rows for table in self.tables), axis=-2)
            rows = [jnp.concatenate(both, -1) for both in zip(rows, features, strict=True)]
        pairs = zip(self.pools, features, strict=True)
        return rows, {pool.table.entries[0]: pool(x, seen) for pool, x in pairs}


class CustomEncoder(eqx.Module):
    """A user's `Network`, batched. Its leaves that are not arrays are held apart from JAX."""

    arrays: Network
    rest: Network = eqx.field(static=True)
    codec: ObservationCodec = eqx.field(static=True)
    size: int = eqx.field(static=True)
    tables: ClassVar[tuple[Table, ...]] = ()
    row_sizes: ClassVar[tuple[int, ...]] = ()

    def __init__(self, codec: ObservationCodec, network: NetworkSettings, key: Array) -> None:
        cls, setup = network.custom, NetworkSetup(codec.actor_space, key)
        assert cls is not None
        if codec.padded:
            raise InputError(
                "network.custom takes observations of a fixed size, and not a Sequence or a Graph. "
                "Use the built-in networks, which read both, or pad it into a Box with a wrapper."
            )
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

    def __call__(self, seen: Seen) -> Features:
        network = eqx.combine(self.arrays, self.rest)

        def features(observation: Observation) -> Array:
            return network(self.codec.restructure(observation)).astype(jnp.float32)

        return Features(jax.vmap(jax.vmap(features))(seen.observation), (), seen)


def dense_inputs(entries: Sequence[Entry], observation: Observation) -> list[Array]:
    """What a dense layer reads of these entries: the reals, and then each symbol one-hot."""
    reals = joined_columns(entry for entry in entries if entry.kind == "reals")
    inputs = [observation.reals[..., columns] for columns in reals]
    for entry in entries:
        for column, options in enumerate(entry.options, entry.start):
            symbols = observation.symbols[..., column]
            inputs.append(jax.nn.one_hot(symbols, options, dtype="float32"))
    return inputs


def n_dense_inputs(entries: Iterable[Entry]) -> int:
    """How many numbers `dense_inputs` gives for these entries."""
    return sum(entry.size if entry.kind == "reals" else sum(entry.options) for entry in entries)
