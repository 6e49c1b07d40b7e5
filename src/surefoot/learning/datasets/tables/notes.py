"""Telling the user how a log was read."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from surefoot.core.errors import one_line
from surefoot.core.tables.cells import Cells
from surefoot.core.tables.header import bare
from surefoot.core.tables.sheet import Sheet
from surefoot.learning.datasets.tables.columns import Columns, Leaves, flat
from surefoot.learning.datasets.tables.timeline import RowOrder


def listed(items: Iterable[object], most: int = 6) -> str:
    """The first few, and how many more there are."""
    words = [f"{one_line(str(item)):.80}" for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def describe_columns(names: Sequence[str], columns: Columns, order: RowOrder) -> Iterator[str]:
    """Sentences on the role of each column."""
    roles = {
        "observation": _entries(names, columns.observation),
        "action": _entries(names, columns.action),
        "next observation": [names[n] for n in flat(columns.next_observation)],
        "mask": [names[n] for n in (*columns.mask, *columns.joint_mask)],
        "reward": [names[n] for n in columns.reward],
        **{role: [names[n]] for role, n in columns.flags.items() if role != "done"},
        "step time": [names[n] for n in columns.duration],
        "episode": [names[n] for n in columns.episode],
        "time": [names[n] for n in order.columns],
    }
    sources = [f"{role} from {listed(found)}" for role, found in roles.items() if found]
    yield f"Read {'; '.join(sources)}."
    used = {*columns.of_numbers, *columns.episode, *order.columns}
    if unused := [name for number, name in enumerate(names) if name and number not in used]:
        yield f"Not used: {listed(unused)}."
    if not order.columns:
        is_reversed = (order.rows[1:] < order.rows[:-1])[~order.starts[1:]].any()
        way = "from last to first" if is_reversed else "as they come"
        yield f"The rows are taken {way}. If that is not their order in time, set data.time."
    if (done := columns.flags.get("done")) is not None:
        yield (
            f"Episodes end where {names[done]!r} is true. If that marks only a time limit, "
            f"set data.truncated={names[done]}."
            if columns.flags.keys().isdisjoint({"terminated", "truncated"})
            else f"Episodes also end where {names[done]!r} is true."
        )


def _entries(names: Sequence[str], leaves: Leaves) -> list[str]:
    """The names of a space's columns, with the Dict's key for each that does not bear it."""
    entries = []
    for path, columns in leaves.items():
        key = ".".join(key for key in path if isinstance(key, str))
        entries += [
            names[n] if bare(key) in bare(names[n]) else f"{names[n]} as {key}" for n in columns
        ]
    return entries


def describe_gaps(
    sheet: Sheet, cells: Cells, of_numbers: list[int], of_names: list[int], has_gap: np.ndarray
) -> str:
    """Which rows have gaps, and in which columns."""
    blanks = {n: sheet.cells[n].isna().to_numpy() for n in of_names}
    blanks |= {n: np.isnan(cells.numbers(n)) for n in of_numbers}
    names = [repr(sheet.names[n]) for n, is_blank in blanks.items() if is_blank[has_gap].any()]
    rows = f"row {listed(sheet.cells.index[has_gap])}"
    return f"{rows}, under {listed(names)}" if names else rows
