"""What a rule is given when it lowers one step of a program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, Shape
from surefoot.native.lowering.code import Code, Number


@dataclass(frozen=True)
class Operation:
    """A step as its rule sees it. `shape` and `dtype` are those of its first result."""

    code: Code
    params: dict[str, Any]
    shape: Shape
    dtype: np.dtype
    is_transposed_next: bool
    bfloat16_work: int  # Its multiplications, if it is a product of bfloat16 factors.

    def map(self, function: Callable[..., Number], *operands: Array) -> Array:
        """The result whose entries are `function` of the operands' entries."""
        return arrays.elementwise(self.code, function, self.shape, self.dtype, *operands)

    def counter(self, axis: int, dtype: np.dtype) -> Array:
        """The result's index along one axis."""
        numbers = arrays.constant(self.code, np.arange(self.shape[axis]), dtype)
        return arrays.broadcast(self.code, numbers, self.shape, [axis])


Rule = Callable[..., Array | list[Array]]
"""Takes an `Operation` and its inputs, and gives its results."""
