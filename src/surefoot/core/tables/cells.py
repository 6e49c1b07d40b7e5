"""Reading a sheet's columns as numbers, with the decimal mark that their author meant."""

import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError
from surefoot.core.tables.header import plain
from surefoot.core.tables.numbers import UNIT_SIGNS, decimal_evidence, is_blank, read_number, tidy
from surefoot.core.tables.sheet import Sheet

FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "wahr", "ja", "vrai", "oui", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso"), 0.0),
    **{"sí": 1.0, "истина": 1.0, "да": 1.0, "ложь": 0.0, "нет": 0.0},
}


class Cells:
    """A sheet's columns as floats, with NaN for a gap. Each distinct text is read only once."""

    decimal_remedy = "Save it with decimal points, and without separators for thousands."

    def __init__(self, sheet: Sheet, columns: Sequence[int], decimal: str | None = None) -> None:
        """`columns` hold numbers, and may settle the decimal mark for one another."""
        self._sheet, self._columns, self._decimal = sheet, columns, decimal

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats. Yes and no are 1 and 0, and a percentage is read as it is written."""
        cells = self._sheet.cells[column]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan)
        codes, distinct = pd.factorize(cells)  # A blank cell has the code -1.
        texts = _texts(distinct := distinct.tolist())
        if len(signs := sorted(set(UNIT_SIGNS.findall(" ".join(texts))))) > 1:
            name = self._sheet.names[column]
            raise TableError(f"{name!r:.80} mixes {' and '.join(signs)}. Give it one unit.")
        mark = self._decimal or self._mark_of(column, texts)
        values = [_read(cell, mark) for cell in distinct]
        if None in values:
            is_word = np.array([value is None for value in (*values, math.nan)])[codes]
            raise self._not_a_number(column, is_word)
        return np.array([*values, math.nan], float)[codes]

    def holds_numbers(self, column: int, allowed: Callable[[float], bool] = math.isfinite) -> bool:
        """Whether most of its filled cells are numbers of that kind."""
        cells = self._sheet.cells[column].dropna().head(1000)
        values = [_read(cell, "," if "," in str(cell) else ".") for cell in cells]
        return sum(value is not None and allowed(value) for value in values) > 0.9 * len(values)

    def is_percentage(self, column: int) -> bool:
        """Whether its numbers have a percent sign."""
        return any("%" in text for text in self._distinct_texts(column))

    def _not_a_number(self, column: int, is_word: np.ndarray) -> TableError:
        where = self._sheet.where(int(is_word.argmax()), column)
        return TableError(f"{where}, which is not a number. Fix that cell.")

    def _mark_of(self, column: int, texts: list[str]) -> str:
        """A column's decimal mark. Its own cells decide, and then the other columns'."""
        proofs, doubtful = decimal_evidence(texts)
        if len(proofs) > 1:
            first, second = (self._where(column, text) for text in proofs.values())
            raise TableError(f"it mixes decimal commas and points: {first}, and {second}. Use one.")
        if proofs or not doubtful:
            return next(iter(proofs), ".")
        (sign, example), *others = doubtful.items()
        marks, separator = set(self._proven_marks), self._sheet.separator
        digits = [tidy(text).lstrip("-") for text in texts]
        wholes = [text for text in digits if text.isdecimal() and text.strip("0")]
        # Those who write 1.250 for a thousand also separate cells with semicolons or tabs.
        may_group = separator == ";" or (separator not in (",", " ") and wholes)
        if sign == "." and not (others or may_group or "," in marks):
            return "."
        # Whatever wrote 1.250 as a fraction would have written 980 as 980.000.
        has_zero = any(text.endswith("0") for text in digits if sign in text)
        if has_zero and max(map(len, wholes), default=0) == 3:
            marks.add("," if sign == "." else ".")
        if len(marks) == 1:
            return marks.pop()
        raise TableError(
            f"{self._where(column, example)}, where '{sign}' may mark decimals or thousands. "
            + self.decimal_remedy
        )

    @cached_property
    def _proven_marks(self) -> set[str]:
        marks = {self._sheet.decimal} if self._sheet.decimal else set()
        for column in self._columns:
            proofs, _ = decimal_evidence(self._distinct_texts(column))
            marks.update(proofs)
        return marks

    def _distinct_texts(self, column: int) -> list[str]:
        cells = self._sheet.cells[column]
        return _texts(cells.unique()) if cells.dtype.kind == "O" else []

    def _where(self, column: int, text: str) -> str:
        return self._sheet.where(int((self._sheet.cells[column] == text).argmax()), column)


def _texts(cells: Iterable[object]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _read(cell: object, mark: str) -> float | None:
    """A cell's value: NaN for a gap, and None for text that is no number."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else None
    if (value := read_number(cell, mark)) is not None:
        return value
    return math.nan if is_blank(cell) else FLAGS.get(plain(cell))
