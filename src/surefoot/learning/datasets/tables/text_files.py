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

import pandas as pd
from charset_normalizer import from_bytes

from surefoot.core.machine import check_fits_in_memory
from surefoot.learning.datasets.tables.columns import MOST_COLUMNS
from surefoot.learning.datasets.tables.table import (
    LARGEST_FILE,
    MOST_ROWS_ABOVE_THE_HEADER,
    Sheet,
    Wanted,
    count_known,
)
from surefoot.runs.logs.sheet import LogError, column_name

_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# Those that spreadsheets save in. A few accents fit many other codecs, and trying all is slow.
_ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"),
]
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


def read_text(path: Path, wanted: Wanted) -> Sheet:
    """pandas reads the columns that are plainly numbers. The others come back as text."""
    known, opener = wanted.known, _OPENERS.get(path.suffix.lower(), open)
    encoding, n_lines = _survey(opener(path, "rb"))
    open_text = partial(opener, path, "rt", encoding=encoding)
    with open_text() as file:
        head = _find_head(file.read(_HEAD_SIZE).removeprefix("\N{BYTE ORDER MARK}"), known)
    if (width := len(head.header)) > _WIDEST:
        raise LogError(f"it has {width:,} columns, and may have {_WIDEST:,}. Use Minari.")
    wanted.check_header(names := [column_name(cell).strip() for cell in head.header])
    for row, own in enumerate(head.rows, head.header_row + 1):
        if any(map(str.strip, own[width:])):  # pandas would make columns of a long first row.
            raise _too_wide(row)
    check_fits_in_memory(_BYTES_A_CELL * width * n_lines, "This log", "Keep fewer episodes.")
    proofs = {mark: _columns_with_decimals(head, mark) for mark in wanted.decimal or _DECIMALS}
    mark = max(proofs, key=lambda mark: len(proofs[mark]))
    proven = proofs[mark]
    parse = partial(_parse, open_text, head, "." if mark == head.separator else mark)
    # pandas would take 1.250 for a fraction, and a store called NA for a blank.
    unproven = {n for n, name in enumerate(head.header) if count_known([name], known)} - proven
    as_text = unproven & {n for n, cell in head.cells() if not _WHOLE.fullmatch(cell)}
    cells = parse(as_text)
    if later := {n for n in unproven - as_text if cells[n].dtype.kind not in "iu"}:
        del cells
        cells = parse(as_text | later)
    cells.index += head.header_row + 1
    if (row := cells.pop(width).first_valid_index()) is not None:
        raise _too_wide(row)
    is_empty = cells.isna().all(axis=1).to_numpy()
    table = Sheet(names, cells, head.separator, mark if proven else None).without(is_empty)
    _check_quotes(table, head.separator)
    return replace(table, short_rows=_short_rows(open_text, head, table))


def _survey(file: IO[bytes]) -> tuple[str, int]:
    """Its encoding, and about how many lines it has."""
    with file:
        blocks = islice(iter(partial(file.read, _HEAD_SIZE), b""), LARGEST_FILE // _HEAD_SIZE + 1)
        content = b"".join(blocks)
    if len(content) > LARGEST_FILE:
        raise LogError(f"it unpacks to more than the limit of {LARGEST_FILE >> 30} GiB.")
    if (match := from_bytes(content, cp_isolation=_ENCODINGS).best()) is None:
        raise _no_text()
    return match.encoding, content.count(b"\n")


def _no_text() -> LogError:
    return LogError("it is empty, or is no text. Save it as CSV UTF-8, .xlsx, .parquet or .npz.")


def _find_head(text: str, known: Collection[str]) -> _Head:
    """The header is the first row with the most known names."""
    if "\0" in text or not text.strip():
        raise _no_text()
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
        raise LogError("its first row never ends. Look for a stray quote.")
    return heads[max(heads)]


def _columns_with_decimals(head: _Head, mark: str) -> set[int]:
    return {column for column, cell in head.cells() if _DECIMALS[mark].fullmatch(cell)}


def _parse(
    open_text: Callable[[], IO[str]], head: _Head, decimal: str, as_text: set[int]
) -> pd.DataFrame:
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
                dtype=dict.fromkeys(as_text, object),
                na_values={n: [""] if n in as_text else _BLANKS for n in columns},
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
            raise LogError(f"it is not CSV ({error}).") from None


def _short_rows(open_text: Callable[[], IO[str]], head: _Head, table: Sheet) -> list[int]:
    """Where many rows are short, the writer merely leaves out the blank cells at their ends."""
    width = len(head.header)
    is_blank = table.cells[width - 1].isna()
    if not 0 < is_blank.sum() <= max(_MOST_SHORT_ROWS * len(table), 1):
        return []
    with open_text() as file, suppress(csv.Error):
        rows = csv.reader(file, delimiter=head.separator, skipinitialspace=True)
        return [number for number, cells in enumerate(rows, 1) if len(cells) < width]
    return []


def _check_quotes(table: Sheet, separator: str) -> None:
    """A cell may hold line breaks, but one that holds whole rows has swallowed them."""
    number = re.compile(rf"[{separator}\n]-?\d")
    for _, cells in table.cells.items():
        if cells.dtype.kind == "O":
            for cell in cells.unique():
                is_broken = isinstance(cell, str) and "\n" in cell
                if (
                    is_broken
                    and cell.count(separator) >= len(table.names) - 1
                    and number.search(cell)
                ):
                    raise _stray_quote((cells == cell).idxmax())


def _stray_quote(row: int) -> LogError:
    return LogError(
        f"row {row} has a stray quote, which makes the rows after it part of one cell. Delete it."
    )


def _too_wide(row: int) -> LogError:
    return LogError(
        f"row {row} has more cells than the header. If a cell there has a comma in it, "
        "put it in quotes."
    )
