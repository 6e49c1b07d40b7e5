"""A function on NumPy arrays, whether machine code or JAX computes it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

Port = tuple[tuple[int, ...], np.dtype]
"""The shape and the type of an array."""
WeightArrays = Sequence[Any]
"""A policy's weights, bundled into a few NumPy or JAX arrays."""


class Call(ABC):
    """A function that has been told where its arrays are, so that calling it costs little."""

    @abstractmethod
    def set_weights(self, weights: WeightArrays) -> None:
        """Take the weights. They must be given again after each change."""

    @abstractmethod
    def __call__(self, row: int) -> None:
        """Read that row of each input, and write that row of each output."""


class Function(ABC):
    """A function that takes weights and inputs, and gives outputs, all in fixed shapes."""

    @abstractmethod
    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
        """Each array has a first axis of rows, and each row lies in one piece of memory."""


def for_every_row(array: np.ndarray, rows: int = 1) -> np.ndarray:
    """A writable view in which each of the rows is the whole array."""
    return np.lib.stride_tricks.as_strided(array, (rows, *array.shape), (0, *array.strides))


def zeros(ports: Sequence[Port], *rows: int) -> list[np.ndarray]:
    """An array of `rows` for each port."""
    return [np.zeros((*rows, *shape), dtype) for shape, dtype in ports]
