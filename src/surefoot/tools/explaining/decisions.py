"""An action as separate decisions, each of which a line or two of a rule can make."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import label, pick
from surefoot.tools.explaining.inputs import Input


@dataclass(frozen=True)
class Decision:
    """One number of an action, one for each row of a table, or a choice among a table's rows."""

    entry: Entry
    index: int  # Among the entry's numbers, or among those of each row.
    n_rows: int = 0
    first_row: int | None = None  # If it chooses a row: the option that stands for the first.

    @property
    def is_by_row(self) -> bool:
        """Whether it is made once for each row."""
        return bool(self.n_rows) and self.first_row is None

    @property
    def name(self) -> str:
        """Its name, as Python would index the action."""
        name = label("action", self.entry.path)
        if self.is_by_row:
            return name if self.entry.size == self.n_rows else f"{name}[:, {self.index}]"
        return name if self.entry.size == 1 else f"{name}[{self.index}]"

    def of(self, values: Any) -> np.ndarray:
        """Its value for each row, out of an array in the shape of its entry."""
        return np.reshape(values, (self.n_rows if self.is_by_row else 1, -1))[:, self.index]

    @property
    def n_options(self) -> int:
        """How many options it chooses among; 0 for an amount."""
        return int(self.of(self.entry.options).max()) if self.entry.options else 0

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest that `read` can give."""
        if self.entry.options:
            return np.zeros(1), self.of(self.entry.options) - 1.0
        return self.of(self.entry.space.low), self.of(self.entry.space.high)

    def read(self, actions: Sequence[Any]) -> np.ndarray:
        """`[actions, rows]` amounts, or options counted from 0."""
        values = np.array([self.of(pick(action, self.entry.path)) for action in actions], float)
        return values - self.of(self.entry.starts) if self.entry.options else values


def layouts(
    actions: ActionCodec, inputs: Sequence[Input], masks: Collection[str]
) -> list[tuple[Decision, ...]]:
    """The ways to split an action. Sizes can match a table's by chance, so each is worth trying."""
    lengths = {own.n_rows for own in inputs if own.n_rows > 0}
    entries = *actions.choice_entries, *actions.real_entries
    # Where one more option means "none", some envs put it last and some first.
    found = (
        tuple(own for entry in entries for own in _split(entry, tables, is_none_first, masks))
        for tables, is_none_first in ((lengths, False), (lengths, True), (set(), False))
    )
    return [*dict.fromkeys(found)]


def _split(
    entry: Entry, lengths: set[int], is_none_first: bool, masks: Collection[str]
) -> Iterator[Decision]:
    # A rule can cut a mask into rows only if it is flat, and each row has the same options.
    is_uneven = entry.options and masks and ("joint" in masks or len(set(entry.options)) > 1)
    if entry.shape and entry.shape[0] in lengths and not is_uneven:
        n_rows = entry.shape[0]
        yield from (Decision(entry, index, n_rows) for index in range(entry.size // n_rows))
        return
    for index, n_options in enumerate(entry.options or [0] * entry.size):
        if n_options in lengths:
            yield Decision(entry, index, n_options, 0)
        elif n_options - 1 in lengths:
            yield Decision(entry, index, n_options - 1, int(is_none_first))
        else:
            yield Decision(entry, index)
