"""An observation as named inputs, each of which can be read and replaced."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.config.merging import within
from surefoot.core.errors import InputError
from surefoot.envs.names import fit_names, number_names
from surefoot.envs.settings import EnvSettings
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.images import image_layout
from surefoot.envs.spaces.nesting import FIXED_SIZE, Path, observed_leaves, pick
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.padding import table_name

_MOST_NUMBERS = 2000  # A larger array is one input, as an image is.
_MOST_ROWS_BY_CHANCE = 5


@dataclass(frozen=True)
class Input:
    """One number of an observation, one column of a table, or a whole array such as an image."""

    name: str
    kind: Literal["number", "column", "whole"]
    path: Path
    shape: tuple[int, ...] = ()  # Of the array that holds it. A Sequence has -1 rows.
    index: int = 0  # Among that array's numbers or columns.

    @property
    def n_rows(self) -> int:
        """The number of rows, if it is a column, and otherwise 0."""
        return self.shape[0] if self.kind == "column" else 0

    def _table(self, array: np.ndarray) -> np.ndarray:
        """A view of its array in which it is a column."""
        return array.reshape(-1, math.prod(self.shape[1:] if self.n_rows else self.shape))

    def read(self, observation: Any) -> np.ndarray:
        """Its value in each row. A number has one row."""
        return self._table(np.asarray(pick(observation, self.path), float))[:, self.index]

    def rows_in_use(self, observation: Any) -> np.ndarray:
        """The rows that are no padding, which a table's rows of zeros are."""
        table = self._table(np.asarray(pick(observation, self.path)))
        is_table = self.n_rows and table.shape[1] > 1
        return np.flatnonzero(table.any(1)) if is_table else np.arange(len(table))

    def values_in(self, observations: Sequence[Any]) -> np.ndarray:
        """All its values in some observations, outside their padding."""
        return np.concatenate([self.read(own)[self.rows_in_use(own)] for own in observations])

    def replaced(self, observation: Any, rows: Any, values: Any) -> Any:
        """A copy of the observation, with other values in these rows."""
        array = np.array(given := pick(observation, self.path), order="C")
        self._table(array)[rows, self.index] = values
        leaf = tuple(array) if type(given) is tuple else array[()]
        return _with_leaf(observation, self.path, leaf)

    def scrambler(self, observations: Sequence[Any], seed: int) -> Callable[[Any], Any]:
        """A function that gives an observation this input's values from some other."""
        random = np.random.default_rng(seed)
        if self.kind == "whole":
            others = [pick(own, self.path) for own in observations]
            return lambda own: _with_leaf(own, self.path, others[random.integers(len(others))])
        values = self.values_in(observations)

        def scramble(observation: Any) -> Any:
            if not (len(rows := self.rows_in_use(observation)) and len(values)):
                return observation
            drawn = values[(random.random(len(rows)) * len(values)).astype(int)]
            return self.replaced(observation, rows, drawn)

        return scramble


def _with_leaf(value: Any, path: Path, leaf: Any) -> Any:
    if not path:
        return leaf
    key, part = path[0], _with_leaf(value[path[0]], path[1:], leaf)
    if isinstance(value, tuple):
        return tuple(part if index == key else own for index, own in enumerate(value))
    return {**value, key: part}


def find_inputs(
    space: gym.Space, actions: ActionCodec, settings: EnvSettings, hidden: Sequence[str] = ()
) -> list[Input]:
    """The inputs of the env itself, beneath any wrappers, but for masks and `hidden` keys."""
    given = settings.names
    if isinstance(given, dict):  # The env may lack the hidden keys altogether.
        given = {key: own for key, own in given.items() if not within(key, *hidden)}
    try:
        names = fit_names(given, space)
    except InputError:
        if not settings.wrappers:
            raise
        names = {}  # They are for what the wrappers give.
    lengths = {entry.shape[0] for entry in actions.real_entries if entry.shape}
    lengths |= {len(actions.options), *actions.options, *(n - 1 for n in actions.options)}
    return [
        each
        for path, leaf in observed_leaves(space)
        if not within(".".join(map(str, path)), MASK_KEY, *hidden)
        for each in _inputs_of(path, leaf, names.get(path, ()), lengths, settings.channels)
    ]


def _inputs_of(
    path: Path, leaf: Any, names: Sequence[str], lengths: set[int], channels: str
) -> Iterator[Input]:
    """`lengths` are the numbers of rows that the action could follow."""
    key = table_name(path if path and isinstance(path[0], str) else ("observation", *path))
    shape: tuple[int, ...]
    if isinstance(leaf, spaces.Sequence) and isinstance(leaf.feature_space, spaces.Box):
        shape = (-1, math.prod(leaf.feature_space.shape))
    elif isinstance(leaf, FIXED_SIZE):
        shape = leaf.shape or ()
    else:
        yield Input(key, "whole", path)
        return
    size = math.prod(shape)
    is_table = len(shape) == 2 and shape[0] != 1 and len(names) != size
    is_column = len(shape) == 1 and size in lengths and size > _MOST_ROWS_BY_CHANCE
    count = shape[1] if is_table else size
    is_image = isinstance(leaf, spaces.Box) and image_layout(leaf, channels)
    if is_image or count > _MOST_NUMBERS:
        yield Input(key, "whole", path)
    elif path and is_column and not names:
        yield Input(key, "column", path, shape)
    else:
        numbered = [key] if count == 1 else [f"{key}.{index}" for index in range(count)]
        for index, name in enumerate(number_names(names, count) if names else numbered):
            yield Input(name, "column" if is_table else "number", path, shape, index)
