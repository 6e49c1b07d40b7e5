"""The codec from an env's observations to `Observation` arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.entries import GLOBAL_STATE, PROPOSAL, Entry, Kind, entry_after
from surefoot.envs.spaces.images import ImageLayout, image_layout
from surefoot.envs.spaces.nesting import (
    VARYING,
    Path,
    assemble,
    label,
    observed_leaves,
    pick,
    without_keys,
)
from surefoot.envs.spaces.padding import PaddedTable, count_rows, most_rows, table_name
from surefoot.envs.spaces.wording import brief

if TYPE_CHECKING:
    from jax import Array

    from surefoot.envs.spaces.arrays import Observation

Writer = Callable[[Any, Any], None]
"""Takes an index into the leading axes of some arrays, and a value to check and store there."""

MASK_KEY = "action_mask"
_SHORT = 48  # Up to this many numbers, Python checks them sooner than NumPy starts.
_LARGEST = float(np.finfo(np.float32).max)


class BadValueError(InputError):
    """An observation, reward or mask that cannot be used. The message names which."""


class TooManyRowsError(BadValueError):
    """A Sequence or a Graph has more rows than `env.max_rows` gives it room for."""

    setting = ""  # The one that would give it enough, such as `env.max_rows=64`, if any can.


_FAULTS = BadValueError, ValueError, TypeError, LookupError, OverflowError


class ObservationCodec:
    """Describes an observation space as named entries, and packs observations into arrays.

    `real_entries`, `symbol_entries` and `image_entries` are what an observation holds. `extras`
    are reals that come beside it, by name: whoever has one writes it through its entry, and it is
    otherwise zero. `entries` are all of these, in that order. `actor_space` is `space` without the
    keys that only critics read.
    """

    def __init__(
        self,
        space: gym.Space,
        channels: str = "auto",
        state_size: int = 0,
        max_rows: Mapping[str, int] | None = None,
        proposal_size: int = 0,
        privileged: Sequence[str] = (),
    ) -> None:
        """`state_size` is that of the global state which a central critic reads, or 0.

        `proposal_size` is that of a rule's action which the policy corrects, or 0.
        `max_rows` has the rows that each Sequence and Graph is padded to, by name.
        `privileged` has the keys that only critics read, which they do as plain numbers.
        """
        self.space, self.actor_space = space, without_keys(space, privileged)
        shown = {path for path, _ in observed_leaves(self.actor_space)}
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        found: list[Entry] = []
        self.padded: list[PaddedTable] = []
        for path, leaf in _seen_leaves(space):
            if path not in shown:
                found.append(_privileged_entry(found, path, leaf))
                continue
            if isinstance(leaf, VARYING):
                assert max_rows is not None
                self.padded.append(table := PaddedTable(path, leaf, max_rows[table_name(path)]))
                for index, (own, shape) in enumerate(table.shapes.items()):
                    entry = entry_after(found, own, spaces.Box(-np.inf, np.inf, shape), "reals")
                    found.append(replace(entry, is_padded=True, is_edges=index > 0))
                continue
            if isinstance(leaf, spaces.Box):
                image = image_layout(leaf, channels)
                entry = entry_after(found, path, leaf, "images" if image else "reals", image=image)
            else:
                entry = entry_after(found, path, leaf, "symbols")
            found.append(entry)
        if not any(entry.size for entry in found):
            raise InputError(
                f"The observation space, {brief(space)}, is empty: there is nothing to see."
            )
        self.real_entries = [entry for entry in found if entry.kind == "reals"]
        self.symbol_entries = [entry for entry in found if entry.kind == "symbols"]
        self.image_entries = [entry for entry in found if entry.kind == "images"]
        self._observed = [*self.real_entries, *self.symbol_entries, *self.image_entries]

        self.extras: dict[str, Entry] = {}
        if state_size:
            box = spaces.Box(-np.inf, np.inf, (state_size,))
            state = entry_after(found, (GLOBAL_STATE,), box, "reals", is_privileged=True)
            self.extras[GLOBAL_STATE] = state
        if proposal_size:
            box = spaces.Box(-np.inf, np.inf, (proposal_size,))
            earlier = [*found, *self.extras.values()]
            self.extras[PROPOSAL] = entry_after(earlier, (PROPOSAL,), box, "reals")

        self.entries = [*self._observed, *self.extras.values()]
        self.privileged = [entry for entry in self.entries if entry.is_privileged]
        self.for_actors = [entry for entry in self._observed if not entry.is_privileged]
        self.n_reals = sum(entry.size for entry in self.entries if entry.kind == "reals")
        self.symbol_options = tuple(n for entry in self.symbol_entries for n in entry.options)

    def __str__(self) -> str:
        return brief(self.space)

    @property
    def images(self) -> list[ImageLayout]:
        """The layout of each image."""
        return [entry.image for entry in self.image_entries if entry.image]

    def blank(self, *batch: int) -> "Observation":
        """NumPy zeros in the shape of `batch` observations."""
        from surefoot.envs.spaces.arrays import Observation

        return Observation(**self._zeros(batch))

    def _zeros(self, batch: tuple[int, ...]) -> dict[str, Any]:
        return {
            "reals": np.zeros((*batch, self.n_reals), np.float32),
            "symbols": np.zeros((*batch, len(self.symbol_options)), np.int32),
            "images": tuple(np.zeros((*batch, *image.shape), image.dtype) for image in self.images),
        }

    def writer(self, target: Any, is_for_acting: bool = False) -> Writer:
        """A function `(index, observation)` that checks an observation and stores it in `target`.

        `target` has an `Observation`'s three fields. The function runs at every env step, so all
        that can be decided is decided here. For acting alone, an unusable privileged entry is zero.
        """
        writers: list[tuple[Entry | PaddedTable, Writer]] = [
            (x, _WRITERS[x.kind](x, x.view(target))) for x in self._observed if not x.is_padded
        ]
        for table in self.padded:
            views = [x.view(target) for x in self.real_entries if x.path in table.shapes]
            writers.append((table, _padded_writer(table, views, len(self.padded) == 1)))

        def write(index: Any, observation: Any) -> None:
            for entry, write_entry in writers:
                try:
                    write_entry(index, pick(observation, entry.path) if entry.path else observation)
                except _FAULTS as error:
                    if not (is_for_acting and isinstance(entry, Entry) and entry.is_privileged):
                        raise _misfit(entry, error) from None
                    entry.view(target)[index] = 0

        is_vector = isinstance(self.space, spaces.Box) and self.space.shape == (self.n_reals,)
        if not (is_vector and self.n_reals <= _SHORT):
            return write
        reals, shape = target.reals, self.space.shape

        def write_vector(index: Any, value: Any) -> None:
            """The commonest case in half the time. Whatever is doubtful goes the long way."""
            is_plain = (
                type(value) is np.ndarray and value.shape == shape and value.dtype.kind == "f"
            )
            if is_plain and math.hypot(*value.tolist()) < _LARGEST:
                reals[index] = value
            else:
                write(index, value)

        return write_vector

    def checker(self) -> Callable[[Any], None]:
        """A function that checks an observation as `writer` does, and keeps nothing."""
        return partial(self.writer(SimpleNamespace(**self._zeros((1,)))), 0)

    def check_privileged(self, observation: Any) -> None:
        """Refuse an observation that would do for acting, and not for a critic."""
        for entry in (own for own in self._observed if own.is_privileged):
            write = _WRITERS[entry.kind](entry, entry.view(self.blank(1)))
            try:
                write(0, pick(observation, entry.path))
            except _FAULTS as error:
                raise BadValueError(f"{_misfit(entry, error)}. The critic reads it.") from None

    def encode(self, observation: Any, extras: Mapping[str, "Array"] = {}) -> "Observation":
        """One observation of JAX arrays, inside `jit`. Any padded table must come as such."""
        import jax.numpy as jnp

        from surefoot.envs.spaces.arrays import Observation

        def value(entry: Entry) -> "Array":
            try:
                array = jnp.asarray(pick(observation, entry.path))
                _check_shape(array, entry)
            except (ValueError, TypeError, LookupError) as error:
                raise _misfit(entry, error) from None
            return array

        reals = [value(entry).ravel() for entry in self.real_entries]
        reals += [extras.get(name, jnp.zeros(entry.size)) for name, entry in self.extras.items()]
        symbols = [
            value(entry).ravel().astype(jnp.int32) - entry.starts.astype(np.int32)
            for entry in self.symbol_entries
        ]
        images = (
            image.to_planes(value(entry)).astype(image.dtype)
            for entry, image in zip(self.image_entries, self.images, strict=True)
        )
        return Observation(_join(reals, jnp.float32), _join(symbols, jnp.int32), tuple(images))

    def restructure(self, observation: "Observation") -> Any:
        """One encoded observation, back in the nesting and shapes of `actor_space`."""
        values = {}
        for entry in self.for_actors:
            packed = entry.view(observation)
            if entry.image:
                packed = entry.image.from_planes(packed, entry.shape)
            elif entry.kind == "symbols":
                packed = packed + entry.starts.astype(np.int32)
            values[entry.path] = packed.reshape(entry.shape)
        return assemble(self.actor_space, values)


def _seen_leaves(space: gym.Space) -> list[tuple[Path, Any]]:
    """An action mask is no input of the networks, unless it is all that the observation holds."""
    found = observed_leaves(space)
    if isinstance(space, spaces.Dict) and len(space) > 1:
        return [(path, leaf) for path, leaf in found if path[0] != MASK_KEY]
    return found


def _privileged_entry(earlier: Sequence[Entry], path: Path, leaf: gym.Space) -> Entry:
    if isinstance(leaf, VARYING):
        raise InputError(
            "network.critic.privileged takes entries of a fixed size, and the "
            f"{label('observation', path)} is a {type(leaf).__name__}. Pad it into a Box."
        )
    kind: Kind = "reals" if isinstance(leaf, spaces.Box) else "symbols"
    return entry_after(earlier, path, leaf, kind, is_privileged=True)


def _join(arrays: Sequence["Array"], dtype: type) -> "Array":
    import jax.numpy as jnp

    return jnp.concatenate(arrays, dtype=dtype) if arrays else jnp.zeros(0, dtype)


def _misfit(entry: Entry | PaddedTable, error: Exception) -> BadValueError:
    if isinstance(error, BadValueError):
        return error
    reason = "it is missing" if isinstance(error, LookupError) else str(error)
    name = label("observation", entry.path)
    return BadValueError(f"The {name} does not fit its space, {brief(entry.space)}: {reason}")


def _check_shape(array: Any, entry: Entry) -> None:
    shape = entry.shape
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"its shape is {array.shape}")


def _not_finite(entry: Entry | PaddedTable) -> BadValueError:
    return BadValueError(f"The {label('observation', entry.path)} holds NaN or infinity")


def _too_many_rows(table: PaddedTable, count: int, is_alone: bool) -> TooManyRowsError:
    key = "env.max_rows" if is_alone else f"env.max_rows.{table_name(table.path)}"
    found, limit = (
        f"The {label('observation', table.path)} has {count:,} rows",
        most_rows(table.space),
    )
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
            _check_shape(value, entry)
            value = value.ravel()
        columns[index] = value
        stored = columns[index]
        if not (math.isfinite(sum(stored.tolist())) if is_short else np.isfinite(stored).all()):
            raise _not_finite(entry)

    return write


def _padded_writer(table: PaddedTable, views: list[np.ndarray], is_alone: bool) -> Writer:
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
        _check_shape(value, entry)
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
        _check_shape(value, entry)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise _not_finite(entry)
        images[index] = layout.to_planes(value.reshape(entry.shape))

    return write


_WRITERS = {"reals": _real_writer, "symbols": _symbol_writer, "images": _image_writer}
