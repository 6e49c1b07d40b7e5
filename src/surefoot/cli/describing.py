"""The commands that only print: `config` and `list`."""

import json as json_module
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from surefoot.cli import common
from surefoot.cli.common import Configs, Sets
from surefoot.cli.flags import command, option, switch
from surefoot.core.errors import one_line
from surefoot.core.processes.terminal import say

if TYPE_CHECKING:
    from surefoot.settings.schema import RunSettings


@command
def config(
    algorithm: common.AlgorithmName = None,
    env: common.EnvName = None,
    no_preset: common.NoPreset = False,
    config: Configs = None,
    set_: Sets = None,
    schema: Annotated[bool, switch("--schema", "Print the settings' JSON Schema instead.")] = False,
    from_zoo: Annotated[
        Path | None, option("FILE", "Convert the env's entry in an RL Zoo file, such as ppo.yml.")
    ] = None,
    json: bool = False,
) -> tuple[Any, str]:
    """Print the settings that `train` would use. --config reads them back."""
    given = common.sources(config, set_)

    from surefoot.settings.reference import json_schema
    from surefoot.settings.resolving import resolve
    from surefoot.training.build import completed

    if from_zoo:
        settings = _from_zoo(from_zoo, algorithm, env, given)
    else:
        resolved = partial(resolve, algorithm, env, given, preset=not no_preset)
        settings = resolved().settings
        if not schema:
            settings, kinds = completed(settings)
            if kinds:
                settings, _ = completed(resolved(kinds=kinds).settings)
    data = json_schema(type(settings.algorithm)) if schema else settings.to_data()
    return None, json_module.dumps(data, indent=None if json else 2)


def _from_zoo(
    file: Path, algorithm: str | None, env: str | None, given: list[Any]
) -> "RunSettings":
    from surefoot.settings.resolving import resolve
    from surefoot.tools.zoo.conversion import convert

    converted = convert(file, algorithm, env)
    settings = resolve(None, env, [converted.settings, *given], preset=False).settings
    ending = "These have no equivalent:" if converted.notes else "All of it has an equivalent."
    say(f"Converted the entry '{converted.entry}' of {file}. {ending}")
    for note in converted.notes:
        say(f"  {one_line(note)}")
    return settings


@command
def list_algorithms() -> tuple[Any, str]:
    """List the algorithms, what each supports, and their presets."""
    from surefoot.settings.reference import support_matrix, support_table

    matrix = support_matrix()
    presets = (f"  {name}: {', '.join(row['presets']) or 'none'}" for name, row in matrix.items())
    return {"algorithms": matrix}, "\n".join([support_table(matrix), "", "Presets:", *presets])
