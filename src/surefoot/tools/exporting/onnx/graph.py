"""An ONNX graph under construction, whose batch size is known only when it runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from surefoot.native.lowering.program import UnsupportedError

OPSET = 18
BATCH_SIZE = "/batch_size"


@dataclass(frozen=True)
class Value:
    """An array in the graph. Each entry of its shape is a number or a multiple of the batch."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype


class Graph:
    """An ONNX graph, built node by node. Those that no output needs are left out at the end."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._numbers = count()

    def add(self, operation: str, *inputs: Value | str, **attributes: Any) -> str:
        """Append a node, and give the name of its output."""
        name = f"/{operation}_{next(self._numbers)}"
        self._nodes.append(helper.make_node(operation, _names(inputs), [name], **attributes))
        return name

    def name_output(self, name: str, value: Value | str, dtype: DTypeLike) -> None:
        """Give `value` the name and the type under which it leaves the graph."""
        self._nodes.append(helper.make_node("Cast", _names([value]), [name], to=onnx_type(dtype)))

    def constant(self, value: Any, dtype: DTypeLike = np.int64, name: str | None = None) -> str:
        """Store an array in the model."""
        name = name or f"/constant_{next(self._numbers)}"
        self._constants[name] = np.asarray(value, dtype)
        return name

    def sizes(self, sizes: Iterable[Any]) -> str:
        """A vector of sizes, some of which may grow with the batch."""
        fixed, per_row = [], []
        for size in sizes:
            is_fixed = isinstance(size, int | np.integer)
            multiple = 0 if is_fixed else size // self.batch
            if not isinstance(multiple, int) or not (is_fixed or multiple * self.batch == size):
                raise UnsupportedError(f"with a size of {size}")
            fixed.append(size if is_fixed else 0)
            per_row.append(multiple)
        if not any(per_row):
            return self.constant(fixed)
        return self.add(
            "Add", self.constant(fixed), self.add("Mul", self.constant(per_row), BATCH_SIZE)
        )

    def cast(self, value: Value | str, dtype: DTypeLike) -> str:
        """`value` as another type."""
        return self.add("Cast", value, to=onnx_type(dtype))

    def reshape(self, value: Value | str, shape: Iterable[Any]) -> str:
        """`value` in another shape."""
        return self.add("Reshape", value, self.sizes(shape), allowzero=1)

    def transpose(self, value: Value | str, order: Iterable[Any]) -> str:
        """`value` with its axes in another order."""
        axes = [int(axis) for axis in order]
        if axes == sorted(axes):
            return _names([value])[0]
        return self.add("Transpose", value, perm=axes)

    def slice(self, value: Value | str, axis: int, start: int, stop: int) -> str:
        """A range along one axis."""
        return self.add("Slice", value, *(self.constant([n]) for n in (start, stop, axis)))

    def to_model(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> ModelProto:
        """The finished model. Its first input tells the batch size."""
        first, *_ = inputs
        self._nodes.insert(0, helper.make_node("Shape", [first.name], [BATCH_SIZE], start=0, end=1))
        needed = set(_names(outputs))
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        nodes = [node for node in self._nodes if node.output[0] in needed]
        constants = [
            numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
            if name in needed
        ]
        graph = helper.make_graph(
            nodes, "policy", list(map(_declare, inputs)), list(map(_declare, outputs)), constants
        )
        return helper.make_model_gen_version(
            graph, producer_name="surefoot", opset_imports=[helper.make_opsetid("", OPSET)]
        )


def onnx_type(dtype: DTypeLike) -> int:
    """ONNX's number for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(value: Value) -> ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_value_info(value.name, onnx_type(value.dtype), shape)


def _names(values: Iterable[Value | str]) -> list[str]:
    return [value if isinstance(value, str) else value.name for value in values]
