"""One view of the three discrete spaces: so many options, counted from some start."""

from typing import Any

import numpy as np
from gymnasium import spaces


def options_and_starts(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a discrete space, flattened: its number of values, and the lowest."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n], np.int64), np.array([space.start], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.astype(np.int64).ravel(), space.start.astype(np.int64).ravel()
    size = int(np.prod(space.shape))
    return np.full(size, 2, np.int64), np.zeros(size, np.int64)
