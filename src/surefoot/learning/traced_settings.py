"""Settings that reach a compiled update as data, so that runs which differ in them share it."""

import math
from collections.abc import Callable
from typing import Any

from jax import Array

from surefoot.kit import Algorithm, Schedule


def split_numbers(algorithm: Algorithm) -> tuple[Algorithm, list[float]]:
    """The algorithm without the values of its `traced_settings`, and those values.

    Infinity stands in for each, so that a use of one by mistake cannot go unnoticed.
    """
    numbers: list[float] = []

    def take(number: float) -> float:
        numbers.append(number)
        return math.inf

    return _mapped(algorithm, take), numbers


def with_numbers(blank: Algorithm, numbers: Array) -> Algorithm:
    """The inverse of `split_numbers`, inside a trace."""
    remaining = iter(numbers)
    return _mapped(blank, lambda _: next(remaining)) if len(numbers) else blank


def _mapped(algorithm: Algorithm, change: Callable[[float], Any]) -> Algorithm:
    changes = {}
    for name in vars(type(algorithm)).get("traced_settings", ()):
        value = getattr(algorithm, name)
        if isinstance(value, float):
            changes[name] = change(value)
        elif isinstance(value, Schedule) and value.start is not None and value.end is not None:
            ends = {"start": change(value.start), "end": change(value.end)}
            changes[name] = value.model_copy(update=ends)
    return algorithm.model_copy(update=changes) if changes else algorithm
