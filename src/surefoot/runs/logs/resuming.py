"""Cutting a log back to a checkpoint, since the rows after it will be logged again."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.core.errors import InputError
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table

logger = logging.getLogger("surefoot")


def at_checkpoint(table: Table, file: Path, checkpoint: Mapping[str, Any]) -> tuple[Table, Table]:
    """The log as it was at the checkpoint, and all that Surefoot may have exported to `file`."""
    history = checkpoint["history"]
    n_rows, n_columns = history["tables"][file.stem]
    count = min(n_rows, int(np.searchsorted(table.column("step"), history["step"], "right")))
    if count < n_rows:
        lost = n_rows - count
        logger.warning("%s has lost %d rows of the %d that were logged.", file, lost, n_rows)
    columns = {name: table.column(name)[:count] for name in table.columns}
    for name in list(columns)[n_columns:]:
        if np.isnan(columns[name]).all():
            del columns[name]
    if file.stem == "episodes":
        _check_episodes_are_whole(columns, file)
    kept = Table.of(columns)
    has_added_columns = len(columns) > n_columns  # Only in a run that has just its CSV files.
    return kept, kept if has_added_columns else table


def _check_episodes_are_whole(columns: Mapping[str, np.ndarray], file: Path) -> None:
    """Refuse an episode with a blank cell, which a run that has only its CSV files may have."""
    for name in FIRST_COLUMNS["episodes"]:
        if len(blank := columns["episode"][np.isnan(columns[name])]):
            raise InputError(
                f"Cannot resume with {file}: episode {blank[0]:.0f} has no {name}. "
                "Fill that cell in, or delete the row."
            )
