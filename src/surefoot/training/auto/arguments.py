"""Telling from `train`'s arguments whether `auto` is meant, and what the env is."""

import re
from collections.abc import Sequence
from typing import Any

from surefoot.algorithms.registry import AUTO
from surefoot.core.config.sources import Source
from surefoot.core.naming.classes import import_module
from surefoot.envs.kinds import has_env_methods, is_jax_env
from surefoot.envs.making.names import is_registered
from surefoot.kit import Algorithm
from surefoot.settings.resolving import AlgorithmSpec, named_algorithm, spelled_out


def algorithm_and_env(first: Any, second: Any) -> tuple[Any, Any]:
    """The algorithm and the env among `train`'s first arguments, where an env may come first."""
    return (None, first) if second is None and _is_env(first) else (first, second)


def _is_env(given: object) -> bool:
    if isinstance(given, str):
        source, colon, name = given.rpartition(":")
        if re.search(r"/|-v\d+$", name) or not colon:
            return re.search(r"/|-v\d+$", name) is not None or is_registered(name)
        given = import_module(source, "algorithm or env")
        for part in name.split("."):
            given = getattr(given, part, None)
        if given is None:  # An id that the module registers, or a misspelling of either.
            return is_registered(name)
    if isinstance(given, Algorithm) or (isinstance(given, type) and issubclass(given, Algorithm)):
        return False
    return callable(given) or has_env_methods(given) or is_jax_env(given)


def means_auto(algorithm: AlgorithmSpec, sources: Sequence[Source], load: object) -> bool:
    """Whether to race. With a policy to load, an algorithm that is left out is that policy's."""
    name = algorithm or named_algorithm([*map(spelled_out, sources)]) or AUTO
    return load is None and isinstance(name, str) and name.lower() == AUTO
