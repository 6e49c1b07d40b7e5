"""Reading a log from its CSV file, for a run that has no record, such as one of format 1 or 2."""

import csv
import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from surefoot.core.errors import InputError, TableError
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table, column_name

_ROW_COUNTERS = {"episodes": "episode", "updates": "updates"}  # Otherwise, `step` counts the rows.
_PLAIN_ROWS = re.compile(rb"[0-9.,e+\-inf\n]*")
_START_OF_A_NUMBER = re.compile(rb"-|-?[0-9]+\.|-?[0-9.]+e[+-]?|-?in?")


def read_csv_log(path: Path) -> Table:
    """The rows in the order in which they were logged, however the file has been saved since."""
    # Formats 1 and 2 wrote to a second file for as long as another program had the log open.
    pending = path.with_suffix(".pending.csv")
    file, required = pending if pending.is_file() else path, FIRST_COLUMNS[path.stem]
    try:
        content = file.read_bytes() if file.is_file() else b""
        if not content.strip(b" \t\r\n,;\0"):
            return Table(required)
        columns = _read_unedited(content, required)
        if columns is None:
            from surefoot.runs.logs.resaved import read_resaved  # It brings pandas.

            columns = read_resaved(file, required)
        return Table.of(_in_order(columns, _ROW_COUNTERS.get(path.stem, "step")))
    except (TableError, UnicodeError) as error:
        raise InputError(f"Cannot read {file}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def _read_unedited(content: bytes, required: tuple[str, ...]) -> dict[str, np.ndarray] | None:
    """The columns of a file as Surefoot wrote it, or else None. Its last row may be unfinished."""
    head, _, body = content.rstrip(b"\0").partition(b"\n")  # A power cut can leave zeros.
    with suppress(ValueError, csv.Error):
        cells = next(csv.reader([head.decode(errors="surrogateescape")], strict=True))
        names = [column_name(cell) for cell in cells]
        is_ours = tuple(names[: len(required)]) == required and len(set(names) - {""}) == len(names)
        if not is_ours or b"\r" in head or not _PLAIN_ROWS.fullmatch(body):
            return None
        ended, _, unended = body.rpartition(b"\n")
        last_row = unended.split(b",")
        if len(last_row) < len(names) or _START_OF_A_NUMBER.fullmatch(last_row[-1]):
            body = ended
        rows = np.zeros((0, len(names)))
        if body.strip():
            lines = io.BytesIO(body)
            rows = np.loadtxt(lines, delimiter=",", converters=lambda c: float(c or "nan"), ndmin=2)
        columns = dict(zip(names, rows.T, strict=True))
        counts = [columns[name] for name in required if name in ("step", "episode")]
        if np.isfinite(counts).all() and not np.mod(counts, 1).any():
            return columns
    return None


def _in_order(columns: dict[str, np.ndarray], counter: str) -> dict[str, np.ndarray]:
    """Undo a spreadsheet's sorting, and refuse rows that cannot all have been logged."""
    counter = counter if counter in columns else "step"
    order = np.argsort(columns[counter], kind="stable")
    columns = {name: values[order] for name, values in columns.items()}
    counts, steps = columns[counter], columns["step"]
    if len(twice := counts[1:][np.diff(counts) == 0]):
        raise TableError(
            f"it has two rows with {counter} {twice[0]:.0f}. Delete the one that was added."
        )
    if len(early := counts[1:][np.diff(steps) < 0]):
        raise TableError(
            f"its steps go down at {counter} {early[0]:.0f}. If one column was sorted, undo that."
        )
    is_total = len(counts) > 3 and all(own[-1] == own[:-1].sum() for own in (counts, steps))
    if counter == "episode" and is_total:
        raise TableError("its last row is the total of the others. Delete that row.")
    return columns
