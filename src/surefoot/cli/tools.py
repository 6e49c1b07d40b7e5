"""The commands around training: `check`, `tune`, `explain` and `export`."""

import json as json_module
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import (
    Configs,
    Debug,
    Json,
    Output,
    Quiet,
    Sets,
    Trust,
    Verbose,
    command,
    option,
    switch,
)
from surefoot.core.processes.terminal import say


def check(
    env: common.EnvName = None,
    steps: Annotated[str, option("N", "How many steps of random actions to take.")] = "2000",
    seed: Annotated[str | None, option("S", "The seed of the env and of the actions.")] = None,
    config: Configs = None,
    set_: Sets = None,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Check an env for common mistakes. It also lists the algorithms that fit."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_, {"seed": seed})

        from surefoot.tools.checking.check import check

        report = check(env, steps, config=given)
    if json:
        common.print_json(report.to_data())
    else:
        print(report.to_text(with_notes=not quiet))
    if report.errors:
        say(f"Error: {report.errors[0].message}")
        raise typer.Exit(2)


@command
def tune(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    trials: Annotated[str, option("N", "How many combinations of settings to try.")] = "20",
    steps: common.Steps = None,
    seed: Annotated[str | None, option("S", "The seed of each trial's first run.")] = None,
    trial_seeds: Annotated[str, option("N", "Runs in each trial, each with its own seed.")] = "2",
    final_seeds: Annotated[str, option("N", "Runs on new seeds that score the winner.")] = "3",
    metric: Annotated[
        str | None,
        option("NAME", "What to optimise: reward, length, is_success or a log.info key."),
    ] = None,
    minimize: Annotated[bool, switch("--minimize", "A lower metric is better.")] = False,
    space: Annotated[Path | None, option("FILE", "Your own search space, from a file.")] = None,
    show_space: Annotated[bool, switch("--show-space", "Print the search space and exit.")] = False,
    no_prune: Annotated[bool, switch("--no-prune", "Never stop a poor trial early.")] = False,
    out: Annotated[Path | None, option("DIR", "The search's folder. Default: in runs/.")] = None,
    ray: Annotated[str | None, option("ADDRESS", "Run trials on Ray: local or a cluster.")] = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    json: bool = False,
    quiet: bool = False,
) -> Output:
    """Tune hyperparameters. Run the same command again to resume a stopped search."""
    flags = {"steps": steps, "seed": seed, "ray": ray}
    flags |= {"eval.metric": metric, "eval.mode": "min" if minimize else None}
    *files, fixed = common.sources(config, set_, flags)

    with common.importing():
        from surefoot.tools.tuning.api import run_search
        from surefoot.tools.tuning.search import Effort, Search

    sizes = {"trials": trials, "trial_seeds": trial_seeds, "final_seeds": final_seeds}
    effort = Effort.parse(sizes | {"prune": not no_prune})
    search = Search(algorithm, env, files, fixed, space, preset=not no_preset)
    if show_space:
        return None, json_module.dumps(search.space_data(), indent=None if json else 2)
    result = run_search(search, effort, out, progress=not quiet)
    return result.to_data(), result.to_text()


@command
def explain(
    run: common.PolicyPath,
    out: Annotated[
        Path | None, option("DIR", "Where the page and the rule go. Default: RUN/explanation.")
    ] = None,
    baseline: Annotated[
        str | None, option("RULE", "Compare with random or file.py:function. Default: the run's.")
    ] = None,
    steps: Annotated[
        str | None, option("N", "About how many steps to play. Default: 200k; fewer if slow.")
    ] = None,
    best: common.Best = False,
    env: common.OtherEnv = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
) -> Output:
    """Explain a policy. It finds the inputs that matter, and writes a short rule and a page."""
    given = common.sources(config, set_)
    common.use_cpu_only()

    with common.importing():
        from surefoot.tools.explaining.api import explain

    options: dict[str, Any] = {"out": out, "baseline": baseline, "steps": steps, "best": best}
    result = explain(run, env, trust=trust, config=given, **options)
    return result.to_data(), result.to_text()


@command
def export(
    run: common.PolicyPath,
    out: Annotated[Path, option("FILE", "The file to write: NAME.onnx, or NAME.c for C99.")],
    best: common.Best = False,
    mask: Annotated[
        bool | None,
        switch(
            "--mask/--no-mask", "Give the model an action mask input. Default: as the env needs."
        ),
    ] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    quiet: bool = False,
) -> Output:
    """Write a policy as ONNX or C, to run without Surefoot or JAX."""
    given = common.sources(config, set_)
    common.use_cpu_only()

    from surefoot.tools.exporting.export import export

    result = export(run, out, config=given, best=best, trust=trust, mask=mask)
    return result.to_data(), "" if quiet else result.to_text()
