"""A TOML file for each algorithm: tuned settings by env id or family, and `general` ones.

Two tables are no presets. `search` is what tuning varies, and `gives_way` lists for a key of the
general preset the user's settings that rule it out.

Others lie over `general`. `short` is for a run of a few thousand steps. `contest` is for agents
that compete, with `board` on a board, or else `rival-teams` if they have several policies. `goals`
is for hindsight, where an episode was not aiming at its new goal, so that its later steps mislead;
and where, with a long horizon, a crash can cost less than the search it ends. `quick`, `by-row`,
`from-zero` and `shares` are for kinds of action. `small` is for the log of a process that has few
numbers, and `row-choices` for one whose choices follow a table.
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import merge

_FOR_ANY_ENV = {
    "general",
    "short",
    "contest",
    "board",
    "rival-teams",
    "goals",
    "quick",
    "by-row",
    "from-zero",
    "shares",
    "small",
    "row-choices",
}


@cache
def tables_of(algorithm: str) -> dict[str, dict[str, Any]]:
    """All that an algorithm's file holds."""
    files = {file.stem: file for file in Path(__file__).parent.rglob("*.toml")}
    return tomllib.loads(files[algorithm].read_text("utf-8")) if algorithm in files else {}


def presets_of(algorithm: str) -> dict[str, dict[str, Any]]:
    """Every preset of an algorithm, by env id or family, or by the kind of run."""
    tables = tables_of(algorithm)
    return {name: tables[name] for name in tables if name not in ("search", "gives_way")}


def find_preset(
    algorithm: str, env_id: str | None, family: str | None
) -> tuple[str | None, dict[str, Any]]:
    """The name and settings of the preset that applies. An env's own lies over its family's."""
    presets = presets_of(algorithm)
    name, settings = None, dict[str, Any]()
    for candidate in (family, env_id):
        if candidate is not None and candidate in presets.keys() - _FOR_ANY_ENV:
            name, settings = f"{algorithm}/{candidate}", merge(settings, presets[candidate])
    return name, settings
