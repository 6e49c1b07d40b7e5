"""How some episodes stand against a run's limits."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.runs.logs.tables import Table, measure_column

_ERRORS_TO_BE_CLEAR = 2


@dataclass(frozen=True)
class Standing:
    """A measure's mean over episodes, beside its limit."""

    key: str
    limit: float
    mean: float
    error: float
    is_seen: bool  # Whether the env has ever given the key. If not, its name may be wrong.

    @classmethod
    def of(
        cls, key: str, limit: float, values: np.ndarray, is_seen: bool, distinct: int
    ) -> "Standing":
        """`values` has one for each episode, and `distinct` says how many were no repeats."""
        error = values.std(ddof=1) / math.sqrt(distinct) if len(values) > 1 else math.inf
        if distinct > 1 and not values.any():  # The next episode might have had the event.
            error = 1 / distinct
        mean = float(values.mean()) if len(values) else math.nan
        return cls(key, limit, mean, float(error), is_seen)

    @property
    def excess(self) -> float:
        """0 if the mean is within the limit, and otherwise up to 1."""
        if self.mean <= self.limit:
            return 0.0
        gap = (self.mean - self.limit) / (abs(self.mean) + (abs(self.limit) or 1))
        return 1.0 if math.isnan(gap) else gap

    @property
    def is_met(self) -> bool | None:
        """None if the env has never given the key."""
        return not self.excess if self.is_seen else None

    @property
    def is_clear(self) -> bool:
        """Whether more episodes are unlikely to change the verdict."""
        return not abs(self.mean - self.limit) < _ERRORS_TO_BE_CLEAR * self.error

    def __str__(self) -> str:
        if not self.is_seen:
            return f"{self.key} never reported (limit {self.limit:g})"
        verdict = "over its limit of" if self.excess else "limit"
        return f"{self.key} {self.mean:.4g} ({verdict} {self.limit:g})"


def logged_standings(
    table: Table, rows: slice, limits: Mapping[str, float], unseen: Collection[str] = ()
) -> list[Standing]:
    """One for each limit, over some rows of a run's episodes or evaluations."""
    found = []
    for key, limit in limits.items():
        column = table.columns.get(measure_column(key))
        values = (
            np.zeros(len(range(len(table))[rows])) if column is None else np.array(column[rows])
        )
        found.append(Standing.of(key, limit, values, key not in unseen, len(values)))
    return found


def unseen_keys(
    keys: Collection[str], tables: Mapping[str, Table], info_keys: Collection[str]
) -> list[str]:
    """Those that a run's envs never gave. `info_keys` is as of its last checkpoint."""

    def is_logged(key: str) -> bool:
        columns = (tables[name].columns.get(measure_column(key)) for name in ("episodes", "evals"))
        return any(np.nan_to_num(column).any() for column in columns if column)

    return [key for key in keys if key not in info_keys and not is_logged(key)]


def latest_standings(
    config: Mapping[str, Any], tables: Mapping[str, Table], info_keys: Collection[str]
) -> list[Standing]:
    """A run's last evaluation's or, if it has none, its last episodes'."""
    evals, episodes = tables["evals"], tables["episodes"]
    table, count = (evals, 1) if evals else (episodes, max(len(episodes) // 10, 1))
    limits = config.get("limits") or {}
    rows = slice(-count, None)
    return logged_standings(table, rows, limits, unseen_keys(limits, tables, info_keys))
