"""The commands that train: `train` and `resume`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Output, Sets, Trust, command, option, switch


@command
def train(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    steps: common.Steps = None,
    time_: Annotated[
        str | None, option("TIME", "How long to train: 90, 2m or 1.5h.", "--time")
    ] = None,
    calls: Annotated[
        str | None, option("N", "Call the env's step at most N times, evaluation included.")
    ] = None,
    baseline: Annotated[
        str | None, option("RULE", "Compare with random, or file.py:function of (obs, info).")
    ] = None,
    improve: Annotated[
        str | None, option("RULE", "Start as file.py:function of (obs, info), and correct it.")
    ] = None,
    data: Annotated[
        str | None, option("SOURCE", "Learn from a log's file, minari:ID, a rule or a run.")
    ] = None,
    seed: Annotated[str | None, option("S", "The random seed. Default: 0.")] = None,
    seeds: Annotated[str | None, option("0-9", "Train a run for each seed, in OUT/seed-N.")] = None,
    grid: Annotated[
        list[str] | None,
        option("KEY=A,B", "Train with each of these values. Repeat for every combination."),
    ] = None,
    out: Annotated[Path | None, option("DIR", "The run's folder. Default: new, in runs/.")] = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    load: Annotated[Path | None, option("RUN", "Fine-tune a run's or a file's policy.")] = None,
    resume: Annotated[bool, switch("--resume", "Resume if --out already holds this run.")] = False,
    render: Annotated[bool, switch("--render", "Watch the first env in a window.")] = False,
    workers: Annotated[str | None, option("N", "Step the envs in N worker processes.")] = None,
    ray: Annotated[
        str | None,
        option("ADDRESS", "Run the trials, or else the workers, on Ray: local, auto or HOST:PORT."),
    ] = None,
    trust: Trust = False,
    quiet: bool = False,
) -> Output:
    """Train an agent. Its policy, logs and checkpoints are saved in a folder.

    With no ALGORITHM, or with auto, a few recipes race, and the winner gets the rest of the time.
    """
    began = time.monotonic()
    flags = {"steps": steps, "max_seconds": time_, "max_calls": calls, "seed": seed}
    flags |= {"eval.baseline": baseline, "improve": improve, "data.source": data}
    given = common.sources(config, set_, flags | {"workers": workers, "ray": ray})

    with common.importing():
        from surefoot.runs.curve import start_drawer

        if not (seeds or grid or workers or ray):
            start_drawer()
        from surefoot.training.auto.arguments import algorithm_and_env, means_auto
        from surefoot.training.launch import Launch
        from surefoot.training.start import new_folder, start_run

    algorithm, env = algorithm_and_env(algorithm, env)
    launch = Launch(env=env, progress=not quiet, trust=trust, render=render, began=began)
    options: dict[str, Any] = {"preset": not no_preset, "resume": resume}
    is_auto = means_auto(algorithm, given, load)
    if seeds is not None or grid:
        from surefoot.training.seeds.grid import parse_grid
        from surefoot.training.seeds.group import train_group

        axes = parse_grid(grid or ())
        name = "auto" if is_auto and "algorithm" not in axes else algorithm
        options |= {"grid": axes, "load": load, "resume": resume or bool(grid and out)}
        return train_group(name, given, launch, seeds, out, **options).totals, ""
    options["out"] = out or new_folder
    if not is_auto:
        return start_run(algorithm, given, launch, load=load, **options).summary(), ""
    from surefoot.training.auto.start import start_auto

    return start_auto(given, launch, **options).summary(), ""


@command
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one of runs.")],
    steps: Annotated[str | None, option("N", "Train until the run has N steps in total.")] = None,
    time_: Annotated[str | None, option("TIME", "Train for this much longer.", "--time")] = None,
    calls: Annotated[str | None, option("N", "Train until it has used N calls in total.")] = None,
    baseline: Annotated[str | None, option("RULE", "Name the run's baseline again.")] = None,
    improve: Annotated[str | None, option("RULE", "Name the rule that it improves again.")] = None,
    env: Annotated[str | None, option("ENV", "Name the run's own env again.", "--env")] = None,
    workers: Annotated[str | None, option("N", "Go on with N worker processes.")] = None,
    ray: Annotated[
        str | None, option("ADDRESS", "Go on with the trials or the workers on Ray.")
    ] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    quiet: bool = False,
) -> Output:
    """Resume a stopped run, or train a finished one for longer."""
    began = time.monotonic()
    flags = {"steps": steps, "max_seconds": time_, "max_calls": calls}
    flags |= {"eval.baseline": baseline, "improve": improve, "workers": workers, "ray": ray}
    given = common.sources(config, set_, flags)

    with common.importing():
        from surefoot.training.auto.start import resume_auto
        from surefoot.training.launch import Launch
        from surefoot.training.seeds.group import is_group, resume_group

    launch = Launch(env=env, progress=not quiet, trust=trust, began=began)
    if is_group(run):
        return resume_group(run, given, launch), ""
    return resume_auto(run, given, launch).summary(), ""
