"""Reading a CSV file, however a spreadsheet or a program saved it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError
from surefoot.core.machine import check_fits_in_memory
from surefoot.core.tables.header import MOST_COLUMNS, MOST_ROWS_ABOVE_THE_HEADER, count_known
from surefoot.core.tables.numbers import is_blank, is_number
from surefoot.core.tables.sheet import LARGEST_FILE, Sheet
from surefoot.core.text import TextFile, find_encoding

_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # How their files begin.
_SEPARATORS = ",;\t| "
_HEAD_SIZE, _HEAD_ROWS = 2**20, 250
_WIDEST = MOST_COLUMNS + 1000  # The largest observation, and the rest.
_BYTES_A_CELL = 16
_MOST_SHORT_ROWS = 0.1
_BLANKS = ["", "nan", "NaN", "NA"]
_WHOLE = re.compile(r"-?[0-9]+")
# A mark that cannot be a separator of thousands.
_DECIMALS = {
    mark: re.compile(rf"\s*[+-]?(0?[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))([eE][+-]?\d+)?\s*")
    for mark in ".,"
}
OpenText = Callable[[], IO[str]]


@dataclass(frozen=True)
class _Head:
    """The start of a file, as one separator splits it."""

    separator: str
    header: list[str]
    header_row: int  # As a spreadsheet counts.
    header_line: int  # A cell may span several lines.
    rows: list[list[str]]

    def cells(self) -> Iterator[tuple[int, str]]:
        """Each with its column's number."""
        return (pair for row in self.rows for pair in enumerate(row))


def read_csv(
    path: Path,
    known: Collection[str],
    check_header: Callable[[list[str]], Collection[int]] = lambda _: (),
    decimal: str | None = None,
    all_text: bool = False,
) -> Sheet:
    """A CSV file's cells. Its header is the row with the most `known` stems, and is checked first.

    `check_header` gives the columns that need only float32, which saves memory. pandas reads the
    columns that are plainly numbers, unless `all_text` asks it not to, since it may round their
    last digit. The others come back as text.
    """
    open_bytes = partial(_OPENERS.get(path.suffix.lower(), open), path, "rb")
    with open_bytes() as file:
        n_lines = _count_lines(file)
        file.seek(0)
        encoding = find_encoding(file)

    open_text: OpenText = partial(_open_text, open_bytes, encoding)
    head = _find_head(open_text, known)
    if len(head.header) == 1 and re.search(f"[{_SEPARATORS.strip()}]", head.header[0]):
        open_text = _unquoted(open_text)
        head = _find_head(open_text, known)
    if (width := len(head.header)) > _WIDEST:
        raise TableError(f"it has {width:,} columns, and may have {_WIDEST:,}. Use Minari.")
    names = [cell.strip() for cell in head.header]
    as_float32 = check_header(names)
    for row, own in enumerate(head.rows, head.header_row + 1):
        if any(map(str.strip, own[width + 1 :])):  # pandas would cut a long first row short.
            raise _too_wide(row)
    check_fits_in_memory(_BYTES_A_CELL * width * n_lines, "This log", "Keep fewer episodes.")
    if all_text:
        cells, mark = _parse(open_text, head, ".", dict.fromkeys(range(width), object)), None
    else:
        cells, mark = _parse_plain_numbers(open_text, head, known, decimal, as_float32)
    cells.index += head.header_row + 1
    _check_none_slipped(cells.pop(width).dropna(), cells[width - 1])
    is_empty = cells.isna().all(axis=1).to_numpy()
    sheet = Sheet(names, cells, head.separator, mark).without(is_empty)
    if head.header_line + len(cells) != n_lines:  # Some cell spans several lines.
        _check_quotes(sheet, head.separator)
    return replace(sheet, short_rows=_short_rows(open_text, head, sheet))


def _open_text(open_bytes: Callable[[], IO[bytes]], encoding: str) -> IO[str]:
    return TextFile(open_bytes(), encoding)


def _count_lines(file: IO[bytes]) -> int:
    """The number of lines. It refuses a workbook, and a file that unpacks to too much."""
    if (block := file.read(_HEAD_SIZE)).startswith(_WORKBOOKS):
        raise TableError("it is no text, but a workbook or a zip file. Save it as CSV UTF-8.")
    count, last = 0, block
    while block:
        if file.tell() > LARGEST_FILE:
            raise TableError(f"it unpacks to more than the limit of {LARGEST_FILE >> 30} GiB.")
        count += block.count(b"\n")
        last, block = block, file.read(_HEAD_SIZE)
    return count if last.endswith(b"\n") else count + 1


def _unquoted(open_text: OpenText) -> OpenText:
    """The text without the quotes that a spreadsheet adds when each line is in one cell."""
    with open_text() as file:
        try:
            lines = [",".join(cells) for cells in csv.reader(io.StringIO(_text(file)))]
        except csv.Error as error:
            raise TableError(f"it is not CSV ({error}).") from None
    return partial(io.StringIO, "\n".join(lines), None)


def _text(file: IO[str], size: int = -1) -> str:
    return file.read(size).lstrip("\N{BYTE ORDER MARK}")


def _find_head(open_text: OpenText, known: Collection[str]) -> _Head:
    """Find the separator and the header, which is the first row with the most known names."""
    with open_text() as file:
        text = _text(file, _HEAD_SIZE)
    if not text.strip():
        raise TableError("it is empty.")
    heads: dict[tuple[int, ...], _Head] = {}
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows, lines = [], []
        with suppress(csv.Error):  # An endless cell, which pandas will name.
            for cells in islice(reader, _HEAD_ROWS):
                rows.append(cells)
                lines.append(reader.line_num)
        for row, cells in enumerate(rows[:MOST_ROWS_ABOVE_THE_HEADER], 1):
            if separator == " " and cells[:1] == ["#"]:
                cells = cells[1:]
            # A title may hold the word "step", so spaces count only where nothing else does.
            rank = count_known(cells, known), separator != " ", len(cells), -row
            heads.setdefault(rank, _Head(separator, cells, row, lines[row - 1], rows[row:]))
    if not heads:
        raise TableError("its first row never ends. Look for a stray quote.")
    return heads[max(heads)]


def _parse_plain_numbers(
    open_text: OpenText,
    head: _Head,
    known: Collection[str],
    decimal: str | None,
    as_float32: Collection[int],
) -> tuple[pd.DataFrame, str | None]:
    """The cells, with plain numbers parsed; and the decimal mark, if the first rows prove it."""
    proofs = {
        mark: {column for column, cell in head.cells() if _DECIMALS[mark].fullmatch(cell)}
        for mark in decimal or _DECIMALS
    }
    mark = max(proofs, key=lambda mark: len(proofs[mark]))

    def parse(as_text: set[int]) -> pd.DataFrame:
        dtypes: dict[int, type] = dict.fromkeys(as_text, object)
        narrow = dict.fromkeys(proofs[mark].intersection(as_float32), np.float32)
        with_dtypes = partial(_parse, open_text, head, "." if mark == head.separator else mark)
        # It fails if such a column has a word, or a huge number.
        with suppress(ValueError, FloatingPointError), np.errstate(over="raise"):
            return with_dtypes(dtypes | narrow)
        return with_dtypes(dtypes)

    # pandas would take 1.250 for a fraction, and a store called NA for a blank.
    named = {n for n, name in enumerate(head.header) if count_known([name], known)}
    unproven = named - proofs[mark]
    as_text = unproven & {n for n, cell in head.cells() if not _WHOLE.fullmatch(cell)}
    cells = parse(as_text)
    if later := {n for n in unproven - as_text if cells[n].dtype.kind not in "iu"}:
        del cells
        cells = parse(as_text | later)
    return cells, mark if proofs[mark] else None


def _parse(open_text: OpenText, head: _Head, decimal: str, dtypes: dict[int, type]) -> pd.DataFrame:
    columns = range(len(head.header) + 1)  # One more, to notice cells that have slipped along.
    with open_text() as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.ParserWarning)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        for _ in range(head.header_line):
            file.readline()
        try:
            return pd.read_csv(
                file,
                sep=head.separator,
                names=columns,
                decimal=decimal,
                dtype=dtypes,
                na_values={n: [""] if dtypes.get(n) is object else _BLANKS for n in columns},
                index_col=False,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise _too_wide(head.header_row + int(found[1])) from None
            if found := re.search(r"string starting at row (\d+)", str(error)):
                raise _stray_quote(head.header_row + int(found[1]) + 1) from None
            raise TableError(f"it is not CSV ({error}).") from None


def _check_none_slipped(beyond: pd.Series, last: pd.Series) -> None:
    """Refuse a cell beyond the header, unless it is a note: words after a column of numbers."""
    if len(beyond):
        ends_in_words = not all(is_number(str(cell)) for cell in last.dropna().head(_HEAD_ROWS))
        for row, cell in beyond.items():
            if ends_in_words or is_number(str(cell)) or is_blank(str(cell)):
                raise _too_wide(row)


def _short_rows(open_text: OpenText, head: _Head, sheet: Sheet) -> list[int]:
    """The rows that lack a cell. If many do, the writer merely leaves out blanks at their ends."""
    width = len(head.header)
    ends_blank = sheet.cells[width - 1].isna()
    if not 0 < ends_blank.sum() <= max(_MOST_SHORT_ROWS * len(sheet), 1):
        return []
    with open_text() as file, suppress(csv.Error):
        rows = csv.reader(file, delimiter=head.separator, skipinitialspace=True)
        return [number for number, cells in enumerate(rows, 1) if len(cells) < width]
    return []


def _check_quotes(sheet: Sheet, separator: str) -> None:
    """Refuse a cell that has swallowed whole rows. Mere line breaks are allowed."""
    number = re.compile(rf"[{separator}\n]-?\d")

    def holds_rows(cell: object) -> bool:
        if not (isinstance(cell, str) and "\n" in cell):
            return False
        return cell.count(separator) >= len(sheet.names) - 1 and number.search(cell) is not None

    for _, cells in sheet.cells.items():
        if cells.dtype.kind == "O" and (cell := next(filter(holds_rows, cells.unique()), None)):
            raise _stray_quote((cells == cell).idxmax())


def _stray_quote(row: int) -> TableError:
    return TableError(
        f"row {row} has a stray quote, which makes the rows after it part of one cell. Delete it."
    )


def _too_wide(row: int) -> TableError:
    return TableError(
        f"row {row} has more cells than the header. If a cell there has a comma in it, "
        "put it in quotes. With decimal commas, save the file with semicolons."
    )
