"""The envs of other JAX libraries as `JaxEnv`s. Each library is imported only when it is used."""

import importlib
from collections.abc import Mapping
from typing import Any

BASE_CLASSES = {"gymnax": "Environment", "brax": "Env", "pgx": "Env"}
"""By library. `NAME_envs.py` has its `make(name, kwargs)` and its `Adapter`."""


def make_named(name: str, kwargs: Mapping[str, Any]) -> Any:
    """The env `library/name`."""
    library, _, own_name = name.partition("/")
    return _module(library).make(own_name, kwargs)


def adapted(library: str, *parts: Any) -> Any:
    """An env that the user has made."""
    return _module(library).Adapter(*parts)


def _module(library: str) -> Any:
    return importlib.import_module(f"{__package__}.{library}_envs")
