"""A comparison as a figure for a paper: each method's IQM, and its performance profile."""

import numpy as np
from matplotlib.artist import Artist

from surefoot.tools.analysis import plots
from surefoot.tools.analysis.comparison import Comparison
from surefoot.tools.analysis.statistics import FEWEST_SEEDS, performance_profile

_LARGEST_ON_A_LINEAR_AXIS = 10  # A few Atari games reach a hundred times a human's score.


def draw_comparison(comparison: Comparison) -> plots.Plot:
    """The figure. A method with too few seeds gets no intervals."""
    methods = comparison.methods
    plots.check_same_envs([cell.group for cell in comparison.cells])
    figure = plots.Plot(figsize=(10, max(3.4, 1 + 0.3 * len(methods))), layout="constrained")
    iqms, profiles = figure.subplots(1, 2)
    scores = np.concatenate([own for method in methods for own in method.strata])
    margin = 0.03 * (np.ptp(scores) or 1)
    lines: dict[str, Artist] = {}
    for row, method in enumerate(methods):
        style, iqm = plots.line_style(row, len(methods)), method.iqm
        steps = np.unique(np.concatenate(method.strata))
        thresholds = np.array([scores.min() - margin, *steps, scores.max() + margin])
        share, low, high = performance_profile(method.strata, thresholds)
        if method.seeds >= FEWEST_SEEDS:
            iqms.barh(row, iqm.high - iqm.low, 0.6, iqm.low, color=style["color"], alpha=0.6)
            band = {"step": "post", "color": style["color"], "alpha": 0.2, "linewidth": 0}
            profiles.fill_between(thresholds, low, high, **band)
        else:  # A bare mark would look like a narrow interval.
            iqms.text(iqm.value, row, "  too few seeds", va="center", fontsize="small")
        iqms.vlines(iqm.value, row - 0.3, row + 0.3, color="black")
        (line,) = profiles.step(thresholds, share, where="post", **style)
        lines[plots.with_seeds(method.label, method.seeds)] = line

    names = [plots.shown(method.label) for method in methods]
    iqms.set_yticks(range(len(methods)), names, **plots.AS_TEXT)
    iqms.set(title="Interquartile mean", ylim=(len(methods) - 0.4, -0.6))
    iqms.use_sticky_edges = False
    profiles.set(title="Performance profile", ylabel="share of runs with a higher score")
    if comparison.references and np.abs(scores).max() > _LARGEST_ON_A_LINEAR_AXIS:
        profiles.set_xscale("symlog", linthresh=1)
    for axes in (iqms, profiles):
        axes.set_xlabel(_axis_name(comparison), **plots.AS_TEXT)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    plots.add_legend_below(figure, lines)
    return figure


def _axis_name(comparison: Comparison) -> str:
    name = plots.shown(comparison.scoring.metric)
    if comparison.references:
        return f"normalised {name}"
    if len(comparison.envs) > 1:
        name += ", from each env's lowest run (0) to its highest (1)"
    return name if comparison.mode == "max" else f"{name}\nlower is better"
