"""The learning curve that every run saves."""

import atexit
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np

from surefoot.core.errors import printable
from surefoot.core.machine import usable_cores
from surefoot.core.processes.child import serve
from surefoot.core.processes.supervisor import Supervisor
from surefoot.runs.atomic import replacing
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table

_MOST_POINTS = 2000
_SECONDS_TO_DRAW = 10
_drawers = Supervisor()


def moving_average(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of each value and up to `window - 1` before it."""
    totals = np.concatenate([[0], np.cumsum(values)])
    ends = np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    return (totals[ends] - totals[starts]) / (ends - starts)


def start_drawer() -> None:
    """As a command starts, have another core import matplotlib: it outlasts a short run."""
    if usable_cores() > 1 and "jax" not in sys.modules:
        with suppress(OSError):
            _drawers.start(0, partial(serve, _Drawer), on_print=lambda text: None)
            atexit.register(_drawers.close)


def save_curve(
    path: Path, tables: Mapping[str, Table], title: str, teams: Mapping[str, str]
) -> None:
    """Draw the rewards of episodes and evaluations as a PNG. `teams` gives each one's column."""
    picture = None
    if 0 in _drawers:
        _drawers.send(0, (tables, title, teams))
        picture = dict(_drawers.receive(_SECONDS_TO_DRAW)).get(0)
        _drawers.end(0)
    with replacing(path) as temporary:  # Any fault that the drawer met will show here.
        temporary.write_bytes(picture or _draw(tables, title, teams))


class _Drawer:
    """The drawing process's side. It draws an empty curve first, to load all that one needs."""

    def __init__(self) -> None:
        _draw({name: Table(columns) for name, columns in FIRST_COLUMNS.items()}, "", {})

    def answer(self, request: tuple[Mapping[str, Table], str, Mapping[str, str]]) -> bytes:
        return _draw(*request)


def _draw(tables: Mapping[str, Table], title: str, teams: Mapping[str, str]) -> bytes:
    from matplotlib.figure import Figure  # Not pyplot, which would choose a back end for the user.
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4))
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.78), xlabel="steps", ylabel="episode reward")
    for number, (team, column) in enumerate((teams or {"episodes": "reward"}).items()):
        steps, rewards = _logged(tables["episodes"], column)
        window, colour = max(len(rewards) // 25, 1), f"C{number}"
        shown = slice(None, None, len(rewards) // _MOST_POINTS + 1)
        axes.plot(steps[shown], rewards[shown], ".", color=colour, markersize=3, alpha=0.3)
        smoothed = moving_average(rewards, window)
        axes.plot(steps[shown], smoothed[shown], color=colour, label=f"{team}, mean of {window}")
        if teams:
            axes.plot(*_logged(tables["evals"], column), "o--", color=colour, label="evaluation")
    if (evals := tables["evals"]) and not teams:
        axes.plot(evals.column("step"), evals.column("mean"), "o-", color="C1", label="evaluation")
        if (level := evals[-1].get("baseline_mean")) is not None:
            axes.axhline(level, color="0.3", linestyle="--", label="baseline")
    axes.set_title(printable(title), parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(picture := BytesIO(), format="png")
    return picture.getvalue()


def _logged(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which a column has a value, and those values."""
    values = table.column(column) if column in table.columns else np.full(len(table), np.nan)
    return table.column("step")[~np.isnan(values)], values[~np.isnan(values)]
