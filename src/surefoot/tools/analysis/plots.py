"""Drawing learning curves."""

import io
import logging
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure  # Not pyplot, which would choose a back end for the user.
from matplotlib.ticker import EngFormatter

from surefoot.core.config.settings import as_choice
from surefoot.core.errors import InputError, one_line
from surefoot.core.naming.classes import short_name
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import file_kind, write_file
from surefoot.tools.analysis.curves import (
    ABOUT_AS_LONG,
    AXES,
    Curve,
    aligned,
    default_window,
    iqm_curve,
    locate,
    normalised_curves,
    read_curve,
    unknown_metric,
)
from surefoot.tools.analysis.groups import (
    LoggedRun,
    RunGroup,
    Runs,
    code_notes,
    count_seeds,
    find_groups,
    group_by,
)
from surefoot.tools.analysis.references import Reference, ReferenceScores, find_references
from surefoot.tools.analysis.statistics import FEWEST_SEEDS, mean_interval

logger = logging.getLogger("surefoot")
_MOST_POINTS = 2000
_MOST_MARKERS = 30
_MOST_COLUMNS = 3
_MOST_IN_A_PANELS_LEGEND = 8
_N_COLOURS = 10
_LONGEST_TEXT = 80
# The sizes of a legend's parts, in inches.
_ROW, _LETTER, _SAMPLE = 0.19, 0.07, 0.6
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Plot(Figure):
    """A figure that a notebook shows as a cell's value, whatever the back end is."""

    def to_bytes(self, kind: str, dpi: int = 150) -> bytes:
        """The figure as `png`, `svg` or `pdf`."""
        content = io.BytesIO()
        with rc_context({"pdf.fonttype": 42}):  # Many publishers refuse the default, Type 3.
            self.savefig(content, format=kind, dpi=dpi)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_bytes("png", dpi=100)


def plot(
    runs: Runs,
    *,
    metric: str | Sequence[str] = "reward",
    x: str = "steps",
    window: int | None = None,
    reference: "ReferenceScores | None" = None,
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
        reference: As for `surefoot.compare`. All the envs then share one panel, which shows the
            interquartile mean of their normalised scores.
        title: A title above the panels.
        out: A `.png`, `.svg` or `.pdf` file to write.
    """
    metrics = [metric] if isinstance(metric, str) else list(metric)
    if not metrics:
        raise InputError("metric is empty. Name at least one, such as 'reward'.")
    if (x := as_choice(x, AXES)) not in AXES:
        raise InputError(f"x is {x!r:.40}, but must be one of: {', '.join(AXES)}.")
    if window is not None and not (isinstance(window, int | np.integer) and window >= 1):
        raise InputError(f"window is {window!r:.40}, but must be a whole number, 1 or more.")
    kind = None if out is None else file_kind(out, ("png", "svg", "pdf"))
    groups = find_groups(runs)
    if reference is None:
        figure = draw(groups, metrics, x, window)
    elif len(metrics) > 1:
        raise InputError("Reference scores are of one metric, so name only one.")
    else:
        references = find_references(reference, [*group_by(groups, lambda group: group.env)])
        figure = _draw_efficiency(groups, references, metrics[0], x, window)
    for note in code_notes(groups):
        logger.warning("%s", note)
    if title:
        figure.suptitle("\n".join(map(one_line, title.splitlines())), **AS_TEXT)
    if out is not None and kind:
        write_file(out, figure.to_bytes(kind))
    return figure


def draw(
    groups: Sequence[RunGroup], metrics: Sequence[str], x: str = "steps", window: int | None = None
) -> Plot:
    """The figure for some groups. A label keeps its colour from panel to panel."""
    runs = [run for group in groups for run in group.runs]
    for metric in metrics:
        if not any(locate(run, metric) for run in runs):
            raise unknown_metric(metric, runs)
    by_env, labels = (
        group_by(groups, lambda group: group.env),
        [*group_by(groups, lambda g: g.label)],
    )
    panels = [(env, metric) for metric in metrics for env in by_env]
    n_columns = min(len(by_env), _MOST_COLUMNS) if len(by_env) > 1 else min(len(panels), 2)
    n_rows = math.ceil(len(panels) / n_columns)
    width, height = (7.0, 4.2) if len(panels) == 1 else (5.2, 3.6)
    figure = Plot(figsize=(width * n_columns, height * n_rows), layout="constrained")
    shared: dict[str, Artist] = {}
    for number, (env, metric) in enumerate(panels, 1):
        axes = _add_panel(figure, (n_rows, n_columns, number), env, x)
        lines = _draw_panel(axes, by_env[env], labels, metric, x, window)
        if len(labels) > _MOST_IN_A_PANELS_LEGEND:
            shared |= lines
        elif lines:
            _add_legend(axes, lines)
    if shared:
        add_legend_below(figure, shared)
    return figure


def _add_panel(figure: Figure, place: tuple[int, int, int], title: str, x: str) -> Axes:
    axes = figure.add_subplot(*place, xlabel=x)
    axes.set_title(shown(title), **AS_TEXT)
    axes.xaxis.set_major_formatter("{x:g}" if x == "seconds" else EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return axes


def _draw_efficiency(
    groups: list[RunGroup],
    references: dict[str, Reference],
    metric: str,
    x: str,
    window: int | None,
) -> Plot:
    """Sample-efficiency curves: each method's IQM over all the envs, along its runs."""
    check_same_envs(groups)
    figure, lines = Plot(figsize=(7.0, 4.2), layout="constrained"), dict[str, Artist]()
    envs = f"{len(references)} envs" if len(references) > 1 else groups[0].env
    axes = _add_panel(figure, (1, 1, 1), f"Interquartile mean on {envs}", x)
    axes.set_ylabel(f"normalised {_name_of(metric)}", **AS_TEXT)
    curves = normalised_curves(groups, references, metric, x, window)
    methods = group_by(groups, lambda group: group.label)
    for number, (label, own) in enumerate(methods.items()):
        grid, (value, low, high) = iqm_curve(label, [curves[group] for group in own])
        style = line_style(number, len(methods))
        if (seeds := min(count_seeds(group.runs) for group in own)) >= FEWEST_SEEDS:
            axes.fill_between(grid, low, high, color=style["color"], alpha=0.2, linewidth=0)
        lines[with_seeds(label, seeds)] = _draw_line(axes, grid, value, style)
    add_legend_below(figure, lines)
    return figure


def check_same_envs(groups: Sequence[RunGroup]) -> None:
    """Refuse a figure in which methods would be averaged over different envs."""
    envs = {group.env for group in groups}
    for label, own in group_by(groups, lambda group: group.label).items():
        if missing := sorted(envs - {group.env for group in own}):
            raise InputError(
                f"{label} has no results on {', '.join(missing)}, so one figure over all the envs "
                "would mislead. Train those runs, or leave that env or that method out."
            )


def with_seeds(label: str, seeds: int) -> str:
    """A method's entry in a legend, given the fewest seeds that it has on any env."""
    count = "1 seed" if seeds == 1 else f"{seeds} seeds"
    return f"{label}: {count}, {'95% CI' if seeds >= FEWEST_SEEDS else 'too few for an interval'}"


def _name_of(metric: str) -> str:
    return "evaluation reward" if metric == "eval" else shown(metric)


def _draw_panel(
    axes: Axes, groups: list[RunGroup], labels: list[str], metric: str, x: str, window: int | None
) -> dict[str, Artist]:
    """Draw one metric on one env. Gives each line by its text in the legend."""
    curves: dict[str, list[Curve]] = {}
    for group in groups:
        for run in group.runs:
            if curve := read_curve(run, metric, x):
                curves.setdefault(group.label, []).append(curve)
            else:
                logger.warning("%s has logged no %s so far.", run.name, metric)
    name = _name_of(metric)
    if not curves:
        axes.set_ylabel(name, **AS_TEXT)
        axes.text(0.5, 0.5, "Nothing is logged yet", ha="center", transform=axes.transAxes)
        return {}
    window = window or default_window([curve for seeds in curves.values() for curve in seeds])
    axes.set_ylabel(f"{name} (mean of {window:,})" if window > 1 else name, **AS_TEXT)
    lines: dict[str, Artist] = {}
    for label, seeds in curves.items():
        style = line_style(labels.index(label), len(labels))
        if len(seeds) == 1:
            lines[label] = _draw_run(axes, seeds[0], window, style)
        else:
            lines[f"{label}: {len(seeds)} seeds, 95% CI"] = _draw_seeds(axes, seeds, window, style)
    return lines | _draw_baselines(axes, [run for group in groups for run in group.runs], metric)


def _draw_baselines(axes: Axes, runs: list[LoggedRun], metric: str) -> dict[str, Artist]:
    """A level line for each rule, at its mean of this metric over the runs that played it."""
    name = metric.removeprefix("eval.")
    column = f"baseline_{'mean' if name in ('reward', 'eval') else name}"
    lines: dict[str, Artist] = {}
    runs = [run for run in runs if _shares_baselines_env(run, metric)]
    by_rule = group_by(
        runs, lambda run: short_name(str(run.settings.get("eval.baseline") or "rule"))
    )
    for rule, own in by_rule.items():
        levels = [row.get(column) for run in own for row in run.table("evals")[-1:]]
        if known := [level for level in levels if level is not None]:
            dashes = ("--", ":", "-.")[len(lines) % 3]
            lines[f"baseline: {rule}"] = axes.axhline(fmean(known), color="0.3", linestyle=dashes)
    return lines


def _shares_baselines_env(run: LoggedRun, metric: str) -> bool:
    """Whether the metric is from the env that the baseline played, which is evaluation's."""
    table, _ = locate(run, metric) or (None, None)
    return table == "evals" or not run.config.get("eval", {}).get("env_kwargs")


def line_style(number: int, n_labels: int) -> dict[str, Any]:
    """A group's colour and dashes. With many groups, as in a sweep, colours run in order."""
    if n_labels <= _N_COLOURS:
        return {"color": f"C{number}", "linestyle": "-"}
    colour = colormaps["turbo"](0.05 + 0.9 * number / (n_labels - 1))
    return {"color": colour, "linestyle": ("-", "--", "-.")[number % 3]}


def shown(text: str) -> str:
    """The user's text on one line that a figure has room for."""
    text, half = one_line(text), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[: half - 1]}…{text[-half:]}"


def _add_legend(place: Axes | Figure, lines: dict[str, Artist], **options: Any) -> None:
    # The texts are set afterwards, since a legend hides a label that starts with an underscore.
    legend = place.legend(list(lines.values()), ["label"] * len(lines), fontsize="small", **options)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=shown(label), **AS_TEXT)


def add_legend_below(figure: Figure, lines: dict[str, Artist]) -> None:
    """Add one legend for all the panels. The figure grows, so that they keep their height."""
    width, height = figure.get_size_inches()
    column = _SAMPLE + _LETTER * max(len(shown(label)) for label in lines)
    n_columns = max(int(width / column), 1)
    figure.set_size_inches(
        max(width, column), height + _ROW * (math.ceil(len(lines) / n_columns) + 1)
    )
    _add_legend(figure, lines, loc="outside lower center", ncols=n_columns, frameon=False)


def _draw_run(axes: Axes, curve: Curve, window: int, style: dict[str, Any]) -> Artist:
    if window > 1:
        raw = curve.thinned(_MOST_POINTS)
        axes.plot(raw.x, raw.y, ".", color=style["color"], markersize=3, alpha=0.25)
    smooth = curve.smoothed(window).thinned(_MOST_POINTS)
    return _draw_line(axes, smooth.x, smooth.y, style)


def _draw_seeds(axes: Axes, curves: list[Curve], window: int, style: dict[str, Any]) -> Artist:
    grid, values = aligned([curve.smoothed(window) for curve in curves])
    (mean, low, high), colour = mean_interval(values), style["color"]
    count = np.isfinite(values).all(axis=0).sum()  # The points at which no run has ended yet.
    x, low, high = grid[:count], low[:count], high[:count]
    if len(x) > 1:
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    else:
        axes.vlines(x, low, high, color=colour, alpha=0.4, linewidth=4)
    if x[-1] < ABOUT_AS_LONG * grid[-1]:  # From here on, the mean is of fewer seeds.
        axes.plot(grid[count - 1 :], mean[count - 1 :], ":", color=colour)
    return _draw_line(axes, x, mean[:count], style)


def _draw_line(axes: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any]) -> Artist:
    marker = "o" if len(x) <= _MOST_MARKERS else None
    (line,) = axes.plot(x, y, zorder=3, marker=marker, markersize=4, **style)
    return line
