"""The user's reference scores, which put different envs on one scale."""

import math
import os
import re
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, TableError
from surefoot.core.tables.header import Header, bare
from surefoot.runs.folder import PathLike

if TYPE_CHECKING:
    import pandas as pd

ReferenceScores: TypeAlias = "PathLike | pd.DataFrame | Mapping[str, tuple[float, float]]"
# The names of each column. The first settles any doubt.
_ENV = ("env", "environment", "env_id", "game", "task", "name")
_LOW = ("low", "random", "min", "worst", "baseline")
_HIGH = ("high", "human", "expert", "max", "best", "optimal")


class Reference(NamedTuple):
    """An env's poor score, which counts as 0, and its good one, which counts as 1."""

    low: float
    high: float

    def normalised(self, scores: np.ndarray) -> np.ndarray:
        """The scores on that scale."""
        return (scores - self.low) / (self.high - self.low)


def find_references(given: ReferenceScores, envs: Collection[str]) -> dict[str, Reference]:
    """The reference of each env, from a table or from `{env: (low, high)}`."""
    place = f" in {given}" if isinstance(given, str | os.PathLike) else ""
    try:
        rows = _from_mapping(given) if isinstance(given, Mapping) else _from_table(given)
        found = {env: _reference_of(env, rows) for env in envs}
        if len({own.high > own.low for own in found.values()}) > 1:
            raise TableError("the good score is the higher on some envs, and the lower on others.")
    except TableError as error:
        raise InputError(f"Cannot use the reference scores{place}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read the reference scores{place}: {error.strerror}.") from None
    return found


def _from_mapping(given: Mapping[str, tuple[float, float]]) -> list[tuple[str, Reference]]:
    try:
        return [(str(env), Reference(*map(float, pair))) for env, pair in given.items()]
    except (TypeError, ValueError):
        raise TableError("give two numbers for each env: {'Pong': (-20.7, 14.6)}.") from None


def _from_table(given: object) -> list[tuple[str, Reference]]:
    import pandas as pd

    from surefoot.core.tables.cells import Cells
    from surefoot.core.tables.csv_files import read_csv
    from surefoot.learning.datasets.tables.sources import read_sheet

    if not isinstance(given, str | os.PathLike | pd.DataFrame):
        raise TableError("give a file, a DataFrame, or a mapping from envs to (low, high).")
    source = given if isinstance(given, pd.DataFrame) else Path(given).expanduser()
    known = {bare(name + end) for name in (*_ENV, *_LOW, *_HIGH) for end in ("", "score")}
    sheet = read_sheet(source, known, partial(read_csv, known=known, all_text=True))
    header = Header(sheet.names)
    if (envs := header.first_of(_ENV)) is None:
        raise TableError("it needs a first row that names its columns, such as: env, low, high.")
    columns = [_column(header, names) for names in (_LOW, _HIGH)]
    lows, highs = (Cells(sheet, columns).numbers(column).tolist() for column in columns)
    is_short = sheet.cells.index.isin(sheet.short_rows) & np.isfinite(lows)
    sheet.refuse(is_short, envs, "but lacks a cell. Give it one for each column.")
    return list(zip(map(str, sheet.cells[envs]), map(Reference, lows, highs), strict=True))


def _column(header: Header, names: tuple[str, ...]) -> int:
    columns = {name: header.first_of([name, f"{name} score"]) for name in names}
    found = {name: column for name, column in columns.items() if column is not None}
    if not found:
        raise TableError(f"it needs a column with one of these names: {', '.join(names)}.")
    if len(found) > 1 and names[0] not in found:
        raise TableError(f"it has {' and '.join(found)}. Call the one that you mean {names[0]}.")
    return next(iter(found.values()))


def _reference_of(env: str, rows: list[tuple[str, Reference]]) -> Reference:
    """A row may leave out the env's version and namespace, as `Pong` does for `ALE/Pong-v5`."""
    without_version = re.sub(r"(NoFrameskip)?-v\d+$", "", env)
    for name in (env, env.rpartition("/")[2], without_version, without_version.rpartition("/")[2]):
        if matches := {reference for own, reference in rows if bare(own) == bare(name)}:
            break
    else:
        raise TableError(f"there are none for {env}. {suggest(env, [own for own, _ in rows])}")
    if len(matches) > 1:
        raise TableError(f"{name} has several, which differ.")
    reference = matches.pop()
    if not all(map(math.isfinite, reference)) or reference.low == reference.high:
        raise TableError(f"{name} needs two different numbers, and has {list(reference)}.")
    return reference
