"""The one check that keeps someone else's run from running code that the user has not named."""

from collections.abc import Collection, Mapping
from typing import Any

from surefoot.config.merging import flatten
from surefoot.envs.source import is_users_code
from surefoot.envs.wrapper_list import foreign_wrappers
from surefoot.errors import InputError

# For each setting that can name code: its role, how to name it again, and the code in a value.
_CODE: dict[str, tuple[str, str, Any]] = {
    "algorithm.name": ("algorithm", "--set algorithm.name=...", lambda v: [v] * (":" in str(v))),
    "network.custom": ("network", "--set network.custom=...", lambda name: [name]),
    "env.id": ("env", "ENV or --env", lambda name: [name] * is_users_code(name)),
    "env.wrappers": ("wrappers", "--set wrappers=...", foreign_wrappers),
}


def check_trust(stored: Mapping[str, Any], named: Collection[str], trust: bool) -> None:
    """Refuse stored settings that name code, except at the dotted keys that the user `named`."""
    values = {} if trust else flatten(stored)
    for key, (role, flag, code_in) in _CODE.items():
        if key not in named and values.get(key) and (names := code_in(values[key])):
            raise InputError(
                f"The stored settings name the {role.removesuffix('s')} '{names[0]}', and loading "
                "it would run that code. If you trust it, pass trust=True (--trust), or name it "
                f"again with {role}= ({flag})."
            )
