"""The `eval` command."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Output, Sets, Trust, command, option, switch
from surefoot.core.errors import InputError

if TYPE_CHECKING:
    from surefoot.policy.evaluation.grid_results import GridEvaluation
    from surefoot.policy.evaluation.results import Evaluation


@command
def evaluate(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN", help="A run's folder, a policy file, random, or file.py:function."
        ),
    ],
    episodes: Annotated[str | None, option("N", "How many episodes to play.")] = None,
    steps: Annotated[str | None, option("N", "Play N steps, in place of --episodes.")] = None,
    seed: Annotated[str, option("S", "The first episode's seed; the next gets S + 1.")] = "0",
    best: common.Best = False,
    sample: Annotated[bool, switch("--sample", "Sample actions, not the greedy ones.")] = False,
    env: common.OtherEnv = None,
    baseline: Annotated[
        str | None, option("RULE|RUN", "Compare with random, file.py:function or another run.")
    ] = None,
    log: Annotated[
        str | None,
        option("LOG", "Play nothing, and estimate the reward from a log or minari:ID.", "--data"),
    ] = None,
    grid: Annotated[
        list[str] | None,
        option(
            "KEY=A,B", "Play at each of these env settings, as in env.kwargs.g=5,10. Repeatable."
        ),
    ] = None,
    out: Annotated[
        Path | None, option("FILE", "Where to draw the grid. By default, the run's grid.png.")
    ] = None,
    worst: Annotated[
        int | None, option("N", "List the N worst episodes, with commands that replay them.", min=1)
    ] = None,
    trace: Annotated[
        Path | None, option("FILE", "Write every step (.csv), or draw the first episode (.png).")
    ] = None,
    video: Annotated[Path | None, option("FILE", "Record a video, as .mp4 or .gif.")] = None,
    render: Annotated[bool, switch("--render", "Watch the episodes in a window.")] = False,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
) -> Output:
    """Evaluate a policy or a rule. It plays episodes and prints their rewards."""
    if steps is not None and (episodes is not None or worst):
        raise InputError(f"Give {'--worst' if worst else '--episodes'} or --steps, not both.")
    if log and (episodes or steps or worst):
        raise InputError("--data plays no episodes, so it takes no --episodes, --steps or --worst.")
    if out and not grid:
        raise InputError("--out is for the plot of a --grid. To draw an episode, use --trace.")
    given = common.sources(config, set_, {"eval.episodes": episodes, "eval.steps": steps})

    with common.importing():
        from surefoot.core.config.settings import parse_count
        from surefoot.policy.estimation.estimate import EvaluationFromLog
        from surefoot.policy.evaluation.grid_results import PLOT_KINDS, GridEvaluation
        from surefoot.policy.evaluation.stored import evaluate_stored
        from surefoot.policy.evaluation.worst import WorstEpisode, with_command, worst_episodes
        from surefoot.runs.output_files import file_kind
        from surefoot.training.seeds.grid import parse_grid

    if out:
        file_kind(out, PLOT_KINDS)
    axes = parse_grid(grid) if grid else None
    if episodes or worst:
        given.append({"eval.steps": None})
    who: dict[str, Any] = {"env": env, "best": best, "trust": trust, "baseline": baseline}
    shown: dict[str, Any] = {"video": video, "render": render, "trace": trace}
    result = evaluate_stored(
        run, given, seed=seed, greedy=not sample, grid=axes, data=log, **who, **shown
    )
    if isinstance(result, EvaluationFromLog):
        return {"estimate": asdict(result.estimate)}, str(result)
    data, text = (
        _grid_output(result, run, out) if isinstance(result, GridEvaluation) else _output(result)
    )
    if worst:

        def replay(episode: WorstEpisode) -> "Evaluation":
            sources = [*given, episode.settings, {"eval.episodes": 1}]
            return evaluate_stored(run, sources, seed=episode.seed, greedy=not sample, **who)

        replaced = {"episodes", "eval.episodes", "eval.steps", *(axes or ())}
        sets = [own for own in set_ or () if own.partition("=")[0].strip() not in replaced]
        words = [str(run), *_as_words(who | {"sample": sample, "config": config, "set": sets})]
        first = parse_count(seed)
        found = [
            with_command(x, words, first, replay) for x in worst_episodes(result, first, worst)
        ]
        data["worst"] = list(map(asdict, found))
        text += "\n\nThe worst episodes:\n" + "\n".join(f"  {episode}" for episode in found)
    return data, text


def _as_words(flags: dict[str, Any]) -> Iterator[str]:
    for name, given in flags.items():
        if given is True:
            yield f"--{name}"
        elif given:
            for value in given if isinstance(given, list) else [given]:
                yield from (f"--{name}", str(value))


def _grid_output(
    result: "GridEvaluation", run: Path, out: Path | None
) -> tuple[dict[str, Any], str]:
    from surefoot.policy.evaluation.grid_results import FailedCell
    from surefoot.runs.folder import RunFolder

    cells = [
        asdict(cell)
        if isinstance(cell, FailedCell)
        else {"settings": cell.settings} | _output(cell)[0]
        for cell in result.grid
    ]
    data: dict[str, Any] = {"grid": cells, "verdict": result.verdict, "plot": None}
    folder = RunFolder(run)
    if not (file := out or (folder.path / "grid.png" if folder.holds_run else None)):
        return data, f"{result}\nFor a plot, give --out FILE."
    try:
        result.plot(file)
    except InputError as error:  # The table is worth having without it.
        logging.getLogger("surefoot").warning("%s", error)
        return data, str(result)
    return data | {"plot": str(file)}, f"{result}\nThe plot is in {file}."


def _output(result: "Evaluation") -> tuple[dict[str, Any], str]:
    from surefoot.policy.evaluation import results
    from surefoot.policy.evaluation.verdicts import measures_in_words, verdicts

    centre = {"mean": result.mean, "median": result.median, "std": result.std}
    spread = {"min": min(result.returns), "max": max(result.returns)}
    figures = [f"{name} {value:.6g}" for name, value in (centre | spread).items()]
    figures += measures_in_words(result, 6)
    data: dict[str, Any] = centre | {
        "returns": result.returns,
        "lengths": result.lengths,
        "info": result.info,
        "distinct_episodes": results.distinct_episodes(result),
    }
    data |= {"baseline": asdict(result.baseline)} if result.baseline else {}
    if standings := results.standings_of(result):
        data["limits"] = {
            own.key: {"mean": own.mean, "limit": own.limit, "met": own.is_met} for own in standings
        }
    headline = f"Over {results.episodes_in_words(result)}: {', '.join(figures)}"
    return data, "\n".join([headline, *verdicts(result)])
