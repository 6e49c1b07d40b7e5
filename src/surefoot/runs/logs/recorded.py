"""A log as a run records it, in `logs/`: a line of JSON that names the columns, then the rows.

A row is one little-endian float64 for each column, so a row is added without rewriting any other.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from surefoot.runs.logs.tables import Table

_CELL = np.dtype("<f8")


def recorded_bytes(table: Table, start: int | None = None) -> Iterator[bytes]:
    """The whole file, or only the rows from `start` on."""
    if start is None:
        yield json.dumps({"columns": list(table.columns)}).encode() + b"\n"
    yield np.array([column[start:] for column in table.columns.values()], _CELL).T.tobytes()


def read_recorded(path: Path) -> Table | None:
    """The rows that are whole, even while more are written. None if it is missing or damaged."""
    try:
        header, _, body = path.read_bytes().partition(b"\n")
        names = json.loads(header)["columns"]
        n_rows = len(body) // (len(names) * _CELL.itemsize)
        rows = np.frombuffer(body, _CELL, n_rows * len(names)).reshape(n_rows, len(names))
        rows = rows[rows.any(axis=1)].astype(float)  # A power cut can leave zeros at the end.
        table = Table.of(dict(zip(names, rows.T, strict=True)))
    except (OSError, ValueError, TypeError, KeyError, ZeroDivisionError, RecursionError):
        return None
    return table if "step" in table.columns else None
