"""Last layers in which each row gives its own outputs, from itself and the torso's features."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.envs.spaces.arrays import Seen
from surefoot.kit.maths.combinations import VECTOR_SIZE, lengths_of_sums
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.networks.layers.feedforward import ACTIVATIONS, Dense
from surefoot.kit.networks.layers.stack import HIDDEN_GAIN
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.pooling import mean_of_rows
from surefoot.kit.networks.tables.spans import Span
from surefoot.kit.networks.tables.table import Table


class Features(eqx.Module):
    """What a torso has made of each step, for a head."""

    vector: Array  # [..., size]
    rows: tuple[Array, ...]  # [..., rows, inputs], for each of its tables.
    seen: Seen


class FeatureSizes(NamedTuple):
    """The widths of a torso's `Features`."""

    vector: int
    rows: tuple[int, ...]
    tables: tuple[Table, ...]


class RowNetwork(eqx.Module):
    """The layers that each row of one group of tables goes through, in the same context."""

    reader: Dense
    context: Dense
    hidden: Dense
    output: Dense
    group: int = eqx.field(static=True)
    tables: tuple[int, ...] = eqx.field(static=True)  # Their numbers.

    def __init__(
        self,
        sizes: FeatureSizes,
        group: int,
        outputs: int,
        network: NetworkSettings,
        key: Array,
        gain: float,
    ) -> None:
        self.group = group
        self.tables = tuple(i for i, table in enumerate(sizes.tables) if table.group == group)
        keys, width = split_for_init(key, 4), network.row_size
        self.reader = Dense(sum(sizes.rows[i] for i in self.tables), width, keys[0], HIDDEN_GAIN)
        self.context = Dense(sizes.vector, width, keys[1], 0.5)
        self.hidden = Dense(width, width, keys[2], HIDDEN_GAIN, network.activation or "tanh")
        self.output = Dense(width, outputs, keys[3], gain)

    def __call__(self, features: Features) -> Array:
        """`[..., rows, outputs]`."""
        rows = jnp.concatenate([features.rows[number] for number in self.tables], -1)
        mixed = self.reader(rows) + self.context(features.vector)[..., None, :]
        return self.output(self.hidden(ACTIVATIONS[self.hidden.activation](mixed)))


class RowHead(eqx.Module):
    """A head for some spans of outputs, of which at least one belongs to a table's rows."""

    rows: tuple[RowNetwork, ...]
    rest: Dense | None  # The outputs that belong to no row.
    flat: Dense | None  # Added to the rows' own outputs, where their table is read flat as well.
    spans: tuple[Span, ...] = eqx.field(static=True)
    tables: tuple[Table, ...] = eqx.field(static=True)

    def __init__(
        self,
        sizes: FeatureSizes,
        spans: Sequence[Span],
        network: NetworkSettings,
        key: Array,
        gain: float,
    ) -> None:
        self.spans, self.tables = tuple(spans), sizes.tables
        widths: dict[int, int] = {}
        for group, width in (need for span in spans for need in _needs(span)):
            widths[group] = widths.get(group, 0) + width
        n_rest, n_flat = widths.pop(0, 0), sum(own.size for own in spans if self._flat_table(own))
        rest_key, flat_key, *keys = split_for_init(key, 2 + len(widths))
        self.rows = tuple(
            RowNetwork(sizes, group, width, network, own_key, gain)
            for (group, width), own_key in zip(widths.items(), keys, strict=True)
        )
        self.rest = Dense(sizes.vector, n_rest, rest_key, gain) if n_rest else None
        self.flat = Dense(sizes.vector, n_flat, flat_key, gain) if n_flat else None

    @property
    def size(self) -> int:
        """The number of outputs."""
        return sum(span.size for span in self.spans)

    def _flat_table(self, span: Span) -> Table | None:
        return next((own for own in self.tables if own.is_flat and own.group == span.group), None)

    def __call__(self, features: Features) -> Array:
        # By a table's group, or 0 for the rest: the outputs that no span has taken yet.
        left = {network.group: network(features) for network in self.rows}
        if self.rest:
            left[0] = self.rest(features.vector)
        flat = self.flat(features.vector) if self.flat else None
        outputs = []
        for span in self.spans:
            taken = []
            for group, width in _needs(span):
                part, left[group] = left[group][..., :width], left[group][..., width:]
                taken.append(part)
            part = _pair_scores(*taken) if span.n_partners else taken[0]
            part = part.reshape(*features.vector.shape[:-1], -1)
            if span.kept:
                part = jnp.take(part, np.array(span.kept, np.int32), axis=-1, mode="clip")
            if flat is not None and (table := self._flat_table(span)):
                part += table.if_flat(features.seen, flat[..., : span.size])
                flat = flat[..., span.size :]
            outputs.append(part)
        return jnp.concatenate(outputs, -1)


def _needs(span: Span) -> list[tuple[int, int]]:
    """How many outputs a span takes from each row of which tables."""
    if not span.n_partners:
        return [(span.group, span.width)]
    n_others = span.width - span.n_partners
    return [(span.group, VECTOR_SIZE + n_others), (span.partner_group, VECTOR_SIZE + 1)]


def _pair_scores(own: Array, partners: Array) -> Array:
    """`[..., rows, options]` scores of each row with each partner, and then with none."""
    lengths = lengths_of_sums(own[..., :VECTOR_SIZE], partners[..., :VECTOR_SIZE])
    scores = partners[..., None, :, VECTOR_SIZE] - lengths
    return jnp.concatenate([scores, own[..., VECTOR_SIZE:]], -1)


class ValueHead(eqx.Module):
    """A head for a value: what the torso's features are worth, and each table's rows on average."""

    rows: tuple[RowNetwork, ...]
    rest: Dense
    tables: tuple[Table, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        """The number of outputs."""
        return self.rest.size

    def __call__(self, features: Features) -> Array:
        value = self.rest(features.vector)
        for network in self.rows:
            present = [self.tables[number].present(features.seen) for number in network.tables]
            value += mean_of_rows(network(features), jnp.stack(present).any(0))
        return value


Head = Dense | RowHead | ValueHead


def action_head(
    sizes: FeatureSizes, spans: Sequence[Span], network: NetworkSettings, key: Array, gain: float
) -> Head:
    """The last layer that gives these spans of outputs."""
    if any(span.n_rows for span in spans):
        return RowHead(sizes, spans, network, key, gain)
    return Dense(sizes.vector, sum(span.size for span in spans), key, gain)


def value_head(
    sizes: FeatureSizes, outputs: int, network: NetworkSettings, key: Array, gain: float
) -> Head:
    """The last layer of a critic."""
    rest = Dense(sizes.vector, outputs, key, gain)
    if network.simple_rows or not sizes.tables:
        return rest
    groups = dict.fromkeys(table.group for table in sizes.tables)
    rows = (
        RowNetwork(sizes, group, outputs, network, jax.random.fold_in(key, number), gain)
        for number, group in enumerate(groups)
    )
    return ValueHead(tuple(rows), rest, sizes.tables)


def apply_head(head: Head, features: Features) -> Array:
    """The outputs of what `action_head` or `value_head` made."""
    return head(features.vector) if isinstance(head, Dense) else head(features)


def rescaled(head: Head, factor: Array, shift: Array) -> Head:
    """What `value_head` made, changed to give `factor` times its outputs, plus `shift`."""

    def changed(layer: Dense, shift: Array | float) -> Dense:
        arrays = layer.weight * factor, layer.bias * factor + shift
        return eqx.tree_at(lambda own: (own.weight, own.bias), layer, arrays)

    if isinstance(head, Dense):
        return changed(head, shift)
    assert isinstance(head, ValueHead)
    layers = [changed(head.rest, shift), *(changed(own.output, 0) for own in head.rows)]
    return eqx.tree_at(lambda head: [head.rest, *(own.output for own in head.rows)], head, layers)
