"""A function as machine code."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surefoot.native.function import Call, Function, Port, WeightArrays
from surefoot.native.lowering.machine import Routine, Source, aligned_zeros


@dataclass(frozen=True)
class NativeFunction(Function):
    """A program's source. It is plain data, so a worker can compile it for its own processor."""

    source: Source
    weights: Sequence[Port | None]  # None for those that it never reads.
    ports: Sequence[Port]  # The inputs', and then the outputs'.

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Call:
        return _NativeCall(self, [*inputs, *outputs])


class _NativeCall(Call):
    def __init__(self, function: NativeFunction, arrays: list[np.ndarray]) -> None:
        n_weights = len(function.weights)
        self._routine = Routine(function.source, n_weights + len(arrays), is_brief=True)
        self._rows = range(min(map(len, arrays)))
        self._given: WeightArrays | None = None
        self._weights = {i: aligned_zeros(*port) for i, port in enumerate(function.weights) if port}
        for number, (array, port) in enumerate(zip(arrays, function.ports, strict=True), n_weights):
            if not _fits(array[0, ...], port):
                raise ValueError(f"Native code needs whole rows of {port}.")
            self._routine.point(number, array, array.strides[0])

    def set_weights(self, weights: WeightArrays) -> None:
        if weights is self._given:  # Native learning has changed them where they lie.
            return
        self._given = weights
        for number, own in self._weights.items():
            array = weights[number]
            if not (isinstance(array, np.ndarray) and _fits(array, (own.shape, own.dtype))):
                own[...], array, self._given = array, own, None
            self._routine.point(number, array)

    def __call__(self, row: int) -> None:
        self._routine(self._rows[row])


def _fits(array: np.ndarray, port: Port) -> bool:
    return (array.shape, array.dtype) == port and array.flags.c_contiguous
