"""The commands that read runs: `plot`, `compare` and `diagnose`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Output, Sets, Trust, command, option
from surefoot.core.processes.terminal import say

Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")]
Reference = Annotated[
    Path | None, option("FILE", "Normalise by a table with the columns env, low and high.")
]


@command
def plot(
    runs: Runs,
    out: Annotated[Path, option("FILE", "The .png, .svg or .pdf file to write.")] = Path(
        "plot.png"
    ),
    metric: Annotated[
        list[str] | None,
        option("NAME", "What to draw: reward, eval or any logged column. Repeat for more panels."),
    ] = None,
    x: Annotated[str, option("AXIS", "The x axis: steps, episodes or seconds.", "--x")] = "steps",
    window: Annotated[int | None, option("N", "Smooth over N log rows; 1 turns it off.")] = None,
    reference: Reference = None,
    title: Annotated[str | None, option("TEXT", "A title above the figure.")] = None,
    quiet: bool = False,
) -> Output:
    """Draw learning curves. Several seeds become a line with a confidence band."""
    from surefoot.tools.analysis import plots

    plots.plot(
        runs,
        metric=metric or "reward",
        x=x,
        window=window,
        reference=reference,
        title=title,
        out=out,
    )
    if not quiet:
        say(f"Wrote {out}")
    return {"out": out}, ""


@command
def compare(
    runs: Runs,
    out: Annotated[
        list[Path] | None,
        option(
            "FILE",
            "Write a report (.html), a table (.csv, .md, .tex), or a figure of IQMs and "
            "performance profiles (.pdf, .svg, .png). Repeat for several.",
        ),
    ] = None,
    metric: Annotated[str, option("NAME", "Compare reward, length or a logged column.")] = "reward",
    mode: Annotated[str | None, option("max|min", "Whether higher or lower is better.")] = None,
    reference: Reference = None,
    best: common.Best = False,
    last: Annotated[int | None, option("N", "Score the last N training episodes.", min=1)] = None,
    episodes: Annotated[str | None, option("N", "Evaluate each policy on N new episodes.")] = None,
    env: common.OtherEnv = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    quiet: bool = False,
) -> Output:
    """Compare groups of runs, with confidence intervals."""
    given = common.sources(config, set_, {"eval.episodes": episodes})

    from surefoot.tools.analysis import api

    scoring: dict[str, Any] = {"metric": metric, "mode": mode, "best": best, "last": last}
    scoring |= {"episodes": episodes, "env": env, "config": given, "trust": trust}
    result = api.compare(runs, **scoring, reference=reference, out=out)
    for file in () if quiet else out or ():
        say(f"Wrote {file}")
    return result.to_data(), result.to_text()


@command
def diagnose(run: common.RunPath) -> Output:
    """Say what went wrong in a run, and which settings to change."""
    from surefoot.tools.checking.diagnose import diagnose

    found = diagnose(run)
    return found.to_data(), found.to_text()
