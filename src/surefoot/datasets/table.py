"""The numbers in some columns of a CSV file, however a spreadsheet saved it.

pandas reads what is plainly a number. Only the other cells are read one by one.
"""

import io
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from surefoot.config.machine import check_fits_in_memory
from surefoot.datasets.columns import Wanted, locate
from surefoot.runs.logs.numbers import decimal_mark, read_number
from surefoot.runs.logs.sheet import LogError, find_header

LARGEST_FILE = 2**32
_HEAD_BYTES = 2**20
_CELLS_AT_ONCE = 500_000
_CELLS_TO_TELL_THE_MARK = 1000
_FLAGS = {
    **dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "no", "falsch", "faux", "falso"), 0.0),
}


@dataclass(frozen=True)
class Table:
    """The rows that are not empty. A blank cell is NaN, and an episode's name is a number."""

    columns: list[Wanted]
    names: list[str]
    values: np.ndarray
    row_numbers: np.ndarray  # As a spreadsheet counts them.

    def refuse(self, is_bad: np.ndarray, places: Sequence[int], reason: str) -> None:
        """Name the first bad cell, if `[rows, places]` shows one."""
        if is_bad.any():
            row, place = divmod(int(is_bad.argmax()), is_bad.shape[1])
            value = self.values[row, places[place]]
            cell = "nothing" if math.isnan(value) else f"{value:g}"
            where = _where(self.row_numbers[row], cell, self.names[places[place]])
            raise LogError(f"{where}, {reason}. Fix that cell.")


def _where(row: int, cell: str, name: str) -> str:
    return f"row {row} has {cell:.40} under {name!r:.80}"


class _DecimalCommaError(Exception):
    """The file has to be read again, with that mark."""


def read_table(path: Path, wanted: Sequence[Wanted], mark: str | None) -> Table:
    """`mark` is the decimal mark, if the user has said."""
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise LogError(
            f"it has {size / 2**30:.1f} GiB, and the limit is {LARGEST_FILE >> 30} GiB. "
            "Keep only the columns and episodes that you need."
        )
    try:
        return _Reader(path, wanted, mark).read()
    except _DecimalCommaError:
        return _Reader(path, wanted, ",").read()


class _Reader:
    def __init__(self, path: Path, wanted: Sequence[Wanted], mark: str | None) -> None:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        self._open = partial(path.open, encoding=json.detect_encoding(head), errors="replace")
        text = io.TextIOWrapper(io.BytesIO(head), json.detect_encoding(head), "replace").read()
        if "\0" in text or not text.strip():
            raise LogError("it is empty, or is no text. Save a spreadsheet or a table as CSV.")
        names = [name for column in wanted for name in column.names]
        self._header_line, self._separator, self._header = find_header(text, names, names)
        self._found = locate(wanted, self._header)
        self._mark, self._episodes = mark, dict[str, int]()

    def read(self) -> Table:
        with self._open() as file:
            room = 1 + sum(text.count("\n") for text in iter(partial(file.read, _HEAD_BYTES), ""))
        check_fits_in_memory(4 * room * len(self._found), "This table", "Keep fewer episodes.")
        values, numbers = np.empty((room, len(self._found)), np.float32), np.empty(room, np.int32)
        size = 0
        for chunk in self._chunks():
            rows = slice(size, size := size + len(chunk))
            numbers[rows] = chunk.index
            self._fill(values[rows], chunk)
        if not size:
            raise LogError("it has no rows under its header.")
        names = [self._header[number] for _, number in self._found]
        return Table([column for column, _ in self._found], names, values[:size], numbers[:size])

    def _chunks(self) -> Iterator[Any]:
        width = len(self._header)
        episode = [number for column, number in self._found if column.role == "episode"]
        with self._open() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            for _ in range(self._header_line):
                file.readline()
            try:
                for chunk in pd.read_csv(
                    file,
                    sep=self._separator,
                    decimal=self._mark if self._mark == "," != self._separator else ".",
                    names=range(width + 1),  # One more, to notice cells that have slipped along.
                    index_col=False,
                    dtype=dict.fromkeys(episode, str),
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    low_memory=False,
                    chunksize=max(_CELLS_AT_ONCE // width, 1),
                ):
                    chunk.index += self._header_line + 1
                    if (extra := chunk[width].first_valid_index()) is not None:
                        raise _too_wide(f"row {extra}")
                    yield chunk.dropna(how="all")
            except pd.errors.ParserError as error:
                _, _, rest = str(error).partition(" fields in line ")
                if rest:
                    raise _too_wide(f"row {int(rest.split(',')[0]) + self._header_line}") from None
                raise LogError(f"it is not CSV ({error}). Look for a stray quote.") from None

    def _fill(self, values: np.ndarray, chunk: Any) -> None:
        numeric = [number for column, number in self._found if column.role != "episode"]
        is_plain = {number: chunk[number].dtype.kind in "biuf" for number in numeric}
        if self._mark is None:
            self._settle_mark(chunk, is_plain)
        for place, (column, number) in enumerate(self._found):
            cells = chunk[number]
            if column.role == "episode":
                cells = cells.str.strip().map(self._episode_number, na_action="ignore")
            elif not is_plain[number]:
                cells = cells.map(
                    {cell: self._read(cell, cells) for cell in cells.dropna().unique()}
                )
            with np.errstate(over="ignore"):  # Infinity is refused later, by its cell.
                values[:, place] = cells.to_numpy(float, na_value=np.nan)

    def _episode_number(self, name: str) -> int:
        return self._episodes.setdefault(name, len(self._episodes))

    def _settle_mark(self, chunk: Any, is_plain: dict[int, bool]) -> None:
        """Whole numbers leave it open."""
        evidence = {}
        for number, plain in is_plain.items():
            cells = chunk[number].dropna()
            cells = cells[cells % 1 > 0] if plain else cells
            texts = cells.drop_duplicates().head(_CELLS_TO_TELL_THE_MARK).astype(str)
            evidence[self._header[number]] = {
                row: text
                for row, text in texts.items()
                if any(mark in text and read_number(text, mark) is not None for mark in ".,")
            }
        if any("," in text for cells in evidence.values() for text in cells.values()):
            self._mark = decimal_mark(evidence, frozenset(), "row", "Or set data.decimal.")
            if self._mark == ",":
                raise _DecimalCommaError

    def _read(self, cell: Any, column: Any) -> float:
        text = str(cell).strip()
        value = _FLAGS.get(text.lower())
        if value is None and (value := read_number(text, self._mark or ".")) is None:
            name = self._header[column.name]
            where = _where((column == cell).idxmax(), repr(text), name)
            if text.lower() == name.lower():
                raise LogError(f"{where}: it repeats the header. Delete that row.")
            raise LogError(f"{where}, which is not a number. Fix that cell.")
        return value


def _too_wide(row: str) -> LogError:
    return LogError(
        f"{row} has more cells than the header. If a number there has a comma in it, "
        "put it in quotes or use a point."
    )
