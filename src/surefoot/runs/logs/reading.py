"""The one reader of a run's CSV logs, for `resume`, `compare` and `plot`."""

import csv
import io
import json
import logging
import re
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from surefoot.core.errors import InputError
from surefoot.runs.logs.numbers import Cells, decimal_mark, is_blank, is_number, read_number
from surefoot.runs.logs.sheet import LogError, Sheet, column_name, find_sheet
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table

logger = logging.getLogger("surefoot")
_COUNTS = frozenset({"step", "episode", "updates", "episodes", "length"})
_ORDERS = {"episodes": "episode", "updates": "updates"}  # These count the rows; else `step` does.
_PLAIN_ROWS = re.compile(r"[0-9.,e+\-inf\n]*")
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|index|level_0")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass
class Log:
    """A log's rows, in the order in which they were logged, and all else that its file held."""

    table: Table
    notes: dict[str, list[str]] = field(default_factory=dict)
    """The columns that the user added, as text."""
    has_remarks: bool = False
    """Whether there were cells that belong to no row, such as a title, a total or an index."""
    is_plain: bool = True
    """Whether the file was in the form that Surefoot writes."""
    is_cut: bool = False
    """Whether a last line was left out, as it was still being written."""


def stand_in(path: Path) -> Path:
    """The file that holds a log's rows for as long as another program has the log open."""
    return path.with_suffix(".pending.csv")


def read_log(path: Path, own: Sequence[str] | None = None) -> Log:
    """Read a log, even while it is written. `own` names the columns that Surefoot is known to log.

    Without `own`, every column that is mostly numbers is taken for one of them.
    """
    kind, file = path.stem, stand_in(path) if stand_in(path).is_file() else path
    required, key = FIRST_COLUMNS.get(kind, ("step",)), _ORDERS.get(kind, "step")
    try:
        raw = file.read_bytes() if file.is_file() else b""
        if raw.startswith(_WORKBOOKS):
            raise LogError("it is a spreadsheet's workbook. Save it as CSV.")
        # A power cut can leave zeros at the end of a file.
        text = raw.decode(json.detect_encoding(raw), "surrogateescape").rstrip("\0")
        if not text.strip(" \t\r\n,;"):
            return Log(Table(required))
        log = _read_plain(text, required, own)
        if log is None:
            sheet = find_sheet(text, required, [*required, key, *(own or ())])
            log = _read_sheet(sheet, _data_rows(file, sheet, required), (*required, key), own)
        _put_in_order(log, key)
    except (LogError, UnicodeError) as error:
        raise InputError(f"Cannot read {file}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    return log


def _read_plain(text: str, required: Sequence[str], own: Sequence[str] | None) -> Log | None:
    """A log as Surefoot wrote it, without the time and memory that a string for each cell takes."""
    head, _, body = text.partition("\n")
    with suppress(ValueError, csv.Error):
        names = [column_name(cell) for cell in next(csv.reader([head], strict=True))]
        is_ours = tuple(names[: len(required)]) == required and len(set(names)) == len(names)
        has_index = any(_INDEX_NAME.fullmatch(name) for name in names if name not in (own or ()))
        if not is_ours or has_index or "\r" in head or not _PLAIN_ROWS.fullmatch(body):
            return None
        ended, _, rest = body.rpartition("\n")
        if is_cut := bool(rest) and _is_cut(rest.split(","), len(names)):
            body = ended
        rows = np.zeros((0, len(names)))
        if body.strip():
            lines = io.BytesIO(body.encode())
            rows = np.loadtxt(lines, delimiter=",", converters=lambda c: float(c or "nan"), ndmin=2)
        columns = dict(zip(names, rows.T, strict=True))
        counts = (columns[name] for name in _COUNTS.intersection(required))
        if all(np.all(np.isfinite(count) & (count == count.round())) for count in counts):
            # A column that is not known either began after the checkpoint, or is the user's.
            unknown = [name for name in names if own and name not in own]
            return Log(Table.of(columns), _as_written(body, names, unknown), is_cut=is_cut)
    return None


def _as_written(body: str, names: list[str], wanted: Iterable[str]) -> dict[str, list[str]]:
    places = {name: names.index(name) for name in wanted}
    return {name: [row.split(",")[at] for row in body.split()] for name, at in places.items()}


def _read_sheet(
    sheet: Sheet, rows: dict[int, list[str]], required: Sequence[str], own: Sequence[str] | None
) -> Log:
    has_remarks = sheet.has_title or len(rows) < len(sheet.rows)
    ours: dict[str, Cells] = {}
    theirs: dict[str, Cells] = {}
    for place in range(max(map(len, [sheet.header, *rows.values()]))):
        name = sheet.header[place] if place < len(sheet.header) else ""
        cells = {line: row[place] if place < len(row) else "" for line, row in rows.items()}
        filled = [cell for cell in cells.values() if not is_blank(cell)]
        if name in ours:
            raise LogError(f"it has two columns named '{name}'. Rename the one that was added.")
        if name in required or name in (own or ()):
            ours[name] = cells
        elif _INDEX_NAME.fullmatch(name) and all(cell.strip().isdecimal() for cell in filled):
            has_remarks |= bool(filled)
        elif own is None and name and 2 * sum(map(is_number, filled)) >= len(filled):
            ours[name] = cells
        else:
            while name in theirs:
                name += " "
            theirs[name] = cells
    mark = decimal_mark(ours, _COUNTS.intersection(required))
    numbers = {name: [read_number(c, mark) for c in cells.values()] for name, cells in ours.items()}
    for name, cells in theirs.items():  # They can be plotted, if they are numbers.
        if name.strip() and None not in (values := [read_number(c, mark) for c in cells.values()]):
            numbers[name] = values
    names = dict.fromkeys(name for name in (*required, *(own or ()), *numbers) if name in numbers)
    table = Table.of({name: np.array(numbers[name], float) for name in names})
    notes = {name: list(cells.values()) for name, cells in theirs.items()}
    return Log(table, notes, has_remarks, is_plain=False)


def _data_rows(file: Path, sheet: Sheet, required: Sequence[str]) -> dict[int, list[str]]:
    """Without the lines of notes, totals or repeated headers, or a last line that is cut short."""
    header, rows = sheet.header, dict(sheet.rows)
    if rows and not sheet.is_ended:
        last = rows.pop(end := max(rows))
        if not _is_cut(last, min(map(len, [header, *rows.values()]))):
            rows[end] = last
    keys = [header.index(name) for name in required if name in ("step", "episode")]
    data = {
        line: row
        for line, row in rows.items()
        if all(place < len(row) and is_number(row[place]) for place in keys)
    }
    first, last_line, width = min(data, default=0), max(data, default=0), len(header)
    for line, row in rows.items():
        if line not in data and sum(map(is_number, row)) > 1:
            if not data or first < line < last_line:
                raise LogError(f"line {line} has numbers but no step. Fix that row, or delete it.")
            logger.warning("Line %d of %s has no step, so it is left out.", line, file)
        elif line in data and (
            len(row) <= max(map(header.index, required)) or any(map(is_number, row[width:]))
        ):
            raise LogError(
                f"line {line} has {len(row)} cells, and the header has {width}. "
                "Fix that line. If it has decimal commas, save the file with semicolons."
            )
    return data


def _is_cut(cells: list[str], width: int) -> bool:
    """Whether a last line that has no line end is only the start of a row."""
    return len(cells) < width or bool(
        re.fullmatch(r"-|-?[0-9]+\.|-?[0-9.]+e[+-]?|-?in?", cells[-1])
    )


def _put_in_order(log: Log, key: str) -> None:
    """Undo a spreadsheet's sorting, and refuse rows that cannot all have been logged."""
    table = log.table
    key = key if key in table.columns else "step"
    keys, steps = table.column(key), table.column("step")
    if np.any(np.diff(keys) < 0):
        order = np.argsort(keys, kind="stable")
        keys, steps = keys[order], steps[order]
        table.columns = {name: array("d", table.column(name)[order]) for name in table.columns}
        log.notes = {name: [cells[row] for row in order] for name, cells in log.notes.items()}
    if len(twice := keys[1:][np.diff(keys) == 0]):
        raise LogError(f"it has two rows with {key} {twice[0]:.0f}. Delete the one that was added.")
    if len(early := keys[1:][np.diff(steps) < 0]):
        raise LogError(
            f"its steps go down at {key} {early[0]:.0f}. If a column was sorted alone, undo that."
        )
    if key == "episode" and len(keys) > 3 and all(c[-1] == c[:-1].sum() for c in (keys, steps)):
        raise LogError("its last row is the total of the others. Delete that row.")
