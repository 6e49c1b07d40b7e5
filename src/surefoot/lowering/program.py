"""A traced function as a flat list of operations: the start of machine code, C and ONNX alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

_CALLS = (
    *("jit", "closed_call", "eval_jaxpr", "checkpoint", "remat2"),
    *("custom_jvp_call", "custom_vjp_call"),
)
_UNCHANGED = ("copy", "device_put", "optimization_barrier", "stop_gradient")
_MOST_STEPS = 100_000


class UnsupportedError(Exception):
    """An operation, or this use of it, has no translation."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One array of a program. It has a `value` if it is a constant."""

    shape: tuple[Any, ...]
    dtype: Any
    value: Any = None


@dataclass(frozen=True)
class Step:
    """One use of a JAX primitive."""

    name: str
    params: dict[str, Any]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]


@dataclass(frozen=True)
class Program:
    """Steps in running order, with no calls, loops or branches left among them."""

    inputs: Sequence[Slot]
    steps: Sequence[Step]
    outputs: Sequence[Slot]

    @classmethod
    def of(cls, traced: Any) -> "Program":
        """The program of what `jax.make_jaxpr` gave."""
        inputs, steps = [_slot(aval) for aval in traced.in_avals], list[Step]()
        outputs = _inline(traced, inputs, steps)
        return cls(inputs, steps, outputs).keeping(outputs)

    def needed_for(self, outputs: Iterable[Slot]) -> set[Slot]:
        """All that these outputs are computed from, and they themselves."""
        needed = set(outputs)
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
        return needed

    def keeping(self, outputs: Sequence[Slot]) -> "Program":
        """The program that computes only these outputs."""
        needed = self.needed_for(outputs)
        steps = [step for step in self.steps if not needed.isdisjoint(step.outputs)]
        return replace(self, steps=steps, outputs=outputs)


def _slot(like: Any, value: Any = None) -> Slot:
    return Slot(tuple(like.shape), like.dtype, value)


def _inline(traced: Any, arguments: Sequence[Slot], steps: list[Step]) -> list[Slot]:
    """Append the operations of a jaxpr, closed or not, to `steps`, and give its results."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    slots = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        slots[variable] = _slot(variable.aval, constant)

    def read(atom: Any) -> Slot:
        return _slot(atom.aval, atom.val) if hasattr(atom, "val") else slots[atom]

    for equation in jaxpr.eqns:
        inputs, outputs = [*map(read, equation.invars)], [_slot(v.aval) for v in equation.outvars]
        step = Step(equation.primitive.name, equation.params, inputs, outputs)
        slots.update(zip(equation.outvars, _expand(step, steps), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _expand(step: Step, steps: list[Step]) -> Sequence[Slot]:
    if step.name in _UNCHANGED:
        return step.inputs
    if step.name in _CALLS:
        return _inline(step.params.get("jaxpr") or step.params["call_jaxpr"], step.inputs, steps)
    if step.name == "cond":
        # Nothing has side effects, so every branch can be computed and one result chosen.
        which, *operands = step.inputs
        results = [_inline(branch, operands, steps) for branch in step.params["branches"]]
        for output, *cases in zip(step.outputs, *results, strict=True):
            steps.append(Step("select_n", {}, [which, *cases], [output]))
        return step.outputs
    if step.name == "scan" and 0 < step.params["length"] < _MOST_STEPS - len(steps):
        return _unroll(step, steps)
    steps.append(step)
    return step.outputs


def _unroll(scan: Step, steps: list[Step]) -> list[Slot]:
    """A scan has a fixed length, so its body can be written out for each turn."""
    body, turns = scan.params["jaxpr"], range(scan.params["length"])

    # JAX's versions count a scan's parts differently, but only what is scanned has an extra axis.
    def n_whole(slots: Sequence[Slot], inner: Sequence[Any]) -> int:
        return sum(len(slot.shape) == each.ndim for slot, each in zip(slots, inner, strict=True))

    n_carried, n_unscanned = (
        n_whole(scan.outputs, body.out_avals),
        n_whole(scan.inputs, body.in_avals),
    )
    n_fixed = n_unscanned - n_carried
    fixed, carried = scan.inputs[:n_fixed], scan.inputs[n_fixed:n_unscanned]
    columns = []
    for scanned in scan.inputs[n_unscanned:]:
        columns.append([Slot(scanned.shape[1:], scanned.dtype) for _ in turns])
        steps.append(Step("unstack", {"axis": 0}, [scanned], columns[-1]))
    rows = {}
    for turn in reversed(turns) if scan.params["reverse"] else turns:
        results = _inline(body, [*fixed, *carried, *(column[turn] for column in columns)], steps)
        carried, rows[turn] = results[:n_carried], results[n_carried:]
    for output, *parts in zip(scan.outputs[n_carried:], *map(rows.get, turns), strict=True):
        steps.append(Step("stack", {"axis": 0}, parts, [output]))
    return [*carried, *scan.outputs[n_carried:]]
