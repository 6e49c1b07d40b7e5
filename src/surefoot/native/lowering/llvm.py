"""A program as LLVM's text, from which `machine` makes machine code."""

import re
import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefoot.native.lowering import series, threads
from surefoot.native.lowering.code import (
    BOOL,
    COMPARISONS,
    PAIR,
    PAIRS_AT_ONCE,
    Buffer,
    Code,
    Index,
    Number,
    Variable,
)
from surefoot.native.lowering.machine import Source
from surefoot.native.lowering.program import Program, Slot
from surefoot.native.lowering.translation import translate, view_of

_INTRINSICS = ("sqrt", "floor", "ceil", "rint", "round", "fmuladd")
_SERIES = {name: getattr(series, name) for name in ("exp", "expm1", "log", "log1p", "tanh")}
_ACCUMULATORS = {4: 20, 8: 12, 16: 16}  # By the lanes of a vector: NEON, AVX2 and AVX-512.
_LARGEST_ON_STACK = 16
_ALIGNMENT = 64
# In multiplications. Waking threads takes tens of microseconds, and posting a loop to them a few.
_SMALLEST_PRODUCT_FOR_THREADS, _LEAST_WORK_TO_SHARE = 2_000_000, 1_000_000
_BYTE, _DOUBLE = np.dtype(np.uint8), np.dtype(np.float64)


def lower(program: Program, n_in_place: int = 0, lanes: int = 8) -> Source:
    """The first `n_in_place` outputs overwrite as many of the first inputs."""
    has_threads = any(step.work >= _SMALLEST_PRODUCT_FOR_THREADS for step in program.all_steps())
    code, table = _Llvm(lanes, has_threads), Buffer("%table", np.dtype(np.int64))
    used, views = program.needed_for(program.outputs) | {*program.inputs[:n_in_place]}, []
    for number, slot in enumerate([*program.inputs, *program.outputs[n_in_place:]]):
        start, row_bytes = code.load(table, 2 * number), code.load(table, 2 * number + 1)
        address = start + Number(code, "%row", table.dtype) * row_bytes
        # What is neither read nor written may be of any type.
        like = slot if slot in used else Slot(slot.shape, _BYTE)
        views.append(view_of(code.write(f"inttoptr i64 {address.text} to ptr"), like))
    n_inputs = len(program.inputs)
    translate(code, program, views[:n_inputs], [*views[:n_in_place], *views[n_inputs:]])
    main = code.function("void @program(ptr %table, i64 %row, ptr %scratch, ptr %team)")
    text = "\n".join([*code.globals, main])
    if not code.shared_frames:
        return Source(text, code.frame.scratch_bytes)
    each = max(frame.scratch_bytes for frame in code.shared_frames)
    return Source(text + threads.RUNTIME, code.frame.scratch_bytes, scratch_for_a_thread=each)


def _type(dtype: np.dtype, lanes: int = 1) -> str:
    if dtype.kind == "f":
        name = "float" if dtype == np.float32 else "double"
    else:
        name = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _in_memory(dtype: np.dtype) -> np.dtype:
    return _BYTE if dtype == BOOL else dtype


@dataclass
class _Frame:
    """The memory of one function: its variables, and its scratch with the free blocks by size."""

    locals: list[str] = field(default_factory=list)
    scratch_bytes: int = 0
    free: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))


class _Llvm(Code):
    """The body of a function in LLVM's text, with vectors of `lanes` numbers."""

    index_type = np.dtype(np.int64)

    def __init__(self, lanes: int, has_threads: bool) -> None:
        super().__init__()
        self.lanes, self.accumulators = lanes, _ACCUMULATORS[lanes]
        self.globals: dict[str, None] = {}
        self.frame, self.shared_frames = _Frame(), list[_Frame]()
        self._may_share = has_threads
        self._types: dict[str, str] = {}  # Of every value but the pointers.

    def function(self, signature: str, prologue: Sequence[str] = ()) -> str:
        """The definition of the function whose body has been written."""
        bits = 32 * self.lanes
        width = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        head = f"define {signature} nounwind noinline {width} {{"
        return "\n".join([head, *self.frame.locals, *prologue, *self.lines, "ret void", "}"])

    def write(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.new_name('%v'))} = {instruction}")
        return name

    def _result(self, instruction: str, dtype: np.dtype, lanes: int) -> Number:
        self._types[name := self.write(instruction)] = _type(dtype, lanes)
        return Number(self, name, dtype, lanes)

    def _widened(self, number: Number, lanes: int) -> str:
        """The text of `number` in every lane."""
        if number.lanes == lanes:
            return number.text
        one, vector = f"{_type(number.dtype)} {number.text}", _type(number.dtype, lanes)
        if not number.text.startswith("%"):
            return f"splat ({one})"
        first = self.write(f"insertelement {vector} poison, {one}, i32 0")
        return self.write(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )

    def _typed(self, *numbers: Number) -> tuple[str, int]:
        """The numbers as a list of arguments of one width, and that width."""
        lanes = max(number.lanes for number in numbers)
        arguments = [f"{_type(x.dtype, lanes)} {self._widened(x, lanes)}" for x in numbers]
        return ", ".join(arguments), lanes

    def _lane_by_lane(self, function: Callable[..., Number], *numbers: Number) -> Number:
        lanes, vector = max(number.lanes for number in numbers), "poison"
        for lane in range(lanes):
            picked = (
                f"extractelement {_type(x.dtype, x.lanes)} {x.text}, i32 {lane}" for x in numbers
            )
            singles = [
                x if x.lanes == 1 else self._result(pick, x.dtype, 1)
                for x, pick in zip(numbers, picked, strict=True)
            ]
            one = function(*singles)
            into = f"{_type(one.dtype, lanes)} {vector}"
            vector = self.write(f"insertelement {into}, {_type(one.dtype)} {one.text}, i32 {lane}")
        return Number(self, vector, one.dtype, lanes)

    def _loop(self, times: int) -> Iterator[Number]:
        """With its test at the end, which saves a jump at each turn."""
        (read, write), body = self.variable(self.index(0)), self.new_name("body")
        self._enter(body)
        yield (index := read())
        write(following := index + 1)
        self._fork(following < times, body)

    def shares(self, work: int) -> bool:
        return self._may_share and work >= _LEAST_WORK_TO_SHARE

    def _shared_loop(self, times: int) -> Iterator[Number]:
        """As a function of its own, which runs one part of the turns, and has its own scratch."""
        outer = self.lines, self.frame
        self.lines, self.frame, self._may_share = [], _Frame(), False
        part, n_parts = (Number(self, name, self.index_type) for name in ("%part", "%n_parts"))
        (read, write), end = self.variable(part * times // n_parts), (part + 1) * times // n_parts
        for _ in self.repeat(lambda: read() < end):
            yield (index := read())
            write(index + 1)

        # What it reads of the outer function's values is passed in one structure.
        body = "\n".join([*self.frame.locals, *self.lines])
        defined = set(re.findall(r"(%\w+) =", body))
        captured = sorted(set(re.findall(r"%(?:v|small)\d+", body)) - defined)
        kinds = [self._types.get(value, "ptr") for value in captured]
        name, values = self.new_name("@loop"), self.new_name("%values")
        structure, loads, stores = f"{{{', '.join(kinds)}}}", [], []
        for number, (value, kind) in enumerate(zip(captured, kinds, strict=True)):
            place = f"{values}.{number}"
            locate = f"{place} = getelementptr {structure}, ptr {values}, i32 0, i32 {number}"
            loads += [locate, f"{value} = load {kind}, ptr {place}"]
            stores += [locate, f"store {kind} {value}, ptr {place}"]
        signature = f"private void {name}(ptr {values}, i64 %part, i64 %n_parts, ptr %scratch)"
        self.globals[self.function(signature, loads)] = None
        self.shared_frames.append(self.frame)

        (self.lines, self.frame), self._may_share = outer, True
        self.frame.locals.append(f"{values} = alloca {structure}")
        self.lines += [*stores, f"call void @share(ptr %team, ptr {name}, ptr {values})"]

    def repeat(self, test: Callable[[], Number]) -> Iterator[None]:
        self._enter(start := self.new_name("test"))
        self._fork(test() ^ True, after := self.new_name("after"))
        yield
        self.lines += [f"br label %{start}", f"{after}:"]

    def branch(self, condition: Number) -> Iterator[None]:
        self._fork(condition ^ True, after := self.new_name("after"))
        yield
        self._enter(after)

    def _enter(self, label: str) -> None:
        self.lines += [f"br label %{label}", f"{label}:"]

    def _fork(self, condition: Number, label: str) -> None:
        """Jump if the condition holds, and else go on."""
        on = self.new_name("on")
        self.lines += [f"br i1 {condition.text}, label %{label}, label %{on}", f"{on}:"]

    def constant(self, value: Any, dtype: np.dtype) -> Number:
        if dtype.kind == "f":
            return Number(self, f"0x{struct.pack('>d', dtype.type(value)).hex()}", dtype)
        return Number(self, str(bool(value)).lower() if dtype == BOOL else str(int(value)), dtype)

    def table(self, values: np.ndarray) -> Buffer:
        name, data = self.new_name("@table"), values.tobytes().hex("\\")
        definition = f'{name} = private constant [{values.nbytes} x i8] c"\\{data}", align 64'
        self.globals[definition] = None
        return Buffer(name, values.dtype, is_fixed=True)

    def scratch(self, size: int, dtype: np.dtype) -> Buffer:
        if size <= _LARGEST_ON_STACK:
            name = self.new_name("%small")
            self.frame.locals.append(f"{name} = alloca [{size} x {_type(_in_memory(dtype))}]")
            return Buffer(name, dtype)
        # Memory that was just let go is reused first, as it is still in the cache.
        n_bytes = -(-size * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        if not (free := self.frame.free[n_bytes]):
            free.append(self.frame.scratch_bytes)
            self.frame.scratch_bytes += n_bytes
        start = free.pop()
        buffer = Buffer(self.write(f"getelementptr i8, ptr %scratch, i64 {start}"), dtype)
        weakref.finalize(buffer, free.append, start)
        return buffer

    def variable(self, initial: Number, lanes: int = 1) -> Variable:
        name, kind = self.new_name("%variable"), _type(initial.dtype, lanes)
        self.frame.locals.append(f"{name} = alloca {kind}")

        def assign(number: Number) -> None:
            self.lines.append(f"store {kind} {self._widened(number, lanes)}, ptr {name}")

        assign(initial)
        return lambda: self._result(f"load {kind}, ptr {name}", initial.dtype, lanes), assign

    def _address(self, buffer: Buffer, place: Index) -> str:
        step = f"{_type(_in_memory(buffer.dtype))}, ptr {buffer.name}, i64 {self.index(place).text}"
        return f"ptr {self.write(f'getelementptr {step}')}, align {buffer.dtype.itemsize}"

    def load(self, buffer: Buffer, place: Index, lanes: int = 1) -> Number:
        held = _in_memory(buffer.dtype)
        instruction = f"load {_type(held, lanes)}, {self._address(buffer, place)}"
        return self._result(instruction, held, lanes).to(buffer.dtype)

    def store(self, buffer: Buffer, place: Index, number: Number, lanes: int = 1) -> None:
        held = _in_memory(buffer.dtype)
        value = f"{_type(held, lanes)} {self._widened(number.to(held), lanes)}"
        self.lines.append(f"store {value}, {self._address(buffer, place)}")

    def combine(self, operation: str, a: Number, b: Number) -> Number:
        lanes, kind, compares = max(a.lanes, b.lanes), a.dtype.kind, operation in COMPARISONS
        sign = "s" if kind == "i" else "u"
        if kind == "f" and compares:
            name = f"fcmp {'u' if operation == 'ne' else 'o'}{operation}"
        elif kind == "f":
            name = f"f{operation}"
        elif compares:
            name = f"icmp {'' if operation in ('eq', 'ne') else sign}{operation}"
        elif operation == "shr":
            name = "ashr" if kind == "i" else "lshr"
        elif operation in ("div", "rem"):
            name = sign + operation
        else:
            name = operation
        operands = f"{_type(a.dtype, lanes)} {self._widened(a, lanes)}, {self._widened(b, lanes)}"
        return self._result(f"{name} {operands}", BOOL if compares else a.dtype, lanes)

    def select(self, condition: Number, if_true: Number, if_false: Number) -> Number:
        arguments, lanes = self._typed(condition, if_true, if_false)
        return self._result(f"select {arguments}", if_true.dtype, lanes)

    def cast(self, number: Number, dtype: np.dtype) -> Number:
        old, is_signed = number.dtype, number.dtype.kind == "i"
        grows = old == BOOL or dtype.itemsize > old.itemsize
        if old.kind == "f" and dtype.kind != "f":
            return self._intrinsic(f"fpto{'s' if dtype.kind == 'i' else 'u'}i.sat", dtype, number)
        if old.kind == "f":
            name = "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if is_signed else "uitofp"
        elif grows:
            name = "sext" if is_signed else "zext"
        else:
            name = "trunc" if dtype.itemsize < old.itemsize else "bitcast"
        return self._converted(name, number, dtype)

    def reinterpret(self, number: Number, dtype: np.dtype) -> Number:
        return self._converted("bitcast", number, dtype)

    def _converted(self, name: str, number: Number, dtype: np.dtype) -> Number:
        argument, lanes = self._typed(number)
        return self._result(f"{name} {argument} to {_type(dtype, lanes)}", dtype, lanes)

    def _intrinsic(self, name: str, dtype: np.dtype, *numbers: Number) -> Number:
        """LLVM's parser declares an intrinsic itself, for the types that it is called with."""
        arguments, lanes = self._typed(*numbers)
        return self._result(f"call {_type(dtype, lanes)} @llvm.{name}({arguments})", dtype, lanes)

    def call(self, function: str, *numbers: Number) -> Number:
        dtype = numbers[0].dtype
        if function in _INTRINSICS:
            return self._intrinsic(function, dtype, *numbers)
        if function in _SERIES and dtype == np.float32:
            return _SERIES[function](*numbers)
        if any(x.lanes > 1 for x in numbers):
            return self._lane_by_lane(lambda *singles: self.call(function, *singles), *numbers)
        # Systems' maths libraries differ in the last bit, which rounding from float64 hides.
        arguments, _ = self._typed(*(x.to(_DOUBLE) for x in numbers))
        self.globals[f"declare double @{function}({', '.join(['double'] * len(numbers))})"] = None
        return self._result(f"call double @{function}({arguments})", _DOUBLE, 1).to(dtype)

    def pick(self, vectors: Sequence[Number], places: Sequence[int]) -> Number:
        first, last = vectors[0], vectors[-1]
        if first is last and first.lanes == 1:  # It stands for the same number in every lane.
            return first
        both, _ = self._typed(first, last)
        if len(places) == 1:
            instruction = f"extractelement {self._typed(first)[0]}, i32 {places[0]}"
        else:
            order = ", ".join(f"i32 {place}" for place in places)
            instruction = f"shufflevector {both}, <{len(places)} x i32> <{order}>"
        return self._result(instruction, first.dtype, len(places))

    def multiply_add(self, a: Number, b: Number, c: Number) -> Number:
        if c.dtype.kind != "f":
            return a * b + c
        return self._add_pairs(a, b, c) if a.dtype == PAIR else self.call("fmuladd", a, b, c)

    def _add_pairs(self, a: Number, b: Number, c: Number) -> Number:
        """By halves, down to the width of the function that `machine` supplies."""
        if c.lanes == PAIRS_AT_ONCE:
            call = f"call {_type(c.dtype, c.lanes)} @add_pairs({self._typed(a, b, c)[0]})"
            return self._result(call, c.dtype, c.lanes)
        halves = range(c.lanes // 2), range(c.lanes // 2, c.lanes)
        sums = [self._add_pairs(*(self.pick([x], half) for x in (a, b, c))) for half in halves]
        return self.pick(sums, range(c.lanes))
