"""Writing a whole program into code, one step after another."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from surefoot.lowering import arrays
from surefoot.lowering.arithmetic import ARITHMETIC_RULES, round_to_bfloat16
from surefoot.lowering.arrays import Array
from surefoot.lowering.code import Code
from surefoot.lowering.layout import LAYOUT_RULES
from surefoot.lowering.operation import Operation
from surefoot.lowering.program import Program, Slot, Step, UnsupportedError
from surefoot.lowering.randomness import KEY, RANDOM_RULES
from surefoot.lowering.reductions import REDUCTION_RULES

_RULES = ARITHMETIC_RULES | LAYOUT_RULES | RANDOM_RULES | REDUCTION_RULES
_LONGEST_FORMULA = 50


def translate(code: Code, program: Program, arguments: Sequence[Array]) -> list[Array]:
    """Write the program's steps, and give its results. The error names what has no translation."""
    if unknown := sorted({f"'{step.name}'" for step in program.steps if step.name not in _RULES}):
        raise UnsupportedError(" and ".join(unknown))
    for slot in program.needed_for(program.outputs).intersection(program.inputs):
        if _held_as(slot.dtype) != slot.dtype:
            raise UnsupportedError(f"weights of type {slot.dtype}")
    values = dict(zip(program.inputs, arguments, strict=True))
    uses = Counter([*(slot for step in program.steps for slot in step.inputs), *program.outputs])
    depths: Counter[Slot] = Counter()

    def read(slot: Slot) -> Array:
        if slot not in values:
            values[slot] = arrays.constant(code, _host_value(slot), _held_as(slot.dtype))
        return values[slot]

    for step in program.steps:
        try:
            results = _translate_step(code, step, [read(slot) for slot in step.inputs])
        except UnsupportedError as error:
            raise UnsupportedError(f"'{step.name}' {error}") from None
        for slot, result in zip(step.outputs, results, strict=True):
            depth = 1 + max((depths[source] for source in step.inputs), default=0)
            # A formula is computed afresh at each use, so one that has several is stored.
            if (uses[slot] > 1 and any(arrays.views_in(result))) or depth > _LONGEST_FORMULA:
                result = arrays.stored(code, result)
            values[slot], depths[slot] = result, depth * isinstance(result, arrays.Formula)
    return [read(slot) for slot in program.outputs]


def _translate_step(code: Code, step: Step, inputs: list[Array]) -> list[Array]:
    first = step.outputs[0]
    operation = Operation(code, step.params, first.shape, _held_as(first.dtype))
    if all(0 in slot.shape for slot in step.outputs):
        return [arrays.constant(code, np.zeros(x.shape), operation.dtype) for x in step.outputs]
    results = _RULES[step.name](operation, *inputs)
    if isinstance(results, list):
        return results
    if first.dtype == jax.dtypes.bfloat16 and step.name not in LAYOUT_RULES:
        return [operation.map(round_to_bfloat16, results)]
    return [results]


def _held_as(dtype: Any) -> np.dtype:
    if str(dtype) == "key<fry>" and jax.config.values.get("jax_threefry_partitionable", True):
        return KEY
    if dtype == jax.dtypes.bfloat16:
        return np.dtype(np.float32)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype == np.float16:
        raise UnsupportedError(f"on {dtype}")
    return dtype


def _host_value(slot: Slot) -> Any:
    if isinstance(slot.dtype, np.dtype):
        return slot.value
    high, low = np.moveaxis(np.asarray(jax.random.key_data(slot.value), KEY), -1, 0)
    return high << 32 | low


def work_of(program: Program) -> int:
    """About how many multiplications one call of the program costs."""
    total = 0
    for step in program.steps:
        results, terms = math.prod(step.outputs[0].shape), 0
        if step.name == "dot_general":
            (left, _), ((summed, _), _) = step.inputs, step.params["dimension_numbers"]
            terms = math.prod(left.shape[axis] for axis in summed)
        elif step.name == "conv_general_dilated":
            (_, weight), (filters, *_) = step.inputs, step.params["dimension_numbers"].rhs_spec
            terms = math.prod(weight.shape) // weight.shape[filters]
        total += results * (1 + terms)
    return total
