"""`while` loops whose functions take the loop's values as separate, named arguments."""

from collections.abc import Callable
from typing import Any

import jax

Step = Callable[..., Any]


def while_loop(goes_on: Step, body: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """As part of a compiled program."""
    return jax.lax.while_loop(lambda now: goes_on(*now), lambda now: tuple(body(*now)), values)


def python_while_loop(goes_on: Step, body: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same in Python, for a body that has to return to the host."""
    while goes_on(*values):
        values = body(*values)
    return values


def when(condition: Any, body: Step, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """`body(*values)` or else `values`. As a loop of one turn it copies less than a `cond`."""
    _, *results = while_loop(
        lambda due, *_: due, lambda _, *x: (False, *body(*x)), (condition, *values)
    )
    return tuple(results)
