"""The commands that only tell: `config` and `list`."""

import json as json_module
from typing import Annotated, Any

from surefoot.cli import common
from surefoot.cli.common import Configs, Sets
from surefoot.cli.flags import command, switch


@command
def config(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    schema: Annotated[bool, switch("--schema", "Print the settings' JSON Schema instead.")] = False,
    json: bool = False,
) -> tuple[Any, str]:
    """Print the settings that `train` would use, in a form that --config reads."""
    given = common.sources(config, set_)

    from surefoot.settings.reference import json_schema
    from surefoot.settings.resolving import resolve
    from surefoot.training.build import completed

    settings = resolve(algorithm, env, given, preset=not no_preset).settings
    data = json_schema(type(settings.algorithm)) if schema else completed(settings).to_data()
    return None, json_module.dumps(data, indent=None if json else 2)


@command
def list_algorithms() -> tuple[Any, str]:
    """List the algorithms, what each supports, and their presets."""
    from surefoot.settings.reference import support_matrix, support_table

    matrix = support_matrix()
    presets = (f"  {name}: {', '.join(row['presets']) or 'none'}" for name, row in matrix.items())
    return {"algorithms": matrix}, "\n".join([support_table(matrix), "", "Presets:", *presets])
