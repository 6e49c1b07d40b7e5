"""The words in a log: those that `data.labels` maps to numbers, and the names of episodes."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError
from surefoot.core.tables.cells import FLAGS, Cells
from surefoot.core.tables.header import Header, plain
from surefoot.core.tables.numbers import is_blank, is_number
from surefoot.core.tables.sheet import Sheet
from surefoot.envs.spaces.pair import Spaces
from surefoot.learning.datasets.tables.columns import Columns, flat, named_columns
from surefoot.learning.datasets.tables.notes import listed
from surefoot.settings.data import DataSettings, Words, is_by_word

_MOST_WORDS_SHOWN = 12


class LogCells(Cells):
    """A log's columns as floats, with its labels applied. Errors name the settings that help."""

    decimal_remedy = "Set data.decimal to the decimal mark: '.' or ','."

    def __init__(
        self, sheet: Sheet, columns: Columns, settings: DataSettings, spaces: Spaces
    ) -> None:
        self._discrete = _discrete_values(columns, spaces)
        cells = sheet.cells.copy(deep=False)
        for column, labels in _labels(settings, sheet, columns, self._discrete).items():
            cells[column] = _labelled(sheet, column, labels)
        super().__init__(replace(sheet, cells=cells), columns.of_numbers, settings.decimal)

    def _not_a_number(self, column: int, is_word: np.ndarray) -> TableError:
        name, cells = self._sheet.names[column], self._sheet.cells[column]
        words = {plain(word): word for word in map(_as_word, cells[is_word].unique())}
        where = self._sheet.where(int(is_word.argmax()), column)
        if plain(_as_word(cells[is_word].iloc[0])) == plain(name):
            return TableError(f"{where}: it repeats the header. Delete that row.")
        is_of_words = is_word.mean() > 0.5 and len(words) <= _MOST_WORDS_SHOWN
        if not (is_of_words or column in self._discrete):
            return super()._not_a_number(column, is_word)
        spellings: dict[str, str] = {}  # "None" and "no" may be words like the others.
        for word in map(_as_word, cells.dropna().unique()):
            if word and not is_number(word):
                spellings.setdefault(plain(word), word)
        found = listed(spellings.values(), _MOST_WORDS_SHOWN)
        return TableError(
            f"{where}, which is not a number. That column has the words {found}. "
            f"Say what they stand for with data.labels, as a list in the order of their values or "
            f"as {{word: number}}: data.labels={{{name:.40}: [{found}]}}."
        )


def names_as_numbers(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A number for each name however it was typed, and -1 for none. Also, what was typed twice."""
    codes, distinct = pd.factorize(cells)
    numbers, spellings = {"": -1}, dict[str, dict[str, None]]()
    of_code = []
    for word in map(_as_word, distinct.tolist()):
        key = re.sub(r"(?<=\d)\.0$", "", plain(word))
        of_code.append(numbers.setdefault(key, len(numbers) - 1))
        spellings.setdefault(key, {})[repr(word)] = None
    twice = [" and ".join(typed) for typed in spellings.values() if len(typed) > 1]
    return np.array([*of_code, -1])[codes], twice


def _as_word(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()
    return f"{cell:.0f}" if is_whole else str(cell).strip()


def _labelled(sheet: Sheet, column: int, labels: Mapping[str, float]) -> np.ndarray:
    """A column with a number in place of each word. Numbers stay, unless labels are numbers."""
    in_any_case = {plain(word): number for word, number in labels.items()}
    are_numbers = any(map(is_number, labels))
    codes, distinct = pd.factorize(sheet.cells[column])
    values: list[object] = []
    unknown: dict[int, str] = {}
    for code, cell in enumerate(distinct.tolist()):
        word = _as_word(cell)
        value = labels.get(word, in_any_case.get(plain(word)))
        values.append(cell if value is None else value)
        is_gap = is_blank(word) and plain(word) not in ("none", *FLAGS)
        if value is None and not is_gap and (are_numbers or not is_number(word)):
            unknown[code] = word
    if unknown:
        sheet.refuse(
            np.isin(codes, list(unknown)),
            column,
            f"which is not among its data.labels: {listed(labels, _MOST_WORDS_SHOWN)}. "
            f"The words without a label are: {listed(unknown.values(), _MOST_WORDS_SHOWN)}.",
        )
    return np.array([*values, math.nan], object)[codes]


def _discrete_values(columns: Columns, spaces: Spaces) -> dict[int, range]:
    """The values that each column of a discrete space may take."""
    values: dict[int, range] = {}
    for entries, leaves in (
        (spaces.observation.symbol_entries, columns.observation),
        (spaces.action.choice_entries, columns.action),
    ):
        for entry in entries:
            triples = zip(leaves[entry.path], entry.starts, entry.options, strict=True)
            values |= {column: range(start, start + count) for column, start, count in triples}
    return values


def _labels(
    settings: DataSettings, sheet: Sheet, columns: Columns, discrete: Mapping[int, range]
) -> dict[int, dict[str, float]]:
    """For each column, its words' numbers. A list counts from the first value of its space."""
    if not settings.labels:
        return {}
    labels = {}
    for column, words in _words_by_column(settings.labels, sheet, columns).items():
        if isinstance(words, list):
            values = discrete.get(column, range(len(words)))
            if len(words) > len(values):
                raise TableError(
                    f"data.labels has {len(words)} words for {sheet.names[column]!r:.80}, which "
                    f"takes {len(values)} values. Give each column its own words, or each "
                    "word its number."
                )
            words = {word: float(value) for word, value in zip(words, values, strict=False)}
        labels[column] = words
    twins = zip(flat(columns.observation), flat(columns.next_observation), strict=False)
    return {twin: labels[column] for column, twin in twins if column in labels} | labels


def _words_by_column(
    given: Words | dict[str, Words], sheet: Sheet, columns: Columns
) -> dict[int, Words]:
    """The words of `data.labels` that apply to each column."""
    roles = {"observation": flat(columns.observation), "action": flat(columns.action)}
    if isinstance(given, list) or is_by_word(given):
        used = [*columns.of_numbers, *columns.time]
        return {column: given for column in used if _has_any(sheet, column, given)}  # type: ignore[misc]
    header, found = Header(sheet.names), dict[int, Words]()
    for name, words in given.items():
        assert not isinstance(words, float)
        if name in roles and header.find(name) is None:
            found = {n: words for n in roles[name] if _has_any(sheet, n, words)} | found
        else:
            found |= dict.fromkeys(named_columns(header, [name], "labels"), words)
    return found


def _has_any(sheet: Sheet, column: int, words: list[str] | Mapping[str, object]) -> bool:
    cells = sheet.cells[column]
    is_text = cells.dtype.kind == "O"
    return is_text and not {*map(plain, words)}.isdisjoint(plain(str(c)) for c in cells.unique())
