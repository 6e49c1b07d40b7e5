"""A trained policy, fitted to spaces that differ from its own in their numbers of rows."""

from typing import Any

import jax
import numpy as np

from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.kit.networks.tables.finding import find_tables
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.learning.resizing.spaces import ResizeError
from surefoot.runs.named_arrays import from_named, to_named

Arrays = dict[str, np.ndarray]
_MOMENTS = "normaliser.observations."
_WINDOW = (
    "The policy found its table of {} rows to be a window of past steps, which it reads in order, "
    "so it cannot take another number of rows. Keep the window's length, or train again."
)


def resized(
    bound: BoundAlgorithm, weights: Weights, spaces: Spaces
) -> tuple[BoundAlgorithm, Weights]:
    """The same policy, for spaces from a `SpaceResizer`."""
    if spaces == bound.spaces:
        return bound, weights
    engine = "native" if bound.is_native else "jax"
    new = bind(bound.algorithm, spaces, bound.setup.network, engine)
    arrays = resized_arrays(to_named(weights), bound.spaces, spaces, new)
    return new, from_named(new.weight_shapes, arrays, "The policy, with other numbers of rows,")


def resized_arrays(arrays: Arrays, old: Spaces, new: Spaces, bound: BoundAlgorithm) -> Arrays:
    """A policy's stored arrays, for `bound`. Only two kinds depend on the numbers of rows.

    The normaliser has moments for each cell. And a table that might have proved a window of past
    steps has `flat` layers, which are idle unless it did.
    """
    tables = find_tables(new, bound.setup.network)
    shifts: Any = arrays.get("normaliser.shifts")
    windows = Normaliser(None, None, tables, shifts).windows()
    for table in tables:
        if table.n_rows != table.group and windows.get(table.name, False):
            raise ResizeError(_WINDOW.format(table.group))
    # A critic may have gained or lost privileged entries, so the two lists may differ.
    earlier = {(entry.path, entry.is_privileged): entry for entry in old.observation.entries}
    entries = [entry for entry in bound.spaces.observation.entries if entry.kind == "reals"]
    reals = [(earlier.get((entry.path, entry.is_privileged)), entry) for entry in entries]
    blank = to_named(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), bound.weight_shapes))
    fitted = dict(arrays)
    for name, values in arrays.items():
        if name.startswith(_MOMENTS) and values.ndim and reals:
            fitted[name] = np.concatenate([_moments(arrays, name, *pair) for pair in reals])
        elif ".flat." in name and values.shape != blank.get(name, values).shape:
            fitted[name] = blank[name]
    return fitted


def _moments(arrays: Arrays, name: str, before: Entry | None, after: Entry) -> np.ndarray:
    """An entry's part of one array of moments. Each cell of a resized table gets its column's."""
    if before is None or (after.is_privileged and before.shape != after.shape):
        return np.full(after.size, name == f"{_MOMENTS}variance", np.float32)
    values = arrays[name][before.columns]
    if before.shape == after.shape:
        return values
    row = values.reshape(before.shape[0], -1).mean(0)
    if name == f"{_MOMENTS}variance":
        row += arrays[f"{_MOMENTS}mean"][before.columns].reshape(before.shape[0], -1).var(0)
    return np.tile(row, after.shape[0])
