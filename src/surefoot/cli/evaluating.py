"""The `eval` command."""

from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Debug, Json, Quiet, Sets, Trust, Verbose


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or a policy file.")],
    episodes: Annotated[str | None, typer.Option(metavar="N", help="Episodes to play.")] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Or: steps to play.")] = None,
    seed: Annotated[str, typer.Option(metavar="S", help="Episode k has seed S + k.")] = "0",
    best: Annotated[bool, typer.Option("--best", help="The best policy, not the latest.")] = False,
    sample: Annotated[bool, typer.Option("--sample", help="Sample actions.")] = False,
    env: Annotated[
        str | None, typer.Option("--env", metavar="ENV", help="Another env, or your own again.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the episodes as .mp4 or .gif.")
    ] = None,
    render: Annotated[bool, typer.Option("--render", help="Watch in a window.")] = False,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Score a trained policy."""
    if episodes is not None and steps is not None:
        raise typer.BadParameter("give --episodes or --steps, not both.")
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_, **{"eval.episodes": episodes, "eval.steps": steps})

        with common.importing():
            from surefoot.policies.stored_evaluation import evaluate_stored

        result = evaluate_stored(
            run,
            [*given, {"eval.steps": None}] if episodes else given,
            env=env,
            best=best,
            trust=trust,
            seed=seed,
            greedy=not sample,
            video=video,
            render=render,
        )
    centre = {"mean": result.mean, "median": result.median, "std": result.std}
    if json:
        common.print_json(
            centre | {"returns": result.returns, "lengths": result.lengths, "info": result.info}
        )
    else:
        spread = {"min": min(result.returns), "max": max(result.returns)}
        figures = (f"{name} {value:.6g}" for name, value in (centre | spread | result.info).items())
        print(f"Over {len(result.returns)} episodes: {', '.join(figures)}")
