"""Finding the rows of a log that are no steps: units, totals and notes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from surefoot.core.tables.sheet import Sheet

_MOST_REMARKS = 8  # Rows of words at each end of a table.
_TOTALS = re.compile(
    r"(.* )?(sub)?totals?( .*|:)?"
    r"|(sum|average|avg|mean|(gesamt|zwischen)?summe|gesamt|mittelwert|totale|totaal|итого|合計|合计):?"
)


def find_remarks(sheet: Sheet, naming: Sequence[int], summed: Sequence[int]) -> np.ndarray:
    """Which rows are units under the header, totals, or notes under the last row.

    `naming` are the columns, besides the first, in which a row may call itself a total.
    A last row is one too if its cells are the sums of the columns `summed`.
    """
    cells, size = sheet.cells, len(sheet)
    is_remark = _words_at_the_ends(cells)
    first = int(cells.iloc[size // 2].notna().argmax())
    for column in {first, *naming}:
        if cells[column].dtype.kind == "O":
            for word in filter(_names_a_total, cells[column].unique()):
                is_total = (cells[column] == word).to_numpy(bool, na_value=False)
                # A store may be called Total.
                if is_total.sum() <= max(size // 4, 1) and _stand_apart(cells, is_total):
                    is_remark |= is_total
    is_remark[-1] |= _is_sum([cells[n] for n in summed if cells[n].dtype.kind in "iuf"])
    return is_remark


def _words_at_the_ends(cells: pd.DataFrame) -> np.ndarray:
    """Which of the first and last rows have only words, where a step has numbers."""
    rows, is_remark = range(len(cells)), np.zeros(len(cells), bool)
    step = cells.iloc[len(cells) // 2]
    if not any(map(_is_numeric, step)):  # The steps are words too.
        return is_remark
    has_digits = [re.search(r"\d", str(cell)) is not None for cell in step]
    for end in (rows, rows[::-1]):
        for number in end[:_MOST_REMARKS]:
            row = cells.iloc[number]
            if any(map(_is_numeric, row)) or not row[has_digits].notna().any():
                break
            is_remark[number] = True
    return is_remark


def _names_a_total(cell: object) -> bool:
    if not isinstance(cell, str) or (cell[:1].isdigit() and cell[-1].isdigit()):  # Such as a date.
        return False
    return _TOTALS.fullmatch(cell.strip().lower()) is not None


def _is_sum(columns: list[pd.Series]) -> bool:
    """Whether the last row has several numbers, and each is the sum of the many above it."""
    filled = [column for column in columns if pd.notna(column.iloc[-1]) and column.iloc[-1]]
    return len(filled) > 1 and all(
        (column.iloc[:-1].fillna(0) != 0).sum() > 1
        and np.isclose(column.iloc[-1], column.iloc[:-1].astype(float).sum(), rtol=1e-4)
        for column in filled
    )


def _is_numeric(cell: object) -> bool:
    if isinstance(cell, str):
        return re.fullmatch(r"[\W_]*\d[\d\W]*(e[+-]?\d+)?", cell.lower()) is not None
    return not pd.isna(cell)


def _stand_apart(cells: pd.DataFrame, rows: np.ndarray) -> bool:
    """Whether some rows are one alone, or leave blank a column that the others fill."""
    is_blank = cells[rows].isna().all() & (cells[~rows].notna().mean() > 0.5)
    return bool(rows.sum() == 1 or is_blank.any())
