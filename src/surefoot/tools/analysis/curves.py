"""A metric along a run, and its mean over several runs."""

import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import accumulate

import numpy as np

from surefoot.core.errors import InputError
from surefoot.runs.curve import moving_average
from surefoot.tools.analysis.groups import LoggedRun, RunGroup, group_by
from surefoot.tools.analysis.references import Reference
from surefoot.tools.analysis.statistics import estimate_iqm

logger = logging.getLogger("surefoot")
AXES = {"steps": "step", "episodes": "episode", "seconds": "seconds"}
ABOUT_AS_LONG = 0.95  # Even equal runs end their last episodes a little apart.
_GRID_POINTS, _BOOTSTRAPPED_POINTS = 500, 40
_WINDOWS_IN_A_RUN = 25


@dataclass(frozen=True)
class Curve:
    """One run's values of a metric."""

    x: np.ndarray
    y: np.ndarray

    def smoothed(self, window: int) -> "Curve":
        """Each value averaged with those before it."""
        return Curve(self.x, moving_average(self.y, window)) if window > 1 else self

    def thinned(self, most: int) -> "Curve":
        """At most so many points, evenly spread, with both ends."""
        kept = np.linspace(0, len(self.x) - 1, min(most, len(self.x))).round().astype(int)
        return Curve(self.x[kept], self.y[kept])


def locate(run: LoggedRun, metric: str) -> tuple[str, str] | None:
    """The table and the column that hold a metric, if the run has logged it."""
    if metric in ("eval", "eval.reward"):
        return "evals", "mean"
    places = [("episodes", metric), ("updates", metric), ("evals", metric)]
    if metric.startswith("eval."):
        places.insert(0, ("evals", metric.removeprefix("eval.")))
    return next(
        ((name, column) for name, column in places if column in run.table(name).columns), None
    )


def unknown_metric(metric: str, runs: Sequence[LoggedRun]) -> InputError:
    """The error for a metric that none of `runs` has logged."""
    known = dict.fromkeys(
        prefix + column
        for table, prefix in (("episodes", ""), ("updates", ""), ("evals", "eval."))
        for run in runs
        for column in run.table(table).columns
        if column not in ("step", "episode", "episodes")
    )
    return InputError(f"The metric '{metric}' was not logged. These were: {', '.join(known)}.")


def read_curve(run: LoggedRun, metric: str, axis: str) -> Curve | None:
    """A run's finite values of a metric, or None if it has none yet."""
    if not (place := locate(run, metric)):
        return None
    name, column = place
    table, along = run.table(name), AXES[axis]
    if along in table.columns:
        x = table.column(along)
    elif episodes := run.table("episodes"):  # Only this table has all three axes.
        steps, places = (np.append(0, episodes.column(key)) for key in ("step", along))
        x = np.interp(table.column("step"), steps, places)
    else:
        return None
    y = table.column(column)
    finite = np.isfinite(x) & np.isfinite(y)
    return Curve(x[finite], y[finite]) if finite.any() else None


def default_window(curves: Sequence[Curve]) -> int:
    """One window for all the curves of a panel, so that they lag alike."""
    return max(int(np.median([len(curve.x) for curve in curves])) // _WINDOWS_IN_A_RUN, 1)


def aligned(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """One x axis, from where the last curve begins, and each curve on it: NaN past its end."""
    ends = [curve.x[-1] for curve in curves]
    start = min(max(curve.x[0] for curve in curves), min(ends))
    grid = np.unique(np.concatenate([curve.x[curve.x >= start] for curve in curves]))
    if len(grid) > _GRID_POINTS:
        grid = np.union1d(np.linspace(start, max(ends), _GRID_POINTS), [min(ends)])
    return grid, np.array([np.interp(grid, curve.x, curve.y, right=np.nan) for curve in curves])


def normalised_curves(
    groups: Sequence[RunGroup],
    references: dict[str, Reference],
    metric: str,
    axis: str,
    window: int | None,
) -> dict[RunGroup, list[Curve]]:
    """Each group's curves, smoothed and on the references' scale. Every run must have one."""

    def curve_of(run: LoggedRun) -> Curve:
        if not (curve := read_curve(run, metric, axis)):
            raise InputError(f"{run.name} has logged no {metric}. Leave it out, or wait for it.")
        return Curve(curve.x, references[run.env].normalised(curve.y))

    found: dict[RunGroup, list[Curve]] = {}
    for rivals in group_by(groups, lambda group: group.env).values():
        raw = {group: list(map(curve_of, group.runs)) for group in rivals}
        rows = window or default_window([curve for own in raw.values() for curve in own])
        found |= {group: [curve.smoothed(rows) for curve in own] for group, own in raw.items()}
    return found


def iqm_curve(label: str, strata: Sequence[Sequence[Curve]]) -> tuple[np.ndarray, np.ndarray]:
    """The x axis that all of a method's runs cover, and `[3, x]`: their IQM, and its interval."""
    curves = [curve for own in strata for curve in own]
    ends = [curve.x[-1] for curve in curves]
    if max(curve.x[0] for curve in curves) > min(ends):
        raise InputError(f"One run of {label} ends before another has logged its first value.")
    if min(ends) < ABOUT_AS_LONG * max(ends):
        logger.warning("The curve of %s ends with its shortest run, at %g.", label, min(ends))
    grid, values = aligned(curves)
    kept = np.unique(grid.searchsorted(np.linspace(grid[0], min(ends), _BOOTSTRAPPED_POINTS)))
    *starts, _ = accumulate(map(len, strata))
    estimates = [astuple(estimate_iqm(np.split(values[:, point], starts))) for point in kept]
    return grid[kept], np.transpose(estimates)
