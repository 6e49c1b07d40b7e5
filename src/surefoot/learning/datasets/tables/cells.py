"""Reading cells as their author meant them: numbers in any spelling, flags, labels and names."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from surefoot.learning.datasets.tables.table import Sheet, plain
from surefoot.runs.logs.numbers import is_blank, read_number
from surefoot.runs.logs.sheet import LogError

_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "t", "wahr", "ja", "vrai", "oui", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "nein", "faux", "non", "falso"), 0.0),
    **{"sí": 1.0, "истина": 1.0, "да": 1.0, "ложь": 0.0, "нет": 0.0},
}
_NO_VALUE = re.compile(r"[-–—?.]+|#[A-Z/0]+[!?]|NaT")  # A dash, or a spreadsheet's error.
_SIGNS = re.compile(r"[%$€£¥₹₽₩₺₴₪]")
_ORDINARY = re.compile(r"-?\d+(?:([.,])(?:\d\d?|\d{4,}))?", re.ASCII)
_MOST_WORDS_SHOWN = 12


class Cells:
    """Gives columns as floats, with NaN for a gap. Each distinct text is read only once."""

    def __init__(
        self,
        table: Sheet,
        columns: Sequence[int],
        decimal: str | None,
        labels: Mapping[int, Mapping[str, float]],
    ) -> None:
        """`columns` hold numbers, and may settle the decimal mark for one another."""
        self._table, self._columns, self._decimal, self._labels = table, columns, decimal, labels

    def numbers(self, column: int, takes_words: bool = False) -> np.ndarray:
        """A percentage is read as it is written."""
        cells, labels = self._table.cells[column], self._labels.get(column, {})
        if cells.dtype.kind in "biuf" and not labels:
            return cells.to_numpy(float, na_value=np.nan)
        codes, distinct = _distinct(cells)
        read = self._reader(column, distinct)
        values = [read(cell) for cell in distinct]
        if unread := [code for code, value in enumerate(values) if value is None]:
            raise self._unreadable(column, codes, distinct, unread, takes_words or bool(labels))
        return np.array([*values, np.nan], float)[codes]

    def holds_numbers(self, column: int, allowed: Callable[[float], bool] = math.isfinite) -> bool:
        """Whether most of its filled cells are numbers of that kind."""
        cells = self._table.cells[column].dropna().head(1000)
        values = [_read(cell, "," if "," in str(cell) else ".") for cell in cells]
        return sum(value is not None and allowed(value) for value in values) > 0.9 * len(values)

    def is_percentage(self, column: int) -> bool:
        """Whether its numbers have a percent sign."""
        cells = self._table.cells[column]
        return cells.dtype.kind == "O" and any("%" in text for text in _texts(cells.unique()))

    def _reader(self, column: int, distinct: list[object]) -> Callable[[object], float | None]:
        exact = self._labels.get(column, {})
        labels = {plain(word): number for word, number in exact.items()}
        texts = [text for text in _texts(distinct) if not labels or plain(text) not in labels]
        self._check_signs(column, texts)
        mark = self._decimal or self._mark_of(column, texts)
        if not labels:
            return lambda cell: _read(cell, mark)
        are_numbers = any(_read_digits(word, ".") is not None for word in labels)

        def read(cell: object) -> float | None:
            if (word := _as_word(cell)) in exact:
                return exact[word]
            if plain(word) in labels:
                return labels[plain(word)]
            if plain(word) in ("none", *_FLAGS):  # Among labels, these are words like any other.
                return None
            value = _read(cell, mark)
            return None if are_numbers and value is not None and not math.isnan(value) else value

        return read

    def _check_signs(self, column: int, texts: list[str]) -> None:
        if len(signs := sorted(set(_SIGNS.findall("".join(texts))))) > 1:
            name = self._table.names[column]
            raise LogError(f"{name!r:.80} mixes {' and '.join(signs)}. Give it one unit.")

    def _mark_of(self, column: int, texts: list[str]) -> str:
        """The column's own cells decide, and then the other columns'."""
        proofs, doubtful = _evidence(texts)
        if len(proofs) > 1:
            first, second = (self._where(column, text) for text in proofs.values())
            raise LogError(f"it mixes decimal commas and points: {first}, and {second}. Use one.")
        if proofs or not doubtful:
            return next(iter(proofs), ".")
        (sign, example), *others = doubtful.items()
        marks, separator = set(self._proven_marks), self._table.separator
        digits = [_without_signs(text).strip().lstrip("-") for text in texts]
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
        raise LogError(
            f"{self._where(column, example)}, where '{sign}' may mark decimals or thousands. "
            "Set data.decimal to the decimal mark: '.' or ','."
        )

    @cached_property
    def _proven_marks(self) -> set[str]:
        table = self._table
        marks = {table.decimal} if table.decimal else set()
        for column in self._columns:
            if table.cells[column].dtype.kind == "O":
                marks.update(_evidence(_texts(table.cells[column].unique()))[0])
        return marks

    def _where(self, column: int, text: str) -> str:
        return self._table.where(int((self._table.cells[column] == text).argmax()), column)

    def _unreadable(
        self,
        column: int,
        codes: np.ndarray,
        distinct: list[object],
        unread: list[int],
        takes_words: bool,
    ) -> LogError:
        name = self._table.names[column]
        words = [_as_word(distinct[code]) for code in unread]
        if repeats := [code for code in unread if plain(str(distinct[code])) == plain(name)]:
            where = self._table.where(int((codes == repeats[0]).argmax()), column)
            return LogError(f"{where}: it repeats the header. Delete that row.")
        where = self._table.where(int((codes == unread[0]).argmax()), column)
        if labels := self._labels.get(column):
            return LogError(
                f"{where}, which is not among its data.labels: {_listed(list(labels))}. "
                f"The words without a label are: {_listed(words)}."
            )
        is_of_words = np.isin(codes, unread).mean() > 0.5 and len(words) <= _MOST_WORDS_SHOWN
        if not (takes_words or is_of_words):
            return LogError(f"{where}, which is not a number. Fix that cell.")
        every = (text.strip() for text in _texts(distinct) if _read_digits(text, ".") is None)
        found = list({plain(word): word for word in reversed([*every]) if word}.values())[::-1]
        return LogError(
            f"{where}, which is not a number. That column has the words {_listed(found or words)}. "
            f"Say what they stand for with data.labels, as a list in the order of their values or "
            f"as {{word: number}}: data.labels={{{name:.40}: [{_listed(found or words)}]}}."
        )


def names_as_numbers(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A number for each name however it was typed, and -1 for none. Also, what was typed twice."""
    codes, distinct = _distinct(cells)
    numbers, spellings = {"": -1}, dict[str, dict[str, None]]()
    of_code = []
    for word in map(_as_word, distinct):
        key = re.sub(r"(?<=\d)\.0$", "", plain(word))
        of_code.append(numbers.setdefault(key, len(numbers) - 1))
        spellings.setdefault(key, {})[repr(word)] = None
    twice = [" and ".join(own) for own in spellings.values() if len(own) > 1]
    return np.array([*of_code, -1])[codes], twice


def _distinct(cells: pd.Series) -> tuple[np.ndarray, list[object]]:
    """Each row's place among the distinct cells. A blank one has -1."""
    codes, distinct = pd.factorize(cells)
    return codes, distinct.tolist()


def _texts(cells: Sequence[object]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _as_word(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()
    return f"{cell:.0f}" if is_whole else str(cell).strip()


def _listed(words: list[str]) -> str:
    shown = [f"{word:.40}" for word in words[:_MOST_WORDS_SHOWN]]
    return ", ".join([*shown, "..."] if len(words) > len(shown) else shown)


def _read(cell: object, mark: str) -> float | None:
    """NaN for a gap, and None for text that is no number."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else None
    if (value := _read_digits(cell, mark)) is not None:
        return value
    if is_blank(cell) or _NO_VALUE.fullmatch(cell.strip()):
        return math.nan
    return _FLAGS.get(plain(cell))


def _read_digits(text: str, mark: str) -> float | None:
    """None unless it is a number. A sign of currency or percent is passed over."""
    if (ordinary := _ORDINARY.fullmatch(text)) and ordinary[1] in (None, mark):
        return float(text.replace(",", "."))  # The commonest case, in a fifth of the time.
    value = read_number(_without_signs(text), mark)
    return None if value is None or math.isnan(value) else value


def _without_signs(text: str) -> str:
    return re.sub(rf"\s*{_SIGNS.pattern}\s*", "", unicodedata.normalize("NFKC", text))


def _evidence(texts: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """For each mark, a text that proves it to be the decimal one, and a text that is in doubt."""
    proofs, doubtful = dict[str, str](), dict[str, str]()
    for text in texts:
        if ordinary := _ORDINARY.fullmatch(text):
            marks = [ordinary[1]] if ordinary[1] else []
        else:
            values = {mark: _read_digits(text, mark) for mark in ".,"}
            marks = [mark for mark, value in values.items() if value is not None]
            if len(marks) > 1 and values["."] != values[","]:
                doubtful.setdefault("." if "." in text else ",", text)
        if len(marks) == 1:
            proofs.setdefault(marks[0], text)
    return proofs, doubtful
