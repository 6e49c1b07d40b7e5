"""The commands around training: `check`, `tune` and `export`."""

import json as json_module
import sys
from pathlib import Path
from typing import Annotated

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Debug, Json, Quiet, Sets, Trust, Verbose


def check(
    env: common.EnvName = None,
    steps: Annotated[str, typer.Option(metavar="N", help="Random steps to take.")] = "2000",
    seed: Annotated[str | None, typer.Option(metavar="S", help="Seeds env and actions.")] = None,
    config: Configs = None,
    set_: Sets = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Say whether an env is fit to train on, and with what."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_, seed=seed)

        from surefoot.checking.check import check_env

        report = check_env(env, given, steps)
    if json:
        common.print_json(report.to_data())
    else:
        print(report.to_text(with_notes=not quiet))
    if report.errors:
        print(f"Error: {report.errors[0].message}", file=sys.stderr)
        raise typer.Exit(2)


def tune(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    trials: Annotated[str, typer.Option(metavar="N", help="Trials in all.")] = "20",
    steps: Annotated[str | None, typer.Option(metavar="N", help="Env steps of each run.")] = None,
    seed: Annotated[str | None, typer.Option(metavar="S", help="The first seed.")] = None,
    trial_seeds: Annotated[str, typer.Option(metavar="N", help="Runs in each trial.")] = "2",
    final_seeds: Annotated[
        str, typer.Option(metavar="N", help="Fresh runs that score the winner.")
    ] = "3",
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="reward, length, is_success or a key in log.info."),
    ] = None,
    minimize: Annotated[bool, typer.Option("--minimize", help="Less of it is better.")] = False,
    space: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What to search, in place of the usual.")
    ] = None,
    show_space: Annotated[
        bool, typer.Option("--show-space", help="Print what would be searched, and stop.")
    ] = False,
    no_prune: Annotated[bool, typer.Option("--no-prune", help="Finish every trial.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The study's folder. Default: under runs/.")
    ] = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Search for better settings. The same command carries on a stopped search."""
    with common.running(verbose=verbose, debug=debug):
        judged_by = {"eval.metric": metric, "eval.mode": "min" if minimize else None}
        *files, fixed = common.sources(config, set_, steps=steps, seed=seed, **judged_by)

        from surefoot.tuning.search_loop import Effort, run_search
        from surefoot.tuning.trials import Search

        sizes = {"trials": trials, "trial_seeds": trial_seeds, "final_seeds": final_seeds}
        effort = Effort.parse(sizes | {"prune": not no_prune})
        search = Search(algorithm, env, files, fixed, space, preset=not no_preset)
        result = None if show_space else run_search(search, effort, out, progress=not quiet)
    if result is None:
        print(json_module.dumps(search.space_data(), indent=None if json else 2))
    elif json:
        common.print_json(result.to_data())
    else:
        print(result.to_text())


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or a policy file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
    best: Annotated[bool, typer.Option("--best", help="The best policy, not the latest.")] = False,
    mask: Annotated[
        bool | None,
        typer.Option("--mask/--no-mask", help="Take an action mask. Default: as the env needs."),
    ] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Write a policy as an ONNX model, which runs without Surefoot or JAX."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_)

        from surefoot.exporting.export import export_stored

        result = export_stored(run, out, given, best=best, trust=trust, mask=mask)
    if json:
        common.print_json(result.to_data())
    elif not quiet:
        print(result.to_text())
