"""The commands that read runs: `plot` and `compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Debug, Json, Quiet, Sets, Trust, Verbose

Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")]


def plot(
    runs: Runs,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file. Default: plot.png.")
    ] = Path("plot.png"),
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="reward, eval or a logged column; a panel for each."),
    ] = None,
    x: Annotated[
        str, typer.Option("--x", metavar="AXIS", help="steps, episodes or seconds.")
    ] = "steps",
    window: Annotated[
        int | None, typer.Option(metavar="N", help="Rows in the moving average. 1: none.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The figure's title.")] = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Draw learning curves. Several seeds become a line with a confidence band."""
    with common.running(verbose=verbose, debug=debug):
        from surefoot.analysis import plots

        plots.plot(runs, metric=metric or "reward", x=x, window=window, title=title, out=out)
    if not quiet:
        print(f"Wrote {out}", file=sys.stderr)
    if json:
        common.print_json({"out": out})


def compare(
    runs: Runs,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A report (.html) or table (.csv, .md, .tex); repeats."),
    ] = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="reward, length, a measure or a statistic.")
    ] = "reward",
    mode: Annotated[
        str | None, typer.Option(metavar="max|min", help="Whether more or less is better.")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="The best policy, not the final.")] = False,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Or: the last N training episodes.")
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="N", help="Evaluate afresh, on N episodes.")
    ] = None,
    env: Annotated[
        str | None, typer.Option("--env", metavar="ENV", help="Another env, or your own again.")
    ] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Say which group of runs is better, and how sure that is."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_, **{"eval.episodes": episodes})

        from surefoot.analysis import comparison, tables, wording
        from surefoot.analysis.scores import Scoring

        scoring = Scoring(
            metric=metric,
            best=best,
            last=last,
            sources=[*filter(None, given), *([{"eval.steps": None}] if episodes else [])],
            env=env,
            trust=trust,
        )
        for file in out or ():
            tables.check_output(file)
        result = comparison.compare(runs, scoring, mode)
        for file in out or ():
            tables.write_output(result, file)
            if not quiet:
                print(f"Wrote {file}")
    if json:
        common.print_json(result.to_data())
    else:
        print(wording.as_text(result))
