"""Checking the parts of an observation, and storing them in the arrays of an `Observation`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import label
from surefoot.envs.spaces.padding import PaddedTable, count_rows, most_rows, table_name
from surefoot.envs.spaces.wording import brief

Writer = Callable[[Any, Any], None]
"""Takes an index into the leading axes of some arrays, and a value to check and store there."""

_SHORT = 48  # Up to this many numbers, Python checks them sooner than NumPy starts.
_LARGEST = float(np.finfo(np.float32).max)


class BadValueError(InputError):
    """An observation, reward or mask that cannot be used. The message names which."""


class TooManyRowsError(BadValueError):
    """A Sequence or a Graph has more rows than `env.max_rows` gives it room for."""

    setting = ""  # The one that would give it enough, such as `env.max_rows=64`, if any can.


FAULTS = BadValueError, ValueError, TypeError, LookupError, OverflowError
"""What a writer may raise for a value that does not fit. `misfit` puts any of them in words."""


def entry_writer(entry: Entry, target: Any) -> Writer:
    """The writer of one entry. `target` has an `Observation`'s three fields."""
    make = {"reals": _real_writer, "symbols": _symbol_writer, "images": _image_writer}[entry.kind]
    return make(entry, entry.view(target))


def vector_writer(reals: np.ndarray, otherwise: Writer) -> Writer:
    """A writer for the commonest case, a short vector of floats, that takes half the time."""
    shape = reals.shape[-1:]

    def write(index: Any, value: Any) -> None:
        is_plain = type(value) is np.ndarray and value.shape == shape and value.dtype.kind == "f"
        if is_plain and math.hypot(*value.tolist()) < _LARGEST:
            reals[index] = value
        else:
            otherwise(index, value)

    return write if shape[0] <= _SHORT else otherwise


def misfit(entry: Entry | PaddedTable, error: Exception) -> BadValueError:
    """The error that names an entry whose value could not be written."""
    if isinstance(error, BadValueError):
        return error
    reason = "it is missing" if isinstance(error, LookupError) else str(error)
    name = label("observation", entry.path)
    return BadValueError(f"The {name} does not fit its space, {brief(entry.space)}: {reason}")


def check_shape(array: Any, entry: Entry) -> None:
    """Refuse any shape but the entry's, with or without axes of length 1."""
    shape = entry.shape
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"its shape is {array.shape}")


def _not_finite(entry: Entry | PaddedTable) -> BadValueError:
    return BadValueError(f"The {label('observation', entry.path)} holds NaN or infinity")


def _too_many_rows(table: PaddedTable, count: int, is_alone: bool) -> TooManyRowsError:
    key = "env.max_rows" if is_alone else f"env.max_rows.{table_name(table.path)}"
    found = f"The {label('observation', table.path)} has {count:,} rows"
    limit = most_rows(table.space)
    if count > limit:
        return TooManyRowsError(f"{found}, and {key} can be {limit:,} at most")
    error = TooManyRowsError(f"{found}, and {key} gives it room for {table.n_rows:,}")
    error.setting = f"{key}={min(1 << (count + count // 2).bit_length(), limit)}"
    return error


def _real_writer(entry: Entry, columns: np.ndarray) -> Writer:
    flat_shape = columns.shape[-1:] if len(entry.shape) == 1 else None
    is_short = columns.shape[-1] <= _SHORT

    def write(index: Any, value: Any) -> None:
        if getattr(value, "shape", ()) != flat_shape:
            value = np.asarray(value, np.float32)
            check_shape(value, entry)
            value = value.ravel()
        columns[index] = value
        stored = columns[index]
        if not (math.isfinite(sum(stored.tolist())) if is_short else np.isfinite(stored).all()):
            raise _not_finite(entry)

    return write


def table_writer(table: PaddedTable, views: list[np.ndarray], is_alone: bool) -> Writer:
    """The writer of a Sequence or a Graph. If it `is_alone`, `env.max_rows` needs no key."""
    shapes = list(table.shapes.values())

    def write(index: Any, value: Any) -> None:
        if (count := count_rows(table.space, value)) > table.n_rows:
            raise _too_many_rows(table, count, is_alone)
        parts: list[tuple[Any, np.ndarray]] = [(slice(count), table.rows(value))]
        if isinstance(table.space, spaces.Graph):
            parts.append(table.edges(value, count))
        for view, shape, (places, rows) in zip(views, shapes, parts, strict=True):
            if not (np.abs(rows) < _LARGEST).all():
                raise _not_finite(table)
            cells = np.zeros(shape, np.float32)
            cells[places] = rows
            view[index] = cells.ravel()

    return write


def _symbol_writer(entry: Entry, columns: np.ndarray) -> Writer:
    options = np.array(entry.options)
    is_single = isinstance(entry.space, spaces.Discrete)
    members = range(entry.space.start, entry.space.start + entry.space.n) if is_single else range(0)

    def write(index: Any, value: Any) -> None:
        if type(value) in (int, np.int64) and int(value) in members:
            columns[index] = value - members.start
            return
        value = np.asarray(value)
        if value.dtype.kind == "O":
            value = value.astype(float)
        check_shape(value, entry)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise _not_finite(entry)
        counted = value.ravel() - entry.starts
        if ((counted < 0) | (counted >= options)).any():
            raise ValueError(f"it is {value.tolist()!s:.80}")
        columns[index] = counted

    return write


def _image_writer(entry: Entry, images: np.ndarray) -> Writer:
    layout = entry.image
    assert layout is not None

    def write(index: Any, value: Any) -> None:
        value = np.asarray(value)
        check_shape(value, entry)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise _not_finite(entry)
        images[index] = layout.to_planes(value.reshape(entry.shape))

    return write
