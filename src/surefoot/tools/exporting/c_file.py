"""A policy's greedy step as one C99 file: its interface, its weights and its code."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, count
from urllib.parse import quote

import numpy as np
from gymnasium import spaces

from surefoot.envs.spaces.entries import PROPOSAL
from surefoot.envs.spaces.nesting import label
from surefoot.native.lowering.c99 import C99, c_type, define_table
from surefoot.native.lowering.translation import translate, view_of
from surefoot.policy.trained import Trained
from surefoot.tools.exporting.origin import origin_of
from surefoot.tools.exporting.step import MaskInput, TensorSpec, trace_step
from surefoot.tools.exporting.wrappers import Wrappers

_FILE = """\
/* A policy exported by Surefoot: {origin}. It takes the greedy action.
 *
 * Compile this file as C99, and link it with the maths library (-lm). To call it from another
 * C or C++ file, define {guard}_DECLARATIONS_ONLY there, and then include this file.
 *
 *     static {name}_state state;
 *     static {name}_input input;
 *     {name}_output output;
 *
 *     {name}_reset(&state);                  at the start of each episode
 *     {name}_act(&state, &input, &output);   at each step, once `input` is filled in
 *
 * Give it observations as {source}.
 * It normalises them itself, and scales its actions. Arrays are flat, in row-major order.
 *
 * Input:
{input_notes}
 * Output:
{output_notes}
 *
 * Constant tables take {table_bytes:,} bytes, and each {name}_state takes {state_bytes:,} bytes.
 * The stack holds single numbers only, never an array. Nothing is allocated and nothing global
 * is written, so any number of states can act at once, in any threads.
 */

#ifndef {guard}_DECLARED
#define {guard}_DECLARED

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {name}_input {{
{input_fields}
}} {name}_input;

typedef struct {name}_output {{
{output_fields}
}} {name}_output;

/* What one instance remembers between steps, if anything, and its room to work in. */
typedef struct {name}_state {{
{state_fields}
}} {name}_state;

void {name}_reset({name}_state *state);
void {name}_act({name}_state *state, const {name}_input *input, {name}_output *output);

#ifdef __cplusplus
}}
#endif

#endif

#ifndef {guard}_DECLARATIONS_ONLY

{includes}

{tables}

void {name}_reset({name}_state *state) {{
    {reset}
}}

void {name}_act({name}_state *state, const {name}_input *input, {name}_output *output) {{
    (void)state;
    (void)input;
{body}
}}

#endif
"""
_FLOAT = np.dtype(np.float32)


def c_file(
    trained: Trained, wrappers: Wrappers, mask: MaskInput, stem: str
) -> tuple[bytes, list[TensorSpec], list[TensorSpec]]:
    """The file's content, and the fields of its input and its output. `stem` starts each name."""
    step = trace_step(trained, wrappers, mask)
    name = _identifier(stem)
    if not name[:1].isalpha():
        name = _identifier(f"policy_{name}")
    inputs, outputs = _as_fields(step.inputs), _as_fields(step.actions)
    *starts, n_remembered = accumulate((math.prod(x.shape) for x in step.memories), initial=0)
    memories = [
        view_of(f"(state->memory + {start})", slot)
        for start, slot in zip(starts, step.memories, strict=True)
    ]
    given, taken = (
        [view_of(_address(struct, spec), slot) for spec, slot in zip(specs, slots, strict=False)]
        for struct, specs, slots in (
            ("input", inputs, step.program.inputs),
            ("output", outputs, step.program.outputs),
        )
    )
    code = C99(name, "state->work_")
    translate(code, step.program, [*given, *memories], [*taken, *memories])
    tables, body = code.finish()
    inputs, outputs = _filled(inputs), _filled(outputs)
    state = _state_fields(n_remembered, code.work_sizes)
    headers = ["math.h", "string.h"] if "memcpy(" in body else ["math.h"]
    forget = f"for (int32_t i = 0; i < {n_remembered}; i++) state->memory[i] = 0;"
    text = _FILE.format(
        origin=_origin(trained),
        source="the env itself gives them" if wrappers.entries else "they were in training",
        name=name,
        guard=name.upper(),
        input_notes=_notes("observation", inputs),
        output_notes=_notes("action", outputs),
        table_bytes=sum(values.nbytes for values in tables.values()),
        state_bytes=_struct_bytes(state),
        input_fields=_declarations(inputs),
        output_fields=_declarations(outputs),
        state_fields=_declarations(state),
        includes="\n".join(f"#include <{header}>" for header in headers),
        tables="\n\n".join(define_table(*table) for table in tables.items()),
        reset=forget if n_remembered else "(void)state;",
        body=body,
    )
    return text.encode("ascii"), inputs, outputs


def _identifier(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def _for_comment(text: str) -> str:
    """Percent-encoded, so it can hold no end of a comment or a line, and no trigraph."""
    return quote(text, safe=" :[]'", errors="backslashreplace")


def _as_fields(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The specs, with distinct C names. None is a keyword, as each starts with its role."""
    plain, fields = {_identifier(spec.name) for spec in specs}, dict[str, TensorSpec]()
    for spec in specs:
        name = _identifier(spec.name)
        if name in fields:
            numbered = (f"{name}_{number}" for number in count(2))
            name = next(x for x in numbered if x not in plain and x not in fields)
        fields[name] = replace(spec, name=name, dtype=spec.jax_dtype)
    return list(fields.values())


def _filled(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The specs that hold any numbers, since C has no empty arrays."""
    return [spec for spec in specs if 0 not in spec.shape]


def _address(struct: str, spec: TensorSpec) -> str:
    return f"{struct}->{spec.name}" if spec.shape else f"(&{struct}->{spec.name})"


def _state_fields(n_remembered: int, work_sizes: dict[np.dtype, int]) -> list[TensorSpec]:
    """The state's fields, widest first to leave no gaps. C has no empty structs."""
    work = [TensorSpec(f"work_{dtype.name}", (size,), dtype) for dtype, size in work_sizes.items()]
    fields = _filled([TensorSpec("memory", (n_remembered,), _FLOAT), *work])
    fields.sort(key=lambda spec: -spec.dtype.itemsize)
    return fields or [TensorSpec("unused", (), _FLOAT)]


def _struct_bytes(fields: Sequence[TensorSpec]) -> int:
    return np.dtype([(spec.name, spec.dtype, spec.shape) for spec in fields], align=True).itemsize


def _declarations(fields: Sequence[TensorSpec]) -> str:
    lines = []
    for spec in fields:
        length = f"[{math.prod(spec.shape)}]" if spec.shape else ""
        lines.append(f"    {c_type(spec.dtype)} {spec.name}{length};")
    return "\n".join(lines)


def _origin(trained: Trained) -> str:
    origin = origin_of(trained.settings)
    algorithm, env_id = origin["algorithm"]["name"], origin["env"]["id"]
    place = f" on {_for_comment(env_id)}" if env_id else ""
    return f"{_for_comment(algorithm)}{place}, after {trained.steps:,} steps"


def _notes(role: str, specs: Sequence[TensorSpec]) -> str:
    lines = []
    for spec in specs:
        if spec.space is None:
            kind = "combination" if len(spec.shape) > 1 else "option"
            meaning = f"true for each {kind} that is allowed"
            if spec.is_optional:
                meaning += "; all false allows them all"
        else:
            whose = "the rule's action" if spec.name.startswith(PROPOSAL) else role
            meaning = _for_comment(label(whose, spec.path)) + _range(spec.space)
        shape = f" {list(spec.shape)}" if spec.shape else ""
        lines.append(f" *     {spec.name}: {c_type(spec.dtype)}{shape}, {meaning}")
    return "\n".join(lines)


def _range(space: spaces.Space) -> str:
    """Its bounds, if all its entries share them."""
    if isinstance(space, spaces.Discrete):
        return f", from {space.start} to {int(space.start) + int(space.n) - 1}"
    if isinstance(space, spaces.Box) and space.is_bounded():
        low, high = space.low.min(), space.high.max()
        if (space.low == low).all() and (space.high == high).all():
            return f", from {low!s} to {high!s}"
    return ""
