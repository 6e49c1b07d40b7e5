"""A comparison as rows of plain text, which each format then lays out and escapes."""

import math

from surefoot.core.errors import one_line
from surefoot.tools.analysis.comparison import Cell, Comparison, Pair
from surefoot.tools.analysis.statistics import BootstrapEstimate, standard_error

Rows = list[list[str]]
"""A table whose first row is its heading."""


def number(value: float) -> str:
    """Four significant digits, but all those before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def headline(comparison: Comparison) -> str:
    """What the numbers are."""
    text = f"Score: {comparison.scoring.subject}; "
    text += f"{'higher' if comparison.mode == 'max' else 'lower'} is better."
    if comparison.references:
        text += " For the IQM, 0 is each env's poor reference score, and 1 its good one."
    elif len(comparison.envs) > 1:
        text += " For the IQM, each env's scores are scaled from 0 (lowest run) to 1 (highest)."
    return text


def iqm_rows(comparison: Comparison) -> Rows:
    """Each method's interquartile mean."""
    return [["Group", "Runs", "IQM", "95% interval"]] + [
        [
            method.label,
            str(sum(len(cell.scores) for cell in method.cells.values())),
            number(method.iqm.value),
            _interval(method.iqm),
        ]
        for method in comparison.methods
    ]


def pair_rows(comparison: Comparison) -> Rows:
    """The probability of improvement, for each two methods."""
    return [["Pair", "Probability", "95% interval", "Verdict"]] + [
        [
            f"{pair.first} beats {pair.second}",
            f"{pair.probability.value:.2f}",
            _interval(pair.probability, digits=2),
            _verdict(pair),
        ]
        for pair in comparison.pairs
    ]


def paper_rows(comparison: Comparison) -> Rows:
    """Env by method: mean ± standard error (seeds)."""
    return [["Env", *(method.label for method in comparison.methods)]] + [
        [env, *(_mean(method.cells.get(env)) for method in comparison.methods)]
        for env in comparison.envs
    ]


def as_text(comparison: Comparison) -> str:
    """What the command prints."""
    parts = [one_line(headline(comparison)), _aligned(iqm_rows(comparison))]
    if comparison.pairs:
        parts.append(_aligned(pair_rows(comparison)))
    parts.append("Mean ± standard error (seeds):\n" + _aligned(paper_rows(comparison)))
    if comparison.notes:
        parts.append("\n".join(f"Note: {one_line(note)}" for note in comparison.notes))
    return "\n\n".join(parts)


def _interval(estimate: BootstrapEstimate, digits: int | None = None) -> str:
    if math.isnan(estimate.low):
        return "none from one seed"
    ends = (estimate.low, estimate.high)
    return " to ".join(number(end) if digits is None else f"{end:.{digits}f}" for end in ends)


def _verdict(pair: Pair) -> str:
    if not pair.has_enough_seeds:
        return "too few seeds to tell"
    if not pair.winner and not pair.probability.low <= 0.5 <= pair.probability.high:
        return "luck could explain it; more seeds would tell"
    return f"{pair.winner} is better" if pair.winner else "these seeds show no clear difference"


def _mean(cell: Cell | None) -> str:
    if cell is None:
        return "n/a"
    mean, error, seeds = cell.values.mean(), standard_error(cell.values), len(cell.scores)
    if not 1e-6 < error < 1e15:
        return number(mean) + (f" ± {number(error)}" if seeds > 1 else "") + f" ({seeds})"
    digits = max(1 - math.floor(math.log10(error)), 0)  # Two digits of the error.
    return f"{mean:.{digits}f} ± {error:.{digits}f} ({seeds})"


def _aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(one_line, row), widths)).rstrip() for row in rows)
