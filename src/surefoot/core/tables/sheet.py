"""A table's cells under their header, whatever they were read from."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError

LARGEST_FILE = 2**32


@dataclass(frozen=True)
class Sheet:
    """A table as it was read, with any text left for `Cells` to read as numbers.

    The columns of `cells` are numbered, and its index holds the row numbers that a user sees.
    """

    names: list[str]
    cells: pd.DataFrame
    separator: str | None = None  # Of a text file.
    decimal: str | None = None  # The mark that some column plainly uses.
    short_rows: Collection[int] = ()  # They lack a cell, so any other may be in the wrong column.

    def __len__(self) -> int:
        return len(self.cells)

    def where(self, row: int, column: int) -> str:
        """A cell, as a message names it."""
        cell = self.cells[column].iloc[row]
        if isinstance(cell, str):
            cell = cell.strip()
            shown = cell if re.fullmatch(r"-?\d+", cell) else repr(cell)
        elif isinstance(cell, float | np.floating):
            shown = "nothing" if np.isnan(cell) else f"{float(str(cell)):.12g}"
        else:
            shown = str(cell)
        return f"row {self.cells.index[row]} has {shown:.40} under {self.names[column]!r:.80}"

    def refuse(self, is_bad: np.ndarray, column: int, reason: str) -> None:
        """Name the first bad cell of a column, if it has one."""
        if is_bad.any():
            raise TableError(f"{self.where(int(is_bad.argmax()), column)}, {reason}")

    def without(self, is_dropped: np.ndarray) -> "Sheet":
        """The other rows."""
        return replace(self, cells=self.cells[~is_dropped]) if is_dropped.any() else self
