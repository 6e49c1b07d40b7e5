"""A table's observations, actions and masks, held against the env's spaces."""

from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.tables.cells import Cells
from surefoot.core.tables.sheet import Sheet
from surefoot.envs.spaces.actions.codec import BoxScale
from surefoot.envs.spaces.actions.masks import combined
from surefoot.envs.spaces.arrays import Observation
from surefoot.envs.spaces.discrete import options_and_starts
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import Path, leaves
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.wording import brief
from surefoot.kit import Action, Spaces
from surefoot.learning.datasets.tables.columns import Leaves
from surefoot.learning.datasets.transitions import Rows

_BLOCK_ROWS = 2**16
_ROUNDING = 1e-3  # Of a Box's range: how far past a bound a log may have rounded a number.
_LARGEST = float(np.finfo(np.float32).max)
_MOST_AS_A_FRACTION = 10  # A space that reaches further, and is bounded, counts in percent.

Values = dict[Path, np.ndarray]  # For each leaf, `[rows, size]`, with NaN for a gap.


class ValueReader:
    """A reader of columns as members of a space. `notes` say what the user should know of them."""

    def __init__(self, sheet: Sheet, cells: Cells) -> None:
        self._sheet, self._cells, self.notes = sheet, cells, list[str]()

    def column(self, column: int, high: float = np.inf, is_discrete: bool = False) -> np.ndarray:
        """A column's finite numbers, with NaN for gaps. `high` decides what 50% means."""
        numbers = self._cells.numbers(column)
        self._sheet.refuse(
            np.abs(numbers) > _LARGEST, column, "where a finite number is needed. Fix that cell."
        )
        if not is_discrete and self._cells.is_percentage(column):
            is_fraction = not _MOST_AS_A_FRACTION < high < _LARGEST
            numbers = numbers / 100 if is_fraction else numbers
            name = self._sheet.names[column]
            self.notes.append(f"Under {name!r}, 50% is read as {0.5 if is_fraction else 50}.")
        return numbers

    def of_space(self, columns: Leaves, space: gym.Space, role: str) -> Values:
        """An observation's or an action's values. Only an action's must lie within its bounds.

        Envs themselves overstep an observation's.
        """
        values = {}
        for path, leaf in leaves(space, role):
            numbers = columns.get(path, [])
            values[path] = np.empty((len(self._sheet), len(numbers)), np.float32)
            read = self._reals if isinstance(leaf, gym.spaces.Box) else self._choices
            read(values[path], numbers, leaf, role)
        return values

    def _reals(self, out: np.ndarray, columns: list[int], box: gym.spaces.Box, role: str) -> None:
        scale = BoxScale(box)
        for place, column in enumerate(columns):
            low, high = scale.low[place], scale.high[place]
            out[:, place] = numbers = self.column(column, high)
            slack = _ROUNDING * scale.half_range[place]
            is_outside = (numbers < low - slack) | (numbers > high + slack)
            if role == "action":
                reason = f"which is outside the action space, {brief(box)}. Fix that cell."
                self._sheet.refuse(is_outside, column, reason)
            elif role == "observation" and is_outside.any():
                self.notes.append(
                    f"{is_outside.mean():.1%} of {self._sheet.names[column]!r} lies outside the "
                    f"observation space's {low:g} to {high:g}."
                )

    def _choices(self, out: np.ndarray, columns: list[int], space: gym.Space, _: str) -> None:
        """Fill `out` with a discrete leaf's values, counted from 0."""
        options, starts = options_and_starts(space)
        for place, column in enumerate(columns):
            out[:, place] = counted = self.column(column, is_discrete=True) - starts[place]
            is_bad = (counted % 1 > 0) | (counted < 0) | (counted >= options[place])
            reason = f"which is not in {brief(space)}. Fix that cell, or map it with data.labels."
            self._sheet.refuse(is_bad, column, reason)


def has_gap(values: Values) -> np.ndarray:
    """Whether each row lacks any of its numbers."""
    return np.any([np.isnan(leaf).any(1) for leaf in values.values()], axis=0)


def mask_within(observations: Values, spaces: Spaces) -> np.ndarray | None:
    """The mask that is an entry of the observation, if there is one."""
    held = [leaf for path, leaf in observations.items() if path[:1] == (MASK_KEY,)]
    is_mask = held and sum(leaf.shape[1] for leaf in held) == sum(spaces.action.options)
    return np.concatenate(held, axis=1) if is_mask else None


def as_rows(
    observations: Values,
    mask: np.ndarray | None,
    actions: Values,
    rewards: np.ndarray,
    spaces: Spaces,
    joint_mask: np.ndarray | None = None,
) -> Rows:
    """The values as `Rows`. It changes them in place: gaps to zeros, and actions to ±1."""
    size, codec = len(rewards), spaces.observation
    for array in (*observations.values(), *actions.values(), rewards):
        array[np.isnan(array)] = 0

    def joined(values: Values, entries: list[Entry], dtype: type) -> Any:
        arrays: list[np.ndarray] = [
            values[entry.path].astype(dtype, copy=False) for entry in entries
        ]
        return arrays[0] if len(arrays) == 1 else np.hstack([np.zeros((size, 0), dtype), *arrays])

    images: Any = tuple(
        np.array(
            [image.to_planes(row.reshape(entry.space.shape)) for row in observations[entry.path]],
            image.dtype,
        )
        for entry, image in zip(codec.image_entries, codec.images, strict=True)
    )
    observation = Observation(
        joined(observations, codec.real_entries, np.float32),
        joined(observations, codec.symbol_entries, np.int32),
        images,
    )
    for entry, scale in zip(spaces.action.real_entries, spaces.action.scales, strict=True):
        # In blocks, since the scale works in float64.
        for block in np.array_split(actions[entry.path], 1 + size // _BLOCK_ROWS):
            block[:] = scale.to_unit(block)
    action = Action(
        joined(actions, spaces.action.choice_entries, np.int32),
        joined(actions, spaces.action.real_entries, np.float32),
    )
    allowed = np.broadcast_to(True, (size, spaces.action.mask_width))
    if mask is not None:
        allowed = _flags(mask)
        if spaces.action.has_joint_mask:
            allowed = combined(allowed, spaces.action.options)
    if joint_mask is not None:
        allowed = allowed & _flags(joint_mask)
    return Rows(observation, allowed, action, rewards, np.ones_like(rewards))


def _flags(mask: np.ndarray) -> np.ndarray:
    """Nothing is chosen at a final observation, so its mask may be blank or all zeros."""
    return (mask != 0) | (mask == 0).all(1, keepdims=True)
