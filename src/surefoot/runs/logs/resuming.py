"""Holding a log against what the run's checkpoint remembers of it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.errors import InputError
from surefoot.runs.logs.reading import Log, read_log
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table

logger = logging.getLogger("surefoot")
_ROUNDING = 1e-7  # Spreadsheets and pandas change the last digits unasked, which matters to nobody.


@dataclass
class ResumedLog:
    """A log as it was at a checkpoint, with what the user has added to it."""

    table: Table
    notes: dict[str, list[str]] = field(default_factory=dict)
    needs_copy: bool = False
    """Whether the file holds anything of the user's that writing these rows would lose."""


def describe_log(table: Table) -> dict[str, Any]:
    """What a checkpoint stores of a log: enough to tell our columns, and to notice any change."""
    sums = [[name, *_sums(table.column(name))] for name in table.columns]
    return {"last_step": table[-1]["step"] if table else -1, "sums": sums}


def _sums(values: np.ndarray) -> tuple[float, float]:
    """The size of the values, and a sum that depends on their order and their signs."""
    values = np.where(np.isfinite(values), values, 0) * (1 + np.arange(len(values)) % 7)
    return float(np.abs(values).sum()), float(values.sum())


def read_checked(path: Path, checkpoint: Mapping[str, Any]) -> Log:
    """The whole log, with a warning if it has lost anything since the checkpoint."""
    log = read_log(path, _own_columns(path, checkpoint))
    _warn_of_changes(path, log.table, checkpoint)
    return log


def read_to_resume(path: Path, checkpoint: Mapping[str, Any]) -> ResumedLog:
    """The rows up to the checkpoint. Those after it will be logged again."""
    log, own = read_checked(path, checkpoint), _own_columns(path, checkpoint)
    count = _rows_before(path, log.table, checkpoint)
    kept = {name: log.table.column(name)[:count] for name in log.table.columns}
    for name in FIRST_COLUMNS["episodes"] if path.stem == "episodes" else ():
        if len(blank := kept["episode"][np.isnan(kept[name])]):
            raise InputError(
                f"Cannot resume with {path}: episode {blank[0]:.0f} has no {name}. "
                "Fill that cell in, or delete the row."
            )
    filled = [name for name, values in kept.items() if not np.isnan(values).all()]
    # Format 1 does not name its columns.
    names = own or dict.fromkeys([*FIRST_COLUMNS[path.stem], *filled])
    table = Table.of({name: kept.get(name, np.full(count, np.nan)) for name in names})
    # A column that is empty in all these rows may be ours, and begin after the checkpoint.
    notes = {name: cells[:count] for name, cells in log.notes.items() if any(cells[:count])}
    is_edited = bool(notes) or not log.is_plain
    n_rows, _ = checkpoint["history"]["tables"][path.stem]
    loses_cells = (is_edited and count < len(log.table)) or (log.is_cut and count < n_rows)
    return ResumedLog(table, notes, log.has_remarks or loses_cells)


def _own_columns(path: Path, checkpoint: Mapping[str, Any]) -> list[str] | None:
    described = checkpoint.get("logs", {}).get(path.stem)
    return [name for name, *_ in described["sums"]] if described else None


def _rows_before(path: Path, table: Table, checkpoint: Mapping[str, Any]) -> int:
    history, described = checkpoint["history"], checkpoint.get("logs", {}).get(path.stem)
    n_rows, _ = history["tables"][path.stem]
    last_step = described["last_step"] if described else history["step"]
    return min(n_rows, int(np.searchsorted(table.column("step"), last_step, "right")))


def _warn_of_changes(path: Path, table: Table, checkpoint: Mapping[str, Any]) -> None:
    n_rows, _ = checkpoint["history"]["tables"][path.stem]
    if lost := n_rows - _rows_before(path, table, checkpoint):
        logger.warning("%s has lost %d rows of the %d that were logged.", path, lost, n_rows)
        return
    changed = []
    for name, size, total in checkpoint.get("logs", {}).get(path.stem, {}).get("sums", ()):
        if name not in table.columns:
            logger.warning("%s has lost its column '%s'. Was it renamed or deleted?", path, name)
        elif not np.allclose(
            _sums(table.column(name)[:n_rows]), (size, total), 0, _ROUNDING * size
        ):
            changed.append(f"'{name}'")
    if changed:
        logger.warning(
            "In %s, the numbers under %s have been rounded or edited since they were logged. "
            "They are used as they are now.",
            path,
            ", ".join(changed),
        )
