"""Writing a whole program into code, one step after another."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array, Formula, View
from surefoot.native.lowering.code import Buffer, Code, Number
from surefoot.native.lowering.program import Program, Slot, Step, UnsupportedError
from surefoot.native.lowering.rules.arithmetic import ARITHMETIC_RULES
from surefoot.native.lowering.rules.bfloat16 import round_to_bfloat16
from surefoot.native.lowering.rules.indexing import INDEXING_RULES, UPDATE_RULES
from surefoot.native.lowering.rules.layout import LAYOUT_RULES
from surefoot.native.lowering.rules.operation import Operation
from surefoot.native.lowering.rules.products import PRODUCT_RULES
from surefoot.native.lowering.rules.randomness import KEY, RANDOM_RULES
from surefoot.native.lowering.rules.reductions import REDUCTION_RULES

_RULES = (
    ARITHMETIC_RULES
    | INDEXING_RULES
    | LAYOUT_RULES
    | PRODUCT_RULES
    | RANDOM_RULES
    | REDUCTION_RULES
)
_CONTROL = ("cond", "scan", "while")
_LONGEST_FORMULA = 50


def translate(
    code: Code, program: Program, inputs: Sequence[View], outputs: Sequence[View]
) -> None:
    """Write a program. An output may be an input's memory. The error names what cannot be done."""
    if unknown := {step.name for step in program.all_steps()} - {*_RULES, *_CONTROL}:
        raise UnsupportedError(" and ".join(f"'{name}'" for name in sorted(unknown)))
    arrays.assign_all(code, outputs, _Scope(code, program, inputs, outputs).results())


def view_of(name: str, slot: Slot) -> View:
    """An input or an output, in the memory that the code calls `name`."""
    return View.whole(Buffer(name, _held_as(slot.dtype)), slot.shape)


class _Scope:
    """The whole program, a loop's body or a branch. It holds only values that are still needed."""

    def __init__(
        self, code: Code, program: Program, inputs: Sequence[Array], own: Sequence[View] = ()
    ) -> None:
        """Of the memory that the inputs lie in, it may overwrite only `own`."""
        self._code, self._program = code, program
        self._own = _buffers(*own)
        self._borrowed = _buffers(*inputs) - self._own
        self._uses = Counter(
            [*(x for step in program.steps for x in step.inputs), *program.outputs]
        )
        pairs = zip(program.inputs, inputs, strict=True)
        self._values = {slot: array for slot, array in pairs if self._uses[slot]}
        self._transposed = {
            x for step in program.steps if step.name == "transpose" for x in step.inputs
        }

    def results(self) -> list[Array]:
        """Write the steps."""
        for step in self._program.steps:
            try:
                self._keep(step, self._write(step))
            except UnsupportedError as error:
                if step.name in _CONTROL:  # The step within it has been named.
                    raise
                raise UnsupportedError(f"'{step.name}' {error}") from None
        return [self._read(slot) for slot in self._program.outputs]

    def _read(self, slot: Slot) -> Array:
        if slot not in self._values:
            self._values[slot] = arrays.constant(
                self._code, _host_value(slot), _held_as(slot.dtype)
            )
        return self._values[slot]

    def _keep(self, step: Step, results: Sequence[Array]) -> None:
        """Hold a step's results, and let go of the inputs that no later step reads."""
        for slot in step.inputs:
            self._uses[slot] -= 1
            if not self._uses[slot]:
                self._values.pop(slot, None)
        self._values |= {
            slot: result
            for slot, result in zip(step.outputs, results, strict=True)
            if self._uses[slot]
        }
        for slot in step.outputs:
            if isinstance(formula := self._values.get(slot), Formula):
                # A formula is computed afresh at each use, so one that has several is stored.
                # Rounding costs less than that, as a product does it while it packs its factors.
                is_rounding = _is_bfloat16(slot) and arrays.depth(formula) <= 2
                is_reused = self._uses[slot] > 1 and _buffers(formula) and not is_rounding
                if is_reused or arrays.depth(formula) > _LONGEST_FORMULA:
                    self._values[slot] = room = self._room_for(slot, formula)
                    arrays.assign(self._code, room, formula)

    def _room_for(self, slot: Slot, formula: Formula) -> View:
        """The memory of one of its operands if nothing else needs that, and else new memory."""
        operands = list(arrays.views_in(formula))
        needed = _buffers(*(value for other, value in self._values.items() if other is not slot))
        # A running mean that overwrites its old value need not be copied there at the end.
        for view in sorted(operands, key=lambda view: view.buffer not in self._own):
            sharers = (other for other in operands if other.buffer is view.buffer)
            fits = view.dtype == formula.dtype and all(arrays.same_memory(view, x) for x in sharers)
            if fits and view.buffer not in needed and self._may_overwrite(view):
                return view
        return arrays.empty(self._code, formula.shape, formula.dtype)

    def _take(self, slot: Slot) -> View:
        """A value in memory that nothing else needs, so that a step may overwrite it."""
        array = self._read(slot)
        if self._uses[slot] == 1 and isinstance(array, View) and self._may_overwrite(array):
            sharers = {
                other: value
                for other, value in self._values.items()
                if other is not slot and array.buffer in _buffers(value)
            }
            # What is smaller moves out of the way.
            if sum(math.prod(value.shape) for value in sharers.values()) < math.prod(array.shape):
                self._values |= {key: arrays.copied(self._code, x) for key, x in sharers.items()}
                return array
        return arrays.copied(self._code, array)

    def _may_overwrite(self, view: View) -> bool:
        is_whole = arrays.same_memory(View.whole(view.buffer, view.shape), view)
        return is_whole and not view.buffer.is_fixed and view.buffer not in self._borrowed

    def _hold(self, slot: Slot) -> Array:
        """A value that a loop reads at each turn."""
        array = self._read(slot)
        return arrays.stored(self._code, array) if _buffers(array) else array

    def _write(self, step: Step) -> Sequence[Array]:
        code, (first, *_) = self._code, step.outputs
        if all(0 in slot.shape for slot in step.outputs):
            return [
                arrays.constant(code, np.zeros(x.shape), _held_as(x.dtype)) for x in step.outputs
            ]
        if step.name in _CONTROL:
            return getattr(self, f"_{step.name}")(step, *step.params["programs"])
        taken = [self._take(slot) for slot in step.inputs[:1] if step.name in UPDATE_RULES]
        operation = Operation(
            code,
            step.params,
            first.shape,
            _held_as(first.dtype),
            is_transposed_next=first in self._transposed,
            bfloat16_work=step.work if all(map(_is_bfloat16, step.inputs)) else 0,
        )
        results = _RULES[step.name](operation, *taken, *map(self._read, step.inputs[len(taken) :]))
        if isinstance(results, list):
            return results
        if _is_bfloat16(first) and step.name not in LAYOUT_RULES:
            return [operation.map(round_to_bfloat16, results)]
        return [results]

    def _cond(self, step: Step, *branches: Program) -> Sequence[Array]:
        code, (which, *operands) = self._code, map(self._read, step.inputs)
        results = [arrays.empty(code, slot.shape, _held_as(slot.dtype)) for slot in step.outputs]
        chosen = arrays.entry(code, which, ())
        for number, branch in enumerate(branches):
            for _ in code.branch(chosen.equals(number)):
                arrays.assign_all(code, results, _Scope(code, branch, operands).results())
        return results

    def _while(self, step: Step, test: Program, body: Program) -> Sequence[Array]:
        code, n_test, n_fixed = self._code, step.params["cond_nconsts"], -len(step.outputs)
        carried = [self._take(slot) for slot in step.inputs[n_fixed:]]
        fixed = [self._hold(slot) for slot in step.inputs[:n_fixed]]
        if any(slot.shape for slot in test.outputs):
            raise UnsupportedError("'while' under vmap")

        def goes_on() -> Number:
            (answer,) = _Scope(code, test, [*fixed[:n_test], *carried]).results()
            return arrays.entry(code, answer, ())

        for _ in code.repeat(goes_on):
            turn = _Scope(code, body, [*fixed[n_test:], *carried], carried)
            arrays.assign_all(code, carried, turn.results())
        return carried

    def _scan(self, step: Step, body: Program) -> Sequence[Array]:
        code, length, n_carried = self._code, step.params["length"], step.params["n_carried"]
        start, end = step.params["n_fixed"], step.params["n_fixed"] + n_carried
        carried = [self._take(slot) for slot in step.inputs[start:end]]
        fixed = [self._hold(slot) for slot in step.inputs[:start]]
        scanned = [self._hold(slot) for slot in step.inputs[end:]]
        stacked = [arrays.empty(code, x.shape, _held_as(x.dtype)) for x in step.outputs[n_carried:]]
        for turn in code.loop(length):
            index = length - 1 - turn if step.params["reverse"] else turn
            given = [arrays.row(code, x, index) for x in scanned]
            taken = [arrays.row(code, x, index) for x in stacked]
            results = _Scope(code, body, [*fixed, *carried, *given], carried).results()
            arrays.assign_all(code, [*carried, *taken], results)
        return [*carried, *stacked]


def _buffers(*values: Array) -> set[Buffer]:
    return {view.buffer for value in values for view in arrays.views_in(value)}


def _is_bfloat16(slot: Slot) -> bool:
    return bool(slot.dtype == jax.dtypes.bfloat16)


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
