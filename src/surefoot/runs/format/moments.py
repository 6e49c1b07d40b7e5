"""Adam's moments are stored as two vectors, however they are laid out in memory."""

import re
from collections.abc import Collection, Mapping

import numpy as np


def adam_groups(names: Collection[str]) -> dict[str, list[str]]:
    """The stored name of each count and moment, with the arrays that lie end to end under it."""
    groups: dict[str, list[str]] = {}
    for adam in (name.removesuffix(".count") for name in names if name.endswith(".count")):
        pattern = re.compile(rf"{re.escape(adam)}\.(count|mu|nu)(\..*)?")
        parts = {name: match[1] for name in names if (match := pattern.fullmatch(name))}
        if len(set(parts.values())) == 3:
            # Its place in a chain of steps that keep no state is no part of its name.
            chain, _, place = adam.rpartition(".")
            while place.isdigit() and all(n in parts for n in names if n.startswith(f"{chain}.")):
                adam, (chain, _, place) = chain, chain.rpartition(".")
            for name, part in parts.items():
                groups.setdefault(f"{adam}.{part}", []).append(name)
    return groups


def with_joined_moments(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays under their stored names."""
    joined = dict(arrays)
    for stored, names in adam_groups(arrays).items():
        joined[stored] = np.concatenate([joined.pop(name).ravel() for name in names])
    return joined
