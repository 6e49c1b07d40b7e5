"""Refusing all the keys that are no settings at once, each with where it may belong."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain

from surefoot.algorithms.registry import BUILT_IN, algorithm_name, find_algorithm
from surefoot.core.config.mistakes import listed, unknown_key
from surefoot.core.config.settings import section_type
from surefoot.core.errors import InputError
from surefoot.envs.settings import EnvSettings
from surefoot.kit import Algorithm
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.settings.schema import RunSettings


def bare_sections(cls: type[Algorithm]) -> dict[str, Collection[str]]:
    """The sections whose keys need no prefix, in the order that they are searched."""
    return {
        "algorithm": cls.model_fields,
        "env": EnvSettings.model_fields,
        "network": NetworkSettings.model_fields,
    }


@contextmanager
def naming_unknown_keys(cls: type[Algorithm]) -> Iterator[list[str]]:
    """Give a list for unknown keys. They are refused at the end, with any other mistakes."""
    unknown, mistakes = list[str](), list[str]()
    try:
        yield unknown
    except InputError as error:
        if not unknown:
            raise
        mistakes = str(error).splitlines()
    if unknown:
        lines = (_explain(key, cls) for key in dict.fromkeys(unknown))
        raise InputError(listed(chain(lines, mistakes))) from None


def _explain(key: str, cls: type[Algorithm]) -> str:
    name, sections = key.removeprefix("algorithm."), bare_sections(cls)
    known = (
        [*cls.model_fields]
        if name != key
        else [*chain(RunSettings.model_fields, *sections.values())]
    )
    homes = [f"'{name}'"] if name in RunSettings.model_fields else []
    homes += [
        f"'{section}.{name}'"
        for section, field in RunSettings.model_fields.items()
        if name in getattr(section_type(field.annotation), "model_fields", ())
    ]
    if owners := [other for other in BUILT_IN if name in find_algorithm(other).model_fields]:
        remark = f"'{name}' is for {', '.join(owners)}, not {algorithm_name(cls)}."
    else:
        remark = f"Did you mean {' or '.join(homes)}?" if homes else ""
    return unknown_key(key, known, remark)
