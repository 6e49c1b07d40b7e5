"""The codec from an env's observations to `Observation` arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces import writers
from surefoot.envs.spaces.entries import (
    GLOBAL_STATE,
    PROPOSAL,
    Entry,
    entry_after,
    observed_entry,
    padded_entries,
    privileged_entry,
)
from surefoot.envs.spaces.images import ImageLayout
from surefoot.envs.spaces.nesting import (
    VARYING,
    Path,
    assemble,
    observed_leaves,
    pick,
    without_keys,
)
from surefoot.envs.spaces.padding import PaddedTable, table_name
from surefoot.envs.spaces.wording import brief
from surefoot.envs.spaces.writers import BadValueError, Writer

if TYPE_CHECKING:
    from jax import Array

    from surefoot.envs.spaces.arrays import Observation

MASK_KEY = "action_mask"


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
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        for_actors = {path for path, _ in observed_leaves(self.actor_space)}
        found: list[Entry] = []
        self.padded: list[PaddedTable] = []
        for path, leaf in _seen_leaves(space):
            if path not in for_actors:
                found.append(privileged_entry(found, path, leaf))
            elif isinstance(leaf, VARYING):
                assert max_rows is not None
                self.padded.append(PaddedTable(path, leaf, max_rows[table_name(path)]))
                found += padded_entries(found, self.padded[-1])
            else:
                found.append(observed_entry(found, path, leaf, channels))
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
        parts: list[tuple[Entry | PaddedTable, Writer]] = [
            (entry, writers.entry_writer(entry, target))
            for entry in self._observed
            if not entry.is_padded
        ]
        for table in self.padded:
            views = [x.view(target) for x in self.real_entries if x.path in table.shapes]
            parts.append((table, writers.table_writer(table, views, len(self.padded) == 1)))

        def write(index: Any, observation: Any) -> None:
            for entry, write_entry in parts:
                try:
                    write_entry(index, pick(observation, entry.path) if entry.path else observation)
                except writers.FAULTS as error:
                    if not (is_for_acting and isinstance(entry, Entry) and entry.is_privileged):
                        raise writers.misfit(entry, error) from None
                    entry.view(target)[index] = 0

        is_vector = isinstance(self.space, spaces.Box) and self.space.shape == (self.n_reals,)
        return writers.vector_writer(target.reals, write) if is_vector else write

    def checker(self) -> Callable[[Any], None]:
        """A function that checks an observation as `writer` does, and keeps nothing."""
        return partial(self.writer(SimpleNamespace(**self._zeros((1,)))), 0)

    def check_privileged(self, observation: Any) -> None:
        """Refuse an observation that would do for acting, and not for a critic."""
        for entry in (own for own in self._observed if own.is_privileged):
            write = writers.entry_writer(entry, self.blank(1))
            try:
                write(0, pick(observation, entry.path))
            except writers.FAULTS as error:
                raise BadValueError(
                    f"{writers.misfit(entry, error)}. The critic reads it."
                ) from None

    def encode(self, observation: Any, extras: Mapping[str, "Array"] = {}) -> "Observation":
        """One observation of JAX arrays, inside `jit`. Any padded table must come as such."""
        import jax.numpy as jnp

        from surefoot.envs.spaces.arrays import Observation

        def value(entry: Entry) -> "Array":
            try:
                array = jnp.asarray(pick(observation, entry.path))
                writers.check_shape(array, entry)
            except (ValueError, TypeError, LookupError) as error:
                raise writers.misfit(entry, error) from None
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
    """The leaves that networks read. An action mask is not one, unless there is nothing else."""
    found = observed_leaves(space)
    if isinstance(space, spaces.Dict) and len(space) > 1:
        return [(path, leaf) for path, leaf in found if path[0] != MASK_KEY]
    return found


def _join(arrays: Sequence["Array"], dtype: type) -> "Array":
    import jax.numpy as jnp

    return jnp.concatenate(arrays, dtype=dtype) if arrays else jnp.zeros(0, dtype)
