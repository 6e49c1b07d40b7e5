"""The commands that only tell: `config` and `list`."""

import json as json_module
from typing import Annotated

import typer

from surefoot.cli import common
from surefoot.cli.common import Configs, Debug, Json, Quiet, Sets, Verbose


def config(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of the settings instead.")
    ] = False,
    json: Json = False,
    quiet: Quiet = False,
    verbose: Verbose = False,
    debug: Debug = False,
) -> None:
    """Print the settings that `train` would use, in a form that --config reads."""
    with common.running(verbose=verbose, debug=debug):
        given = common.sources(config, set_)

        from surefoot.settings.reference import json_schema
        from surefoot.settings.resolving import resolve
        from surefoot.training.build import completed

        settings = resolve(algorithm, env, given, preset=not no_preset).settings
        data = json_schema(type(settings.algorithm)) if schema else completed(settings).to_data()
    print(json_module.dumps(data, indent=None if json else 2))


def list_algorithms(
    json: Json = False, quiet: Quiet = False, verbose: Verbose = False, debug: Debug = False
) -> None:
    """List the algorithms, what each supports, and their presets."""
    with common.running(verbose=verbose, debug=debug):
        from surefoot.settings.reference import support_matrix, support_table

        matrix = support_matrix()
    if json:
        common.print_json({"algorithms": matrix})
    else:
        print(support_table(matrix))
        print("\nPresets:")
        for name, row in matrix.items():
            print(f"  {name}: {', '.join(row['presets']) or 'none'}")
