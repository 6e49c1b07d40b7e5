"""Frozen weights, as an update sees them: `network.freeze` without its names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import equinox as eqx
import jax
from jax import Array

from surefoot.kit.maths.arrays import PyTree

T = TypeVar("T")
_flags: ContextVar[tuple[PyTree, ...]] = ContextVar("frozen", default=())


@contextmanager
def freezing(flags: PyTree) -> Iterator[None]:
    """Tell `on_frozen` what is frozen, while an update is traced.

    `flags` is the policy, with True in each frozen array's place.
    """
    parts = jax.tree.leaves(flags, is_leaf=lambda node: node is not flags and _is_module(node))
    token = _flags.set((flags, *filter(_is_module, parts)))
    try:
        yield
    finally:
        _flags.reset(token)


def on_frozen(function: Callable[..., Array], tree: T, *rest: T) -> T:
    """`jax.tree.map` over only the arrays that `network.freeze` names, within an update.

    `tree` has the form of the policy, or of a part such as its actor, or is a tuple or a dict of
    those. A gradient or a target network will do. `kit.Adam` calls this itself.
    """

    def on_module(module: PyTree, *others: PyTree) -> PyTree:
        alike = [flags for flags in _flags.get() if _form(flags) == _form(module)]
        if not alike:
            return module

        def on_array(array: Array | None, *given: PyTree) -> Array | None:
            # Twin parts cannot be told apart, so only what is frozen in both counts.
            is_frozen = array is not None and all(given[len(others) :])
            return function(array, *given[: len(others)]) if is_frozen else array

        return jax.tree.map(on_array, module, *others, *alike, is_leaf=_is_none)

    return jax.tree.map(on_module, tree, *rest, is_leaf=_is_module) if _flags.get() else tree


def _form(tree: PyTree) -> object:
    return jax.tree.structure(tree, is_leaf=_is_none)


def _is_module(node: object) -> bool:
    return isinstance(node, eqx.Module)


def _is_none(node: object) -> bool:
    return node is None
