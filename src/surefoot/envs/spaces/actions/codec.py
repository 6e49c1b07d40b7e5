"""The codec from `Action` arrays to an env's own actions."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.actions.masks import MaskCodec
from surefoot.envs.spaces.actions.shares import LinearShares, Shares
from surefoot.envs.spaces.entries import Entry, entry_after
from surefoot.envs.spaces.nesting import Path, assemble, label, leaves, pick
from surefoot.envs.spaces.wording import brief
from surefoot.envs.spaces.writers import BadValueError

if TYPE_CHECKING:
    from jax import Array

    from surefoot.envs.spaces.actions.settings import ActionSettings
    from surefoot.envs.spaces.arrays import Action


class ActionCodec:
    """Describes an action space as entries of choices and of reals, and unpacks actions."""

    def __init__(
        self, space: gym.Space, settings: "ActionSettings | None" = None, is_corrected: bool = False
    ) -> None:
        self.space, self.in_force = space, settings.in_force if settings else {}
        self.is_ordered, self.total = "ordered" in self.in_force, self.in_force.get("total")
        entries: list[Entry] = []
        for path, leaf in leaves(space, "action"):
            is_box = isinstance(leaf, spaces.Box)
            entries.append(entry_after(entries, path, leaf, "reals" if is_box else "choices"))
        self.choice_entries = [entry for entry in entries if entry.kind == "choices"]
        self.real_entries = [entry for entry in entries if entry.kind == "reals"]
        self.options = tuple(n for entry in self.choice_entries for n in entry.options)
        self.n_reals = sum(entry.size for entry in self.real_entries)
        if not (self.options or self.n_reals):
            raise InputError(f"The action space, {brief(space)}, is empty: there is nothing to do.")
        for name in ("ordered", "joint_mask"):
            if name in self.in_force and not self.options:
                raise InputError(
                    f"actions.{name} is for discrete choices, and {brief(space)} has none. "
                    "Remove it."
                )
        self.masks = MaskCodec(space, self.options, "joint_mask" in self.in_force)
        self.has_joint_mask, self.mask_width = self.masks.is_joint, self.masks.width
        self.shares = None if self.total is None else self._shares_of(self.total, is_corrected)
        self.scales = [self.shares or BoxScale(entry.space) for entry in self.real_entries]
        """What maps each real entry to its Box."""

    @property
    def settings(self) -> "ActionSettings":
        """The `actions` settings that are `in_force`."""
        return action_settings(self.in_force)

    def _shares_of(self, total: float, is_corrected: bool) -> Shares:
        if len(self.real_entries) != 1:
            raise InputError(
                f"actions.total needs an action with exactly one Box, and {brief(self.space)} has "
                f"{len(self.real_entries) or 'none'}."
            )
        if is_unbounded((box := self.real_entries[0].space).low).any():
            raise InputError(
                f"actions.total needs a finite low for every entry, which {brief(box)} lacks. "
                "Give it one, such as 0."
            )
        return LinearShares(box, total) if is_corrected else Shares(box, total)

    @property
    def log_volume(self) -> float:
        """The log of how much scaling the reals to their bounds thins a density."""
        halves = [own.half_range for own in self.scales if isinstance(own, BoxScale)]
        return sum(float(np.log(own[own > 0]).sum()) for own in halves)

    def unbounded(self) -> list[str]:
        """The names of the real dimensions that lack a bound. A total bounds them all."""
        if self.shares:
            return []
        return [
            f"dimension {index} of the {label('action', entry.path)}"
            for entry in self.real_entries
            for index in np.flatnonzero(~_is_bounded(entry.space))
        ]

    def blank(self, *batch: int) -> "Action":
        """NumPy zeros in the shape of `batch` actions."""
        from surefoot.envs.spaces.arrays import Action

        zeros: Any = np.zeros
        return Action(
            zeros((*batch, len(self.options)), np.int32), zeros((*batch, self.n_reals), np.float32)
        )

    def decoder(self) -> Callable[[np.ndarray, np.ndarray], list[Any]]:
        """A function from `[N, K]` choices and `[N, C]` reals to N members of the space."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            start = int(space.start)
            return lambda choices, _: [row[0] + start for row in choices.tolist()]
        scales = self.scales
        if isinstance(space, spaces.Box) and space.shape:
            return lambda _, reals: list(scales[0].to_bounds(reals))

        def decode(choices: np.ndarray, reals: np.ndarray) -> list[Any]:
            columns: dict[Path, Any] = {}
            for entry, scale in zip(self.real_entries, scales, strict=True):
                values = scale.to_bounds(reals[:, entry.columns])
                columns[entry.path] = [values[row, ...] for row in range(len(values))]
            for entry in self.choice_entries:
                values = (choices[:, entry.columns] + entry.starts).astype(entry.space.dtype)
                values = values.reshape(-1, *entry.shape)
                columns[entry.path] = values if entry.shape else values.tolist()
            return [
                assemble(space, {path: values[row] for path, values in columns.items()})
                for row in range(len(choices))
            ]

        return decode

    def decode(self, action: "Action") -> Any:
        """One action in the structure of its space, inside `jit`."""
        decoded = {}
        for entry, scale in zip(self.real_entries, self.scales, strict=True):
            decoded[entry.path] = scale.to_bounds_traced(entry.view(action))
        for entry in self.choice_entries:
            values = entry.view(action) + entry.starts.astype(np.int32)
            decoded[entry.path] = values.reshape(entry.shape)
        return assemble(self.space, decoded)

    def encode(self, action: Any) -> tuple[np.ndarray, np.ndarray]:
        """The choices and the reals of one of the env's own actions. Reals are clipped."""
        choices, reals = np.zeros(len(self.options), np.int32), np.zeros(self.n_reals, np.float32)
        with suppress(TypeError, ValueError, LookupError):
            for entry, scale in zip(self.real_entries, self.scales, strict=True):
                reals[entry.columns] = scale.to_unit(values := _numbers(action, entry))
                if self.shares and self.shares.misses(values):
                    raise ValueError
            for entry in self.choice_entries:
                counted = _numbers(action, entry) - entry.starts
                if ((counted % 1 != 0) | (counted < 0) | (counted >= entry.options)).any():
                    raise ValueError
                choices[entry.columns] = counted
            return choices, reals
        total = "" if self.total is None else f" with actions.total={self.total:g}"
        raise BadValueError(f"The action {action!s:.80} is not in {brief(self.space)}{total}")

    def encode_traced(self, action: Any) -> "Array":
        """The choices and then the reals of a proposal, inside `jit`."""
        import jax.numpy as jnp

        parts = [
            pick(action, entry.path).ravel().astype(jnp.float32) - entry.starts.astype(np.float32)
            for entry in self.choice_entries
        ]
        for entry, scale in zip(self.real_entries, self.linear_scales, strict=True):
            figures = scale.low, scale.high, scale.centre, scale.half_range.clip(1e-30)
            low, high, centre, half_range = (x.astype(np.float32) for x in figures)
            values = pick(action, entry.path).ravel().astype(jnp.float32)
            parts.append((jnp.clip(values, low, high) - centre) / half_range)
        return jnp.concatenate(parts)

    @property
    def linear_scales(self) -> list["BoxScale | LinearShares"]:
        """Its `scales`, all of which are linear where it is corrected."""
        return [own for own in self.scales if isinstance(own, BoxScale | LinearShares)]

    def is_forbidden(self, action: Any, mask: Any) -> bool:
        """Whether a mask of either kind rules an action out. One that allows nothing is final."""
        try:
            choices, _ = self.encode(action)
        except BadValueError:
            return False
        masks = self.masks.fitting(mask)
        return bool(self.options) and not masks.read(mask, True)[masks.places(choices)].all()


class RandomActions:
    """Draws actions that keep a total, and that a mask of either kind allows."""

    def __init__(self, space: gym.Space, total: float | None = None) -> None:
        self._codec = ActionCodec(space, action_settings({"total": total}))
        self._decode = self._codec.decoder()

    def draw(self, random: np.random.Generator, mask: Any, is_final: bool = False) -> Any:
        """One member of the space."""
        choices = self._codec.masks.fitting(mask).draw(random, mask, is_final)
        reals = random.uniform(-1, 1, (1, self._codec.n_reals))
        return self._decode(np.array([choices], np.int32), reals)[0]


class BoxScale:
    """Maps -1 and 1 to a Box's bounds, and clips to them. An unbounded dimension is not scaled."""

    def __init__(self, box: spaces.Box) -> None:
        self.shape, self.dtype = box.shape, np.dtype(box.dtype)
        self.is_integer = self.dtype.kind != "f"
        self.low, self.high = box.low.ravel().astype(float), box.high.ravel().astype(float)
        if self.is_integer:  # The ends of int64 have no exact float.
            self.low, self.high = (end.clip(-(2**53), 2**53) for end in (self.low, self.high))
        bounded = _is_bounded(box)
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.centre = low / 2 + high / 2
        self.half_range = high / 2 - low / 2
        if self.is_integer:  # Widened, so that rounding gives the end values a full share.
            self.half_range[bounded] += 0.5
        self._is_unit = (
            len(box.shape) == 1
            and self.dtype == np.float32
            and bool((box.low == -1).all() and (box.high == 1).all())
        )
        self._lowest, self._highest = box.low[None], box.high[None]

    def to_bounds(self, unit: np.ndarray) -> np.ndarray:
        """`[N, size]` unit values as `[N, *shape]` members of the Box."""
        if self._is_unit:  # As in MuJoCo, where each NumPy call adds 1% to a step.
            return np.minimum(np.maximum(unit, self._lowest), self._highest, dtype=self.dtype)
        values = unit * self.half_range + self.centre
        if self.is_integer:
            values = np.rint(values)
        values = np.minimum(np.maximum(values, self.low), self.high)
        return values.astype(self.dtype).reshape(-1, *self.shape)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `to_bounds`, for flat values."""
        return (np.clip(values, self.low, self.high) - self.centre) / self.half_range.clip(1e-30)

    def to_bounds_traced(self, unit: "Array") -> "Array":
        """`to_bounds` for one action, inside `jit`."""
        import jax.numpy as jnp

        half_range, centre = self.half_range.astype(np.float32), self.centre.astype(np.float32)
        values = unit * half_range + centre
        values = jnp.round(values) if self.is_integer else values
        values = jnp.clip(values, self.low.astype(np.float32), self.high.astype(np.float32))
        return (values.astype(jnp.int32) if self.is_integer else values).reshape(self.shape)


def is_unbounded(bounds: Any) -> np.ndarray:
    """Which bounds stand for infinity. Many envs write the largest float or integer for it."""
    return np.abs(np.asarray(bounds, np.float64)) >= 1e15


def _is_bounded(box: spaces.Box) -> np.ndarray:
    return ~(is_unbounded(box.low) | is_unbounded(box.high)).ravel()


def _numbers(action: Any, entry: Entry) -> np.ndarray:
    return np.asarray_chkfinite(pick(action, entry.path), float).reshape(entry.size)


def action_settings(values: dict[str, Any]) -> "ActionSettings":
    """The settings, checked. The import is late, since pydantic would slow serving's start."""
    from surefoot.envs.spaces.actions.settings import ActionSettings

    return ActionSettings(**values)
