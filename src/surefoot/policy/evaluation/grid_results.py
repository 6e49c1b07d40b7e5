"""What a grid of evaluations found: as a table, a sentence and a plot."""

import io
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from surefoot.core.display import Shown
from surefoot.core.errors import one_line
from surefoot.envs.arguments import Arguments
from surefoot.policy.evaluation.results import (
    Evaluation,
    criteria_of,
    differences,
    episodes_in_words,
    excess_of,
    headline_metric,
    metrics,
)
from surefoot.policy.evaluation.verdicts import has_interval, measures_in_words, standing
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import file_kind, write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_KINDS = ("png", "svg", "pdf")
_MOST_LISTED, _MOST_IN_A_LEGEND = 6, 10


@dataclass(frozen=True)
class FailedCell:
    """A cell of a grid that could not be played, and why."""

    settings: dict[str, Any]
    error: str
    mean: float = math.nan
    baseline: None = None


@dataclass(frozen=True, repr=False)
class GridEvaluation(Shown, Evaluation):
    """An evaluation for each cell of a grid. Its own episodes are all of theirs together."""

    grid: list[Evaluation | FailedCell] = field(default_factory=list)

    @property
    def played(self) -> list[Evaluation]:
        """The cells that did not fail."""
        return [cell for cell in self.grid if isinstance(cell, Evaluation)]

    @property
    def verdict(self) -> str:
        """Where the policy is ahead of its baseline, as far as these cells show."""
        return " ".join(_sentences(self.played, len(self.grid)))

    def to_text(self) -> str:
        """The table, the reason for each failure, and the verdict."""
        rows = [_row(cell) for cell in self.played]
        columns = [[key, *(row.get(key, "") for row in rows)] for key in rows[0]]
        widths = [max(map(len, column)) for column in columns]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True)]
        for cell in self.grid:
            if isinstance(cell, FailedCell):
                lines.append(f"Failed at {in_words(cell.settings)}: {one_line(cell.error)}")
        return "\n".join([*lines, "", self.verdict])

    def plot(self, out: PathLike | None = None) -> "Figure":
        """Draw the scores, and any lead, over the first key. `out`: a .png, .svg or .pdf file."""
        kind = None if out is None else file_kind(out, PLOT_KINDS)
        figure = _draw(self.played)
        if out is not None:
            figure.savefig(content := io.BytesIO(), format=kind, dpi=150)
            write_file(out, content.getvalue())
        return figure


def _labels(settings: Mapping[str, Any]) -> dict[str, str]:
    """Each key without its section, and its value, as short text."""
    return {
        one_line(key.removeprefix("env.").removeprefix("kwargs.")): one_line(
            f"{value:.10g}" if isinstance(value, float) else f"{value!s:.60}"
        )
        for key, value in Arguments(settings).plain.items()
    }


def in_words(settings: Mapping[str, Any]) -> str:
    """A cell's settings, such as `fouling=1.3 feed=50`."""
    return " ".join(f"{key}={value}" for key, value in _labels(settings).items())


def _scores(cell: Evaluation) -> tuple[str, float]:
    """What the policy is judged by, and its mean."""
    metric = headline_metric(cell) if cell.baseline else criteria_of(cell).metric
    metric = metric if metric in metrics(cell) else "reward"
    return metric, metrics(cell)[metric]


def _row(cell: Evaluation) -> dict[str, str]:
    metric, mean = _scores(cell)
    # The space keeps a user's key apart from the table's own headings.
    row = {f" {key}": value for key, value in _labels(cell.settings).items()}
    row[metric] = f"{mean:.6g}"
    if cell.baseline:
        own = differences(cell)[metric]
        share = f" ({own.difference / abs(own.mean):+.1%})" if own.mean else ""
        row |= {"baseline": f"{own.mean:.6g}", "difference": f"{own.difference:+.4g}{share}"}
        row["95% interval"] = f"{own.low:+.4g} to {own.high:+.4g}" if has_interval(own) else "none"
        row["verdict"] = standing(cell)
    else:
        row |= {"reward's std": f"{cell.std:.4g}", "lowest": f"{min(cell.returns):.6g}"}
    if measures := measures_in_words(cell, 4):
        row["measures"] = ", ".join(measures)
    return row


def _where(cells: Sequence[Evaluation]) -> str:
    """The cells' settings in words, or their number if that would be hard to read."""
    if len(cells) == 1 or (len(cells) <= _MOST_LISTED and len(cells[0].settings) == 1):
        values = (value for cell in cells[1:] for value in _labels(cell.settings).values())
        return f"at {', '.join([in_words(cells[0].settings), *values])}"
    return f"in {len(cells)} cells"


def _sentences(played: Sequence[Evaluation], n_cells: int) -> Iterator[str]:
    if played[0].baseline:
        by_standing = defaultdict(list)
        for cell in played:
            by_standing[standing(cell)].append(cell)
        found = (f"{word} {_where(cells)}" for word, cells in by_standing.items())
        yield f"Against the baseline, the policy is {'; '.join(found)}."
        yield from _ends_of_the_lead(played)
    else:
        yield "To see where the policy's lead ends, give a baseline."
    if broken := [cell for cell in played if excess_of(cell)]:
        yield f"It breaks a limit {_where(broken)}."
    if len(played) > 1 and all(cell.returns == played[0].returns for cell in played):
        yield "Its rewards were the same in every cell, so check that the env uses these settings."
    if len(played) < n_cells:
        yield f"{n_cells - len(played)} of the {n_cells} cells failed."
    fewest = min(played, key=lambda cell: len(cell.returns))
    yield f"This rests on {episodes_in_words(fewest)} a cell, and says nothing of other values."


def _ends_of_the_lead(played: Sequence[Evaluation]) -> Iterator[str]:
    """Where the lead ends: between a cell that is ahead and the nearest that clearly is not."""
    if not _is_numeric(played):
        return
    ends = []
    for others, line in _lines(played).items():
        decided = [cell for cell in line if standing(cell) != "too close to tell"]
        for pair in itertools.pairwise(decided):
            if [*map(standing, pair)].count("ahead") == 1:
                (key, low), (_, high) = (next(iter(_labels(x.settings).items())) for x in pair)
                ends.append(f"between {key}={low} and {high}{f' with {others}' if others else ''}")
    if 0 < len(ends) <= _MOST_LISTED:
        yield f"Its lead ends somewhere {', and '.join(ends)}."


def _first_value(cell: Evaluation) -> Any:
    return next(iter(cell.settings.values()))


def _is_numeric(played: Sequence[Evaluation]) -> bool:
    values = list(map(_first_value, played))
    return all(isinstance(x, Real) and not isinstance(x, bool) and math.isfinite(x) for x in values)


def _lines(played: Sequence[Evaluation]) -> dict[str, list[Evaluation]]:
    """The cells along the first key, for each combination of the other keys."""
    lines = defaultdict(list)
    for cell in sorted(played, key=_first_value) if _is_numeric(played) else played:
        lines[in_words(dict([*cell.settings.items()][1:]))].append(cell)
    return lines


def _draw(played: Sequence[Evaluation]) -> "Figure":
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    metric, _ = _scores(played[0])
    key, *_ = _labels(played[0].settings)
    has_baseline = played[0].baseline is not None
    lines, is_numeric = _lines(played), _is_numeric(played)
    handles, labels = [], []
    with rc_context({"text.parse_math": False, "text.usetex": False}):  # Names are users' text.
        figure = Figure(figsize=(7.5, 6 if has_baseline else 3.6), layout="constrained")
        panels = figure.subplots(2 if has_baseline else 1, sharex=True, squeeze=False).ravel()
        for number, (others, line) in enumerate(lines.items()):
            x = [_first_value(c) if is_numeric else _labels(c.settings)[key] for c in line]
            style: dict[str, Any] = {"color": f"C{number}", "ls": "-" if is_numeric else "none"}
            handles += panels[0].plot(x, [_scores(cell)[1] for cell in line], "o", **style)
            labels.append(others or "policy")
            if has_baseline:
                gaps = [differences(cell)[metric] for cell in line]
                dashed = style | {"ls": "--" if is_numeric else "none", "mfc": "white"}
                panels[0].plot(x, [gap.mean for gap in gaps], "s", **dashed)
                panels[1].plot(x, [gap.difference for gap in gaps], "o", **style)
                ends = [gap.low for gap in gaps], [gap.high for gap in gaps]
                panels[1].vlines(x, *ends, color=style["color"], linewidth=5, alpha=0.35)
        if has_baseline:
            handles += panels[0].plot([], [], "s--", color="0.4", mfc="white")
            labels.append("baseline")
            panels[1].axhline(0, color="0.4", linewidth=1)
            panels[1].set_ylabel("policy less baseline\n(95% interval)")
        panels[0].set_ylabel(one_line(metric))
        panels[-1].set_xlabel(key)
        for axes in panels:
            axes.grid(alpha=0.3)
        if len(lines) <= _MOST_IN_A_LEGEND:
            figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
        figure.draw_without_rendering()  # Ticks' labels are made only now.
    return figure
