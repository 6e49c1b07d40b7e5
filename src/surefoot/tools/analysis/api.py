"""`surefoot.compare`."""

import os
from collections.abc import Sequence
from typing import Any

from surefoot.core.config.settings import Count, Settings
from surefoot.core.config.sources import Source, as_sources
from surefoot.core.display import Shown
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import file_kind
from surefoot.tools.analysis import comparison, report, tables, wording
from surefoot.tools.analysis.groups import Runs
from surefoot.tools.analysis.references import ReferenceScores
from surefoot.tools.analysis.scores import Scoring


class Compared(Shown, comparison.Comparison):
    """A comparison that shows as tables."""

    def to_text(self) -> str:
        return wording.as_text(self)

    def _repr_html_(self) -> str:
        return "".join(report.summary(self) + report.paper_table(self))


class _Request(Settings):
    metric: str
    mode: str | None
    last: Count | None


def compare(
    runs: Runs,
    *,
    metric: str = "reward",
    mode: str | None = None,
    reference: "ReferenceScores | None" = None,
    best: bool = False,
    last: int | None = None,
    episodes: int | str | None = None,
    env: Any = None,
    config: Source | Sequence[Source] | None = None,
    trust: bool = False,
    out: PathLike | Sequence[PathLike] | None = None,
) -> Compared:
    """Compare groups of runs, with intervals over their seeds. `to_data()` gives the figures.

    Args:
        runs: As for `surefoot.plot`. Groups are labelled by the settings in which they differ.
        metric: `reward`, `length` or a logged column.
        mode: `max` or `min`: whether higher or lower is better.
        reference: Each env's poor and good score, to normalise by: a table's file, a DataFrame,
            or `{env: (low, high)}`.
        best: Score each run's best evaluated policy, not its latest.
        last: Score this many of the last training episodes, in place of a policy.
        episodes: Evaluate each policy on this many new episodes.
        env: Another env to evaluate on, or the runs' own env again.
        config: Settings for that evaluation.
        trust: Whether your own code that the runs name may run.
        out: Files to write: a report (.html), a table (.csv, .md, .tex), or a figure of IQMs and
            performance profiles (.pdf, .svg, .png).
    """
    asked = _Request.parse({"metric": metric, "mode": mode, "last": last})
    sources = [*filter(None, as_sources(config))]
    if episodes is not None:
        sources.append({"eval.episodes": episodes, "eval.steps": None})
    scoring = Scoring(
        metric=asked.metric, best=best, last=asked.last, sources=sources, env=env, trust=trust
    )
    files = [out] if isinstance(out, str | os.PathLike) else list(out or ())
    for file in files:  # One of an unknown kind is refused before any work is done for it.
        file_kind(file, tables.KINDS)
    result = Compared(**vars(comparison.compare(runs, scoring, asked.mode, reference)))
    for file in files:
        tables.write_output(result, file)
    return result
