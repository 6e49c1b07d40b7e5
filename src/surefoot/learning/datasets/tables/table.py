"""A log's cells under their header, whatever they were read from."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from surefoot.runs.logs.sheet import LogError

LARGEST_FILE = 2**32
MOST_ROWS_ABOVE_THE_HEADER = 50
_MOST_REMARKS = 8  # Rows of words at each end of a table.
_TOTALS = re.compile(
    r"(.* )?(sub)?totals?( .*|:)?|sum|(gesamt|zwischen)?summe|gesamt|totale|totaal|итого|合計|合计"
)


@dataclass(frozen=True)
class Sheet:
    """The columns of `cells` are numbered, and its index holds the row numbers that a user sees.

    A column of text is left as text, for `Cells` to read.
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
            shown = "nothing" if np.isnan(cell) else f"{cell:.12g}"
        else:
            shown = str(cell)
        return f"row {self.cells.index[row]} has {shown:.40} under {self.names[column]!r:.80}"

    def refuse(self, is_bad: np.ndarray, column: int, reason: str) -> None:
        """Name the first bad cell of a column, if it has one."""
        if is_bad.any():
            raise LogError(f"{self.where(int(is_bad.argmax()), column)}, {reason}")

    def without(self, is_dropped: np.ndarray) -> "Sheet":
        """The other rows."""
        return replace(self, cells=self.cells[~is_dropped]) if is_dropped.any() else self


@dataclass(frozen=True)
class Wanted:
    """What is asked of a table."""

    known: Collection[str]  # The stems of the names that its columns may have.
    decimal: str | None
    check_header: Callable[[list[str]], object]  # So that a wrong file is refused unparsed.


def plain(text: str) -> str:
    """Text as a reader takes it: whatever its letter case, its spacing and its form in Unicode."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def bare(name: str) -> str:
    """What `On hand`, `on_hand` and `OnHand` share, as do `obs.0`, `obs_0` and `obs[0]`."""
    name = plain(name).lstrip("#'")  # NumPy's header is a comment, and ' marks a cell as text.
    return re.sub(r"[\s_.\[\]-]+", "", re.sub(r"(?<=\d)[\s_.\[\]-]+(?=\d)", ",", name))


def stem(name: str) -> str:
    """A bare name without the numbers at its end."""
    return bare(name).rstrip("0123456789,")


def count_known(row: Iterable[object], known: Collection[str]) -> int:
    """How many of a row's cells are `known` stems. The header is the row with the most."""
    names = {cell for cell in row if isinstance(cell, str)}
    return sum((stem(name) or bare(name)) in known for name in names)


def find_remarks(table: Sheet, naming: Sequence[int], summed: Sequence[int]) -> np.ndarray:
    """Which rows are no steps: units under the header, totals, and notes under the last row.

    `naming` are the columns, besides the first, in which a row may call itself a total.
    A last row is one too if its cells are the sums of the columns `summed`.
    """
    cells, size = table.cells, len(table)
    is_remark = np.zeros(size, bool)
    has_digits = [re.search(r"\d", str(cell)) is not None for cell in cells.iloc[size // 2]]
    for end in (range(size), reversed(range(size))):
        for row, _ in zip(end, range(_MOST_REMARKS), strict=False):
            own = cells.iloc[row]
            if any(map(_is_numeric, own)) or not own[has_digits].notna().any():
                break
            is_remark[row] = True
    first = int(cells.iloc[size // 2].notna().argmax())
    for column in {first, *naming}:
        if cells[column].dtype.kind == "O":
            for word in cells[column].unique():
                if isinstance(word, str) and _TOTALS.fullmatch(word.strip().lower()):
                    is_total = (cells[column] == word).to_numpy()
                    # A store may be called Total.
                    if is_total.sum() <= max(size // 4, 1) and _stand_apart(cells, is_total):
                        is_remark |= is_total
    is_remark[-1] |= _is_sum([cells[n] for n in summed if cells[n].dtype.kind in "iuf"])
    return is_remark


def _is_sum(columns: list[pd.Series]) -> bool:
    """Whether the last row has several numbers, and each is the sum of the many above it."""
    filled = [own for own in columns if pd.notna(own.iloc[-1]) and own.iloc[-1]]
    return len(filled) > 1 and all(
        (own.iloc[:-1].fillna(0) != 0).sum() > 1
        and np.isclose(own.iloc[-1], own.iloc[:-1].sum(), rtol=1e-4)
        for own in filled
    )


def _is_numeric(cell: object) -> bool:
    if isinstance(cell, str):
        return re.fullmatch(r"[\W_]*\d[\d\W]*(e[+-]?\d+)?", cell.lower()) is not None
    return not pd.isna(cell)


def _stand_apart(cells: pd.DataFrame, rows: np.ndarray) -> bool:
    """Whether some rows are one alone, or leave blank a column that the others fill."""
    is_blank = cells[rows].isna().all() & (cells[~rows].notna().mean() > 0.5)
    return bool(rows.sum() == 1 or is_blank.any())
