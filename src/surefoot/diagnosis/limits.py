"""How some episodes stand against a run's limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.runs.logs.tables import Table, measure_column

_ERRORS_TO_BE_CLEAR = 2


@dataclass(frozen=True)
class Standing:
    """A measure's mean over episodes, beside its limit. The mean is NaN if none gave it."""

    key: str
    limit: float
    mean: float
    error: float

    @classmethod
    def of(cls, key: str, limit: float, values: np.ndarray, reduction: str) -> "Standing":
        """`values` has NaN for an episode that never gave it, whose sum is then 0."""
        values = np.nan_to_num(values) if reduction == "sum" else values[~np.isnan(values)]
        error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.inf
        return cls(key, limit, float(values.mean()) if len(values) else math.nan, float(error))

    @property
    def excess(self) -> float:
        """0 if the limit is met, and otherwise up to 1."""
        if self.mean <= self.limit:
            return 0.0
        gap = (self.mean - self.limit) / (abs(self.mean) + (abs(self.limit) or 1))
        return 1.0 if math.isnan(gap) else gap

    @property
    def is_clear(self) -> bool:
        """Whether more episodes are unlikely to change the verdict."""
        return not abs(self.mean - self.limit) < _ERRORS_TO_BE_CLEAR * self.error

    def __str__(self) -> str:
        verdict = "over its limit of" if self.excess else "limit"
        return f"{self.key} {self.mean:.4g} ({verdict} {self.limit:g})"


def standings(
    values: Mapping[str, np.ndarray], limits: Mapping[str, float], reductions: Mapping[str, str]
) -> list[Standing]:
    """One for each limit that is being measured."""
    return [
        Standing.of(key, limit, values[key], reductions[key])
        for key, limit in limits.items()
        if key in reductions
    ]


def logged_standings(
    table: Table, rows: slice, limits: Mapping[str, float], reductions: Mapping[str, str]
) -> list[Standing]:
    """The same for some rows of a run's episodes or evaluations."""
    blank = [math.nan] * len(range(len(table))[rows]) if limits else []
    columns = {key: table.columns.get(measure_column(key)) for key in limits}
    values = {key: np.array(own[rows] if own else blank, float) for key, own in columns.items()}
    return standings(values, limits, reductions)


def latest_standings(config: Mapping[str, Any], tables: Mapping[str, Table]) -> list[Standing]:
    """A run's last evaluation's or, if it has none, its last episodes'."""
    evals, episodes = tables["evals"], tables["episodes"]
    table, count = (evals, 1) if evals else (episodes, max(len(episodes) // 10, 1))
    limits = config.get("limits") or {}
    return logged_standings(
        table, slice(-count, None), limits, config["log"]["info"] if limits else {}
    )
