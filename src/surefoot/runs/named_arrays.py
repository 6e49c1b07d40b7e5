"""Pytrees as arrays under their stored names, such as `policy.actor.head.log_std`."""

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from surefoot.core.errors import InputError
from surefoot.runs.format import DEFINITION
from surefoot.runs.format.moments import adam_groups, with_joined_moments


def to_named(tree: Any) -> dict[str, np.ndarray]:
    """The leaves by name. On a CPU they are views, so let them go before training goes on."""
    return with_joined_moments(
        {
            name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
            for name, leaf in _named_leaves(tree)
        }
    )


def from_named(skeleton: Any, arrays: Mapping[str, np.ndarray], subject: str) -> Any:
    """A tree like `skeleton` with `arrays` as its leaves. `subject` names them in an error."""

    def misfit(reason: str) -> InputError:
        return InputError(
            f"{subject} does not fit these settings: {reason}. "
            "Use the algorithm, network and env that it was made with."
        )

    def take(name: str, shape: tuple[int, ...], is_key: bool = False) -> Any:
        if name not in unused:
            raise misfit(f"'{name}' is missing, where shape {shape} is needed")
        found: Any = unused.pop(name)
        found = jax.random.wrap_key_data(found) if is_key else found
        if found.shape != shape:
            raise misfit(f"'{name}' has shape {found.shape}, where shape {shape} is needed")
        return found

    likes, unused, leaves = dict(_named_leaves(skeleton)), dict(arrays), []
    for stored, names in adam_groups(likes).items():
        *ends, size = accumulate(likes[name].size for name in names)
        for name, part in zip(names, np.split(take(stored, (size,)), ends), strict=True):
            unused[name] = part.reshape(likes[name].shape)
    for name, like in likes.items():
        found = take(name, like.shape, _is_key(like))
        leaves.append(found if _is_key(like) else found.astype(like.dtype, copy=False))
    if unused:
        raise misfit(f"nothing here takes its '{min(unused)}'")
    return jax.tree.unflatten(jax.tree.structure(skeleton), leaves)


def leaf_names(tree: Any) -> list[str]:
    """The stored name of each leaf, in order."""
    return [name for name, _ in _named_leaves(tree)]


def _named_leaves(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    children = jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node)
    names = stored_names(type(node))
    for path, child in children:
        own = jax.tree_util.keystr(path, simple=True, separator=".")
        if path:
            yield from _named_leaves(child, f"{name}.{names.get(own, own)}")
        else:
            yield name.removeprefix("."), child


def stored_names(cls: Any) -> dict[str, str]:
    """The stored name of each field of ours. A user's own fields are stored as they are called."""
    for base in cls.__mro__:
        if base.__module__.startswith("surefoot.") and base.__name__ in DEFINITION["names"]:
            fields = getattr(base, "_fields", None) or [
                field.name for field in dataclasses.fields(base) if not field.metadata.get("static")
            ]
            return dict(zip(fields, DEFINITION["names"][base.__name__], strict=True))
    return {}


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
