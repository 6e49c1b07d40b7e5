"""A traced function as a list of operations: the start of machine code, C and ONNX alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

_CALLS = (
    *("jit", "closed_call", "eval_jaxpr", "checkpoint", "remat2"),
    *("custom_jvp_call", "custom_vjp_call"),
)
_UNCHANGED = ("copy", "device_put", "optimization_barrier", "stop_gradient")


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

    @property
    def work(self) -> int:
        """How many multiplications it takes if it is a product or a convolution, and else 0."""
        terms = 0
        if self.name == "dot_general":
            (left, _), ((summed, _), _) = self.inputs, self.params["dimension_numbers"]
            terms = math.prod(left.shape[axis] for axis in summed)
        elif self.name == "conv_general_dilated":
            (_, weight), (filters, *_) = self.inputs, self.params["dimension_numbers"].rhs_spec
            terms = math.prod(weight.shape) // weight.shape[filters]
        return terms * sum(math.prod(slot.shape) for slot in self.outputs)


@dataclass(frozen=True)
class Program:
    """Steps in running order, with every call written out.

    A `scan`, `while` or `cond` step holds the programs that it runs under `params["programs"]`.
    """

    inputs: Sequence[Slot]
    steps: Sequence[Step]
    outputs: Sequence[Slot]

    @classmethod
    def of(cls, traced: Any) -> "Program":
        """The program of what `jax.make_jaxpr` gave, without what no output needs."""
        inputs, steps = [_slot(aval) for aval in traced.in_avals], list[Step]()
        outputs = _inline(traced, inputs, steps)
        return cls(inputs, steps, outputs).keeping(outputs)

    def all_steps(self) -> Iterator[Step]:
        """Its steps, and those of the programs within them."""
        for step in self.steps:
            yield step
            for inner in step.params.get("programs", ()):
                yield from inner.all_steps()

    @property
    def work(self) -> int:
        """The multiplications of its products, with each loop's counted once."""
        return sum(step.work for step in self.all_steps())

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
    params = step.params
    if None in (platforms := params.get("branches_platforms") or ()):
        # `lax.platform_dependent`'s default, since we are none of XLA's back ends.
        return _inline(params["branches"][platforms.index(None)], step.inputs[1:], steps)
    if step.name == "cond":
        params = {"programs": [Program.of(branch) for branch in params["branches"]]}
    elif step.name == "while":
        programs = [Program.of(params[part]) for part in ("cond_jaxpr", "body_jaxpr")]
        params = params | {"programs": programs}
    elif step.name == "scan":
        body = Program.of(params["jaxpr"])
        # JAX's versions count a scan's parts differently, but what is scanned has an extra axis.
        n_carried = _same_rank(step.outputs, body.outputs)
        n_fixed = _same_rank(step.inputs, body.inputs) - n_carried
        params = params | {"programs": [body], "n_fixed": n_fixed, "n_carried": n_carried}
    steps.append(replace(step, params=params))
    return step.outputs


def _same_rank(outer: Sequence[Slot], inner: Sequence[Slot]) -> int:
    return sum(len(a.shape) == len(b.shape) for a, b in zip(outer, inner, strict=True))
