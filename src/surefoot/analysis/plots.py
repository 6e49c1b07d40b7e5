"""Drawing learning curves."""

import io
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure  # Not pyplot, which would choose a back end for the user.
from matplotlib.ticker import EngFormatter

from surefoot.analysis.curves import (
    AXES,
    Curve,
    combine,
    default_window,
    locate,
    read_curve,
    unknown_metric,
)
from surefoot.analysis.groups import Group, find_groups, split
from surefoot.analysis.output_files import file_kind, write_file
from surefoot.errors import InputError
from surefoot.runs.folder import PathLike

logger = logging.getLogger("surefoot")
_MOST_POINTS = 2000
_MOST_MARKERS = 30
_MOST_COLUMNS = 3
_ABOUT_AS_LONG = 0.95  # Even equal runs end their last episodes a little apart.


class Plot(Figure):
    """A figure that a notebook shows as a cell's value, whatever the back end is."""

    def to_bytes(self, kind: str, dpi: int = 150) -> bytes:
        """The figure as `png`, `svg` or `pdf`."""
        content = io.BytesIO()
        self.savefig(content, format=kind, dpi=dpi)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", dpi=100)


def plot(
    runs: Any,
    *,
    metric: str | Sequence[str] = "reward",
    x: str = "steps",
    window: int | None = None,
    title: str | None = None,
    out: PathLike | None = None,
) -> Figure:
    """Draw learning curves, with a panel for each env and metric.

    One run shows its raw and smoothed values; several seeds show their mean and its 95% interval.

    Args:
        runs: A `Run`, a run's folder, a folder of runs, a list of these, or a mapping from your
            own labels to any of those.
        metric: `reward`, `length`, `eval`, or any logged column; or a list of them.
        x: `steps`, `episodes` or `seconds`.
        window: How many rows the moving average spans. Unset: a twenty-fifth of a run.
        title: A title above the panels.
        out: A `.png`, `.svg` or `.pdf` file to write.
    """
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if not metrics:
        raise InputError("metric is empty. Name at least one, such as 'reward'.")
    if x not in AXES:
        raise InputError(f"x is {x!r:.40}, but must be one of: {', '.join(AXES)}.")
    if window is not None and not (isinstance(window, int | np.integer) and window >= 1):
        raise InputError(f"window is {window!r:.40}, but must be a whole number, 1 or more.")
    kind = None if out is None else file_kind(out, ("png", "svg", "pdf"))
    figure = draw(find_groups(runs), metrics, x, window)
    if title:
        figure.suptitle(title, parse_math=False)
    if out is not None and kind:
        write_file(out, figure.to_bytes(kind))
    return figure


def draw(
    groups: Sequence[Group], metrics: Sequence[str], x: str = "steps", window: int | None = None
) -> Plot:
    """The figure for some groups. A label keeps its colour from panel to panel."""
    runs = [run for group in groups for run in group.runs]
    for metric in metrics:
        if not any(locate(run, metric) for run in runs):
            raise unknown_metric(metric, runs)
    by_env, labels = split(groups, lambda group: group.env), [*split(groups, lambda g: g.label)]
    panels = [(env, metric) for metric in metrics for env in by_env]
    n_columns = min(len(by_env) if len(by_env) > 1 else 1 + (len(panels) > 1), _MOST_COLUMNS)
    n_rows = math.ceil(len(panels) / n_columns)
    width, height = (7.0, 4.2) if len(panels) == 1 else (5.2, 3.6)
    figure = Plot(figsize=(width * n_columns, height * n_rows), layout="constrained")
    for number, (env, metric) in enumerate(panels, 1):
        axes = figure.add_subplot(n_rows, n_columns, number, xlabel=x)
        axes.set_title(env, parse_math=False)
        axes.xaxis.set_major_formatter("{x:g}" if x == "seconds" else EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        _draw_panel(axes, by_env[env], labels, metric, x, window)
    return figure


def _draw_panel(
    axes: Axes, groups: list[Group], labels: list[str], metric: str, x: str, window: int | None
) -> None:
    curves: dict[str, list[Curve]] = {}
    for group in groups:
        for run in group.runs:
            if curve := read_curve(run, metric, x):
                curves.setdefault(group.label, []).append(curve)
            else:
                logger.warning("%s has logged no %s so far.", run.name, metric)
    name = "evaluation reward" if metric == "eval" else metric
    if not curves:
        axes.set_ylabel(name, parse_math=False)
        axes.text(0.5, 0.5, "Nothing is logged yet", ha="center", transform=axes.transAxes)
        return
    window = window or default_window([curve for seeds in curves.values() for curve in seeds])
    axes.set_ylabel(name + f" (mean of {window:,})" * (window > 1), parse_math=False)
    lines = {}
    for label, seeds in curves.items():
        number = labels.index(label)
        style = {"color": f"C{number % 10}", "linestyle": ("-", "--", "-.")[number // 10 % 3]}
        if len(seeds) == 1:
            lines[label] = _draw_run(axes, seeds[0], window, style)
        else:
            lines[f"{label}: {len(seeds)} seeds, 95% CI"] = _draw_seeds(axes, seeds, window, style)
    # The texts are set afterwards, since a legend hides a label that starts with an underscore.
    legend = axes.legend(list(lines.values()), ["label"] * len(lines), fontsize="small")
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)


def _draw_run(axes: Axes, curve: Curve, window: int, style: dict[str, Any]) -> Any:
    if window > 1:
        raw = curve.thinned(_MOST_POINTS)
        axes.plot(raw.x, raw.y, ".", color=style["color"], markersize=3, alpha=0.25)
    shown = curve.smoothed(window).thinned(_MOST_POINTS)
    return _draw_line(axes, shown.x, shown.y, style)


def _draw_seeds(axes: Axes, curves: list[Curve], window: int, style: dict[str, Any]) -> Any:
    band, colour = combine([curve.smoothed(window) for curve in curves]), style["color"]
    x, mean, low, high = (v[band.has_all] for v in (band.x, band.mean, band.low, band.high))
    if len(x) > 1:
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    else:
        axes.vlines(x, low, high, color=colour, alpha=0.4, linewidth=4)
    if x[-1] < _ABOUT_AS_LONG * band.x[-1]:  # From here on, the mean is of fewer seeds.
        axes.plot(band.x[len(x) - 1 :], band.mean[len(x) - 1 :], ":", color=colour)
    return _draw_line(axes, x, mean, style)


def _draw_line(axes: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any]) -> Any:
    marker = "o" if len(x) <= _MOST_MARKERS else None
    (line,) = axes.plot(x, y, zorder=3, marker=marker, markersize=4, **style)
    return line
