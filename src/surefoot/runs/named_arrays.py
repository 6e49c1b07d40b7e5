"""Pytrees as arrays named by their paths, such as `policy.actor.head.log_std`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from surefoot.errors import InputError


def to_named(tree: Any) -> dict[str, np.ndarray]:
    """The leaves by name. On a CPU they are views, so let them go before training goes on."""
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_named(skeleton: Any, arrays: Mapping[str, np.ndarray], subject: str) -> Any:
    """A tree like `skeleton` with `arrays` as its leaves. `subject` names them in an error."""

    def fill(path: Any, leaf: Any) -> Any:
        found: Any = arrays.get(_name(path))
        if found is not None and _is_key(leaf):
            found = jax.random.wrap_key_data(found)
        if found is None or found.shape != leaf.shape:
            stored = "is missing" if found is None else f"has shape {found.shape}"
            raise InputError(
                f"{subject} does not fit these settings: '{_name(path)}' {stored}, where shape "
                f"{leaf.shape} is needed. Use the algorithm, network and env that it was made with."
            )
        return found if _is_key(leaf) else found.astype(leaf.dtype, copy=False)

    filled = jax.tree.map_with_path(fill, skeleton)
    if spare := set(arrays) - {_name(path) for path, _ in jax.tree.leaves_with_path(skeleton)}:
        raise InputError(
            f"{subject} does not fit these settings: nothing here takes its '{min(spare)}'. "
            "Use the algorithm, network and env that it was made with."
        )
    return filled


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
