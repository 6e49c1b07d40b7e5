"""`while` loops whose functions take the loop's values as separate, named arguments."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

_Function = Callable[..., Any]


def while_loop(goes_on: _Function, body: _Function, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace `values` by `body(*values)` while `goes_on(*values)`, in a compiled program."""
    return jax.lax.while_loop(lambda now: goes_on(*now), lambda now: tuple(body(*now)), values)


def python_while_loop(
    goes_on: _Function, body: _Function, values: tuple[Any, ...]
) -> tuple[Any, ...]:
    """The same in Python, for a body that has to return to the host."""
    while goes_on(*values):
        values = body(*values)
    return values


def when(condition: Array | bool, body: _Function, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """`body(*values)` if a traced `condition` holds, and else `values`, in the same shapes.

    It is a loop of one turn, which copies less than `jax.lax.cond` does.
    """
    _, *results = while_loop(
        lambda due, *_: due, lambda _, *x: (False, *body(*x)), (condition, *values)
    )
    return tuple(results)
