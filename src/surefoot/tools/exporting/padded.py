"""Sequence and Graph observations as a file's inputs: arrays of a fixed length, and a count."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from jax import Array

from surefoot.envs.spaces.nesting import assemble, leaves, observed_leaves, pick, with_leaves
from surefoot.envs.spaces.padding import Varying, feature_columns, row_space, table_name
from surefoot.envs.spaces.sizing import varying_leaves


@dataclass(frozen=True)
class PaddedInputs:
    """The form in which a file takes the observations of `space`.

    A Sequence comes as `rows` and their `count`. A Graph comes as `nodes` and their `count`, with
    `linked` and any `edges` for each source and target. Whatever lies past the count is ignored.
    """

    space: gym.Space
    max_rows: Mapping[str, int]

    @property
    def fixed_space(self) -> gym.Space:
        """The space of that form."""
        fixed = {
            path: _fixed(leaf, self.max_rows.get(table_name(path), 1))
            for path, leaf in varying_leaves(self.space).items()
        }
        return with_leaves(self.space, fixed)

    def as_tables(self, inputs: Any) -> Any:
        """One observation in that form, as `ObservationCodec.encode` takes it."""
        return self._converted(inputs, _as_tables)

    def as_observation(self, inputs: Any) -> Any:
        """One observation in that form, as the env would give it."""
        return self._converted(inputs, _as_value)

    def _converted(self, inputs: Any, convert: Callable[[Varying, Any], Any]) -> Any:
        parts = {path: pick(inputs, path) for path, _ in observed_leaves(self.space)}
        for path, leaf in varying_leaves(self.space).items():
            parts[path] = convert(leaf, parts[path])
        return assemble(self.space, parts)


def _fixed(space: Varying, n_rows: int) -> gym.Space:
    rows = batch_space(row_space(space), n_rows)
    count: gym.Space = spaces.Discrete(n_rows + 1)
    if isinstance(space, spaces.Sequence):
        return spaces.Dict(rows=rows, count=count)
    parts = {"nodes": rows, "count": count, "linked": spaces.MultiBinary((n_rows, n_rows))}
    if space.edge_space is not None:
        parts["edges"] = batch_space(batch_space(space.edge_space, n_rows), n_rows)
    return spaces.Dict(parts)


def _as_tables(space: Varying, given: dict[str, Any]) -> Any:
    if isinstance(space, spaces.Sequence):
        (path, _), *_ = leaves(space.feature_space, "observation")
        is_real = np.arange(len(pick(given["rows"], path)), dtype=np.int32) < given["count"]
        return _table(space.feature_space, given["rows"], is_real)
    is_real = np.arange(len(given["nodes"]), dtype=np.int32) < given["count"]
    is_linked = (given["linked"] != 0) & is_real[:, None] & is_real[None, :]
    return {
        "nodes": _table(space.node_space, given["nodes"], is_real),
        "edges": _table(space.edge_space, given.get("edges"), is_linked.ravel()),
    }


def _table(space: gym.Space | None, values: Any, is_real: Array) -> Array:
    blocks = [
        block.astype(jnp.float32)
        for path, leaf in ([] if space is None else leaves(space, "observation"))
        for block in feature_columns(leaf, pick(values, path).reshape(len(is_real), -1))
    ]
    return jnp.where(is_real[:, None], jnp.hstack([*blocks, jnp.ones((len(is_real), 1))]), 0)


def _as_value(space: Varying, given: dict[str, Any]) -> Any:
    count = given["count"]
    if isinstance(space, spaces.Graph):
        is_linked = given["linked"][:count, :count] != 0
        edges = given["edges"][:count, :count][is_linked] if "edges" in given else None
        return spaces.GraphInstance(given["nodes"][:count], edges, np.argwhere(is_linked))
    feature = space.feature_space
    columns = {path: pick(given["rows"], path) for path, _ in leaves(feature, "observation")}
    if space.stack:
        return assemble(feature, {path: own[:count] for path, own in columns.items()})
    return tuple(
        assemble(feature, {path: own[row] for path, own in columns.items()}) for row in range(count)
    )
