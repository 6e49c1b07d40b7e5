"""States and actions of any space as rows of numbers of about unit size, for the estimators."""

import numpy as np

from surefoot.envs.spaces.entries import Entry
from surefoot.kit import Spaces
from surefoot.policy.estimation.log import Log

_MOST_LEVELS = 48  # For all the reals that take few values, such as a weekday, and get a flag each.
_FEWEST_ROWS, _ROW_FEATURES = 6, 24


class Standardiser:
    """Brings each column of some values to a mean of 0 and a spread of 1."""

    def __init__(self, values: np.ndarray) -> None:
        self.mean, spread = values.mean(0, dtype=float), values.std(0, dtype=float)
        self.spread = np.maximum(spread, 1e-5 * np.abs(self.mean)) + 1e-12

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # A column that never varied would otherwise make any other value enormous.
        return ((values - self.mean) / self.spread).clip(-1e3, 1e3).astype(np.float32)


class RandomFeatures:
    """A layer of fixed units, each of which reads a few inputs or all, and bends at some sample."""

    def __init__(self, samples: np.ndarray, count: int, random: np.random.Generator) -> None:
        shape = samples.shape[1], count
        is_read = random.random(shape).argsort(0) < random.choice([1, 2, 3, shape[0]], count)
        weights = random.normal(size=shape) * is_read
        spreads = (random.choice(samples, 500) @ weights).std(0)
        self._weights = (weights / np.maximum(spreads, 0.2)).astype(np.float32)
        self._biases = -(random.choice(samples, count) * self._weights.T).sum(1)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        units = inputs @ self._weights + self._biases
        ramps, steps = np.array_split(units, 2, axis=-1)
        return np.concatenate([np.maximum(ramps, 0), np.tanh(1.5 * steps)], -1)


class Inputs:
    """Encodes a state, the steps that are left, and an action.

    A table whose rows the action follows is pooled over them, so that their order does not count.
    """

    def __init__(self, log: Log, spaces: Spaces, random: np.random.Generator) -> None:
        states, actions = log.steps.states, log.steps.actions
        self._options, self._longest = spaces.action.options, log.lengths.max()
        self.states, self.actions = Standardiser(states), Standardiser(actions)
        self.tables = [
            entry
            for entry in spaces.observation.real_entries
            if entry.is_table
            and entry.shape[0] >= _FEWEST_ROWS
            and self._by_row(actions[:1], entry.shape[0]).size
        ]
        self._is_plain = np.ones(states.shape[1], bool)
        self._rows: dict[Entry, tuple[Standardiser, RandomFeatures]] = {}
        for table in self.tables:
            self._is_plain[table.columns] = False
            some = random.integers(len(log), size=2000)
            rows = np.concatenate(self._rows_of(table, states[some], actions[some]))
            scale = Standardiser(rows)
            self._rows[table] = scale, RandomFeatures(scale(rows), _ROW_FEATURES, random)

        self.levels = [np.unique(column) for column in states.T]
        """The values that each column has had."""
        self._flagged, room = list(range(spaces.observation.n_reals, states.shape[1])), _MOST_LEVELS
        reals = np.flatnonzero(self._is_plain[: spaces.observation.n_reals]).tolist()
        for column in sorted(reals, key=lambda own: len(self.levels[own])):
            if 2 < len(self.levels[column]) <= room:
                self._flagged.append(column)
                room -= len(self.levels[column])

    def __call__(self, states: np.ndarray, left: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """A row of features for each step. The first column is linear in the steps `left`."""
        parts = [3 * left / self._longest - 1.5, 1 / left, self.states(states)[:, self._is_plain]]
        parts += [states[:, [column]] == self.levels[column] for column in self._flagged]
        for table, (scale, features) in self._rows.items():
            rows = scale(self._rows_of(table, states, actions))
            units, acted = features(rows), rows[..., table.shape[1] :]
            weighted = (acted.transpose(0, 2, 1) @ units).reshape(len(rows), -1)
            parts += [3 * units.mean(1), 3 * weighted / table.shape[0]]
        if not self.tables or actions.shape[1] % self.tables[0].shape[0]:
            parts.append(self.actions(actions))
            parts += [1.5 * (actions[:, [k]] == np.arange(n)) for k, n in enumerate(self._options)]
        return np.column_stack([part.astype(np.float32) for part in parts])

    def _rows_of(self, table: Entry, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        rows = states[:, table.columns].reshape(-1, *table.shape)
        return np.concatenate([rows, self._by_row(actions, table.shape[0])], -1)

    def _by_row(self, actions: np.ndarray, n_rows: int) -> np.ndarray:
        """`[N, rows, k]`: what an action gives each row, or whether it points to that row."""
        if actions.shape[1] % n_rows == 0:
            return actions.reshape(len(actions), n_rows, -1)
        pointers = [k for k, n in enumerate(self._options) if n in (n_rows, n_rows + 1)]
        return actions[:, None, pointers] == np.arange(n_rows)[:, None]
