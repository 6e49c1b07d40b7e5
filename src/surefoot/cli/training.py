"""The commands that train: `train` and `resume`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Debug, Json, Quiet, Sets, Trust, Verbose


def train(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Env steps, such as 1e6.")] = None,
    seed: Annotated[str | None, typer.Option(metavar="S", help="The run's seed.")] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="0-9", help="Train a run for each, into OUT/seed-N.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. Default: under runs/.")
    ] = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    load: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this run's or file's policy.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on if --out already holds this run.")
    ] = False,
    render: Annotated[bool, typer.Option("--render", help="Watch the first env train.")] = False,
    workers: Annotated[
        str | None, typer.Option(metavar="N", help="Processes that step the envs.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run workers on Ray: local or a cluster.")
    ] = None,
    trust: Trust = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Train an agent."""
    with common.running(verbose=verbose, debug=debug):
        flags = {"steps": steps, "seed": seed, "workers": workers, "ray": ray}
        given = common.sources(config, set_, **flags)

        with common.importing():
            from surefoot.training.seeds.group import train_seeds
            from surefoot.training.start import Launch, new_folder, start_run

        launch = Launch(env=env, progress=not quiet, trust=trust, render=render)
        options: dict[str, Any] = {"preset": not no_preset, "load": load, "resume": resume}
        if seeds is None:
            result = start_run(algorithm, given, launch, out=out or new_folder, **options).summary()
        else:
            result = train_seeds(algorithm, given, launch, seeds, out, **options)
    if json:
        common.print_json(result)


def resume(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run's folder, or a folder of runs.")
    ],
    steps: Annotated[str | None, typer.Option(metavar="N", help="A new total of steps.")] = None,
    env: Annotated[
        str | None, typer.Option("--env", metavar="ENV", help="Your own env, named again.")
    ] = None,
    config: Configs = None,
    set_: Sets = None,
    trust: Trust = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Carry on a stopped run, or extend a finished one."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_, steps=steps)

        with common.importing():
            from surefoot.training.seeds.group import is_group, resume_group
            from surefoot.training.start import Launch, resume_run

        launch = Launch(env=env, progress=not quiet, trust=trust)
        if is_group(run):
            result = resume_group(run, given, launch)
        else:
            result = resume_run(run, given, launch).summary()
    if json:
        common.print_json(result)
