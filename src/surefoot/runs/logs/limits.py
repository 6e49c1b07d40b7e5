"""How some episodes stand against a run's limits."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.core.statistics import ERRORS_FOR_A_LIMIT, SampleMean
from surefoot.runs.logs.tables import Table, measure_column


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
        """The standing of one value for each episode. Of those, `distinct` were no repeats."""
        sample = SampleMean.of(values, distinct)
        # The next episode might have had an event that none of these had.
        error = 1 / distinct if distinct > 1 and not values.any() else sample.error
        return cls(key, limit, sample.mean, error, is_seen)

    @property
    def excess(self) -> float:
        """How far the mean is over the limit, on a scale from 0, for within it, to 1."""
        if self.mean <= self.limit:
            return 0.0
        gap = (self.mean - self.limit) / (abs(self.mean) + (abs(self.limit) or 1))
        return 1.0 if math.isnan(gap) else gap

    @property
    def is_met(self) -> bool | None:
        """Whether the mean is within the limit. None if the env has never given the key."""
        return not self.excess if self.is_seen else None

    @property
    def is_clear(self) -> bool:
        """Whether more episodes are unlikely to change the verdict."""
        if self.error == 0 or math.isnan(self.mean):
            return True
        return SampleMean(self.mean, self.error).differs_from(self.limit, ERRORS_FOR_A_LIMIT)

    def __str__(self) -> str:
        if not self.is_seen:
            return f"{self.key} never reported (limit {self.limit:g})"
        verdict = "over its limit of" if self.excess else "limit"
        return f"{self.key} {self.mean:.4g} ({verdict} {self.limit:g})"


def logged_standings(
    table: Table, rows: slice, limits: Mapping[str, float], unseen: Collection[str] = ()
) -> list[Standing]:
    """Each limit's standing, over some rows of a run's episodes or evaluations."""
    found = []
    for key, limit in limits.items():
        column = table.columns.get(measure_column(key))
        values = np.zeros(len(table))[rows] if column is None else np.array(column[rows])
        found.append(Standing.of(key, limit, values, key not in unseen, len(values)))
    return found


def unseen_keys(
    keys: Collection[str], tables: Mapping[str, Table], info_keys: Collection[str]
) -> list[str]:
    """The keys that a run's envs never gave. `info_keys` is as of its last checkpoint."""

    def is_logged(key: str) -> bool:
        columns = (tables[name].columns.get(measure_column(key)) for name in ("episodes", "evals"))
        return any(np.nan_to_num(column).any() for column in columns if column)

    return [key for key in keys if key not in info_keys and not is_logged(key)]


def latest_standings(
    config: Mapping[str, Any], tables: Mapping[str, Table], info_keys: Collection[str]
) -> list[Standing]:
    """The standings in a run's last evaluation or, if it has none, in its last episodes."""
    evals, episodes = tables["evals"], tables["episodes"]
    table, count = (evals, 1) if evals else (episodes, max(len(episodes) // 10, 1))
    limits = config.get("limits") or {}
    rows = slice(-count, None)
    return logged_standings(table, rows, limits, unseen_keys(limits, tables, info_keys))
