"""The codec from an env's observations to `Observation` arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.discrete import options_and_starts
from surefoot.envs.spaces.images import ImageLayout, image_layout
from surefoot.envs.spaces.nesting import Path, assemble, label, leaves, pick
from surefoot.envs.spaces.wording import brief

if TYPE_CHECKING:
    from jax import Array

    from surefoot.envs.spaces.arrays import Observation

MASK_KEY = "action_mask"
_SHORT = 48  # Up to this many numbers, Python checks them sooner than NumPy starts.
_LARGEST = float(np.finfo(np.float32).max)


class BadValueError(InputError):
    """An observation, reward or mask that cannot be used. The message names which."""


@dataclass(frozen=True)
class Entry:
    """One simple space within an observation or an action, and where its values go."""

    path: Path
    space: Any
    columns: slice  # Within `reals` or `symbols`; unused for an image.
    starts: Any = None  # The lowest value of each discrete entry.
    options: Any = None
    image: ImageLayout | None = None


class ObservationCodec:
    """Sorts the leaves of an observation space into reals, symbols and images."""

    def __init__(self, space: gym.Space, channels: str = "auto", state_size: int = 0) -> None:
        """The last `state_size` reals are for a central critic. No observation fills them."""
        self.space, self.state_size = space, state_size
        self.real_entries: list[Entry] = []
        self.symbol_entries: list[Entry] = []
        self.image_entries: list[Entry] = []
        self.n_reals = 0
        self.symbol_options: tuple[int, ...] = ()
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        for path, leaf in leaves(space, "observation"):
            if not (self.holds_mask and path[0] == MASK_KEY and len(space) > 1):  # type: ignore[arg-type]
                self._add_part(path, leaf, channels)
        if not (self.n_reals or self.symbol_options or self.image_entries):
            raise InputError(
                f"The observation space, {brief(space)}, is empty: there is nothing to see."
            )
        self.n_reals += state_size

    def __str__(self) -> str:
        return brief(self.space)

    def _add_part(self, path: Path, leaf: Any, channels: str) -> None:
        if not isinstance(leaf, spaces.Box):
            options, starts = options_and_starts(leaf)
            columns = slice(len(self.symbol_options), len(self.symbol_options) + options.size)
            self.symbol_entries.append(Entry(path, leaf, columns, starts, options))
            self.symbol_options += tuple(options.tolist())
        elif layout := image_layout(leaf, channels):
            self.image_entries.append(Entry(path, leaf, slice(0), image=layout))
        else:
            columns = slice(self.n_reals, self.n_reals + math.prod(leaf.shape))
            self.real_entries.append(Entry(path, leaf, columns))
            self.n_reals = columns.stop

    @property
    def images(self) -> list[ImageLayout]:
        """The layout of each image."""
        return [part.image for part in self.image_entries if part.image]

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

    def writer(self, target: Any) -> Callable[[Any, Any], None]:
        """A function `(index, observation)` that checks an observation and stores it in `target`.

        `target` has an `Observation`'s three fields. The function runs at every env step, so all
        that can be decided is decided here.
        """
        writers = [_real_writer(part, target.reals) for part in self.real_entries]
        writers += [_symbol_writer(part, target.symbols) for part in self.symbol_entries]
        writers += map(_image_writer, self.image_entries, target.images)
        parts = [*self.real_entries, *self.symbol_entries, *self.image_entries]
        steps = list(zip(parts, writers, strict=True))

        def write(index: Any, observation: Any) -> None:
            for part, write_part in steps:
                try:
                    write_part(index, pick(observation, part.path) if part.path else observation)
                except (ValueError, TypeError, LookupError, OverflowError) as error:
                    raise _misfit(part, error) from None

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

    def encode(self, observation: Any) -> "Observation":
        """One observation of JAX arrays, inside `jit`."""
        import jax.numpy as jnp

        from surefoot.envs.spaces.arrays import Observation

        def value(part: Entry) -> "Array":
            try:
                array = jnp.asarray(pick(observation, part.path))
                _check_shape(array, part)
            except (ValueError, TypeError, LookupError) as error:
                raise _misfit(part, error) from None
            return array

        reals = [value(part).ravel() for part in self.real_entries]
        reals += [jnp.zeros(self.state_size)] if self.state_size else []
        symbols = [
            value(part).ravel().astype(jnp.int32) - part.starts.astype(np.int32)
            for part in self.symbol_entries
        ]
        images = (
            image.to_planes(value(part)).astype(image.dtype)
            for part, image in zip(self.image_entries, self.images, strict=True)
        )
        return Observation(_join(reals, jnp.float32), _join(symbols, jnp.int32), tuple(images))

    def restructure(self, observation: "Observation") -> Any:
        """One encoded observation, back in the nesting and shapes of its space."""
        parts = {}
        for part in self.real_entries:
            parts[part.path] = observation.reals[part.columns].reshape(part.space.shape)
        for part in self.symbol_entries:
            symbols = observation.symbols[part.columns] + part.starts.astype(np.int32)
            parts[part.path] = symbols.reshape(part.space.shape)
        for part, image, planes in zip(
            self.image_entries, self.images, observation.images, strict=True
        ):
            parts[part.path] = image.from_planes(planes, part.space.shape)
        return assemble(self.space, parts)


def _join(arrays: Sequence["Array"], dtype: Any) -> "Array":
    import jax.numpy as jnp

    return jnp.concatenate(arrays, dtype=dtype) if arrays else jnp.zeros(0, dtype)


def _misfit(part: Entry, error: Exception) -> BadValueError:
    reason = "it is missing" if isinstance(error, LookupError) else str(error)
    name = label("observation", part.path)
    return BadValueError(f"The {name} does not fit its space, {brief(part.space)}: {reason}")


def _check_shape(array: Any, part: Entry) -> None:
    shape = part.space.shape
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"its shape is {array.shape}")


def _not_finite(part: Entry) -> BadValueError:
    return BadValueError(f"The {label('observation', part.path)} holds NaN or infinity")


def _real_writer(part: Entry, reals: Any) -> Callable[[Any, Any], None]:
    columns = reals[..., part.columns]
    flat_shape = columns.shape[-1:] if len(part.space.shape) == 1 else None
    is_short = columns.shape[-1] <= _SHORT

    def write(index: Any, value: Any) -> None:
        if getattr(value, "shape", ()) != flat_shape:
            value = np.asarray(value, np.float32)
            _check_shape(value, part)
            value = value.ravel()
        columns[index] = value
        stored = columns[index]
        if not (math.isfinite(sum(stored.tolist())) if is_short else np.isfinite(stored).all()):
            raise _not_finite(part)

    return write


def _symbol_writer(part: Entry, symbols: Any) -> Callable[[Any, Any], None]:
    columns = symbols[..., part.columns]
    is_single = isinstance(part.space, spaces.Discrete)
    members = range(part.space.start, part.space.start + part.space.n) if is_single else range(0)

    def write(index: Any, value: Any) -> None:
        if type(value) in (int, np.int64) and int(value) in members:
            columns[index] = value - members.start
            return
        value = np.asarray(value)
        if value.dtype.kind == "O":
            value = value.astype(float)
        _check_shape(value, part)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise _not_finite(part)
        counted = value.ravel() - part.starts
        if ((counted < 0) | (counted >= part.options)).any():
            raise ValueError(f"it is {value.tolist()!s:.80}")
        columns[index] = counted

    return write


def _image_writer(part: Entry, images: Any) -> Callable[[Any, Any], None]:
    layout: Any = part.image

    def write(index: Any, value: Any) -> None:
        value = np.asarray(value)
        _check_shape(value, part)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise _not_finite(part)
        images[index] = layout.to_planes(value.reshape(part.space.shape))

    return write
