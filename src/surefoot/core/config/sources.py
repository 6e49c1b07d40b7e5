"""The places that a call's settings come from."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.core.config.logs_in_memory import with_log_wrapped

Source = Mapping[str, Any] | str | os.PathLike[str]
"""Settings with nested, dotted or bare keys, or the path of a file of them."""


def as_sources(config: Source | Sequence[Source] | None) -> list[Source]:
    """One source of settings, or several, as a list."""
    sources = [config] if isinstance(config, Mapping | str | os.PathLike) else config or ()
    return [with_log_wrapped(own) if isinstance(own, Mapping) else own for own in sources]


def with_shorthands(settings: dict[str, Any], steps: Any, env_kwargs: Any) -> dict[str, Any]:
    """Keyword settings, with those that have arguments of their own."""
    given = {"env.kwargs": env_kwargs, "steps": steps}
    given = {key: value for key, value in given.items() if value is not None}
    return with_log_wrapped(settings) | given
