"""A program as C99, with no allocation, no undefined behaviour and nothing to warn a compiler."""

import math
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.native.lowering.code import BOOL, COMPARISONS, Buffer, Code, Index, Number, Variable

_SYMBOLS = {
    **dict(zip(COMPARISONS, ("<", "<=", ">", ">=", "==", "!="), strict=True)),
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"},
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"},
}
_LOGICAL_SYMBOLS = _SYMBOLS | {"add": "|", "mul": "&"}
_RING = ("add", "sub", "mul")
_NUMBERS_PER_LINE = 6


def c_type(dtype: np.dtype) -> str:
    """C's name for a NumPy type."""
    if dtype.kind == "f":
        return "float" if dtype == np.float32 else "double"
    return "bool" if dtype == BOOL else f"{dtype.name}_t"


def _suffix(dtype: np.dtype) -> str:
    """What C adds to a literal, or to a function of its maths library, for this type."""
    return "f" if dtype == np.float32 else ""


def _literal(value: Any, dtype: np.dtype) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtype.kind == "u":
        return f"{int(value)}u"
    if dtype.kind == "i":  # C reads -n as minus n, and the lowest number's n does not fit.
        return f"{dtype.name.upper()}_MIN" if value == np.iinfo(dtype).min else str(int(value))
    if not math.isfinite(value):
        infinity = "-INFINITY" if value < 0 else "INFINITY"
        return "NAN" if math.isnan(value) else infinity
    # Only hexadecimal is sure to be read exactly.
    digits, exponent = float(value).hex().split("p")
    return f"{digits.rstrip('0')}p{exponent}{_suffix(dtype)}"


@dataclass(frozen=True, eq=False)
class _Literal(Number):
    """A constant."""


@dataclass(frozen=True, eq=False)
class _Place(Number):
    """A formula of loop counters. It lies within an array, so it cannot overflow."""


class C99(Code):
    """The body of a function, and the tables that it reads.

    Results along the way lie in one array for each type, named `work` and then the type's name.
    """

    lanes, accumulators, index_type = 1, 4, np.dtype(np.int32)

    def __init__(self, prefix: str, work: str) -> None:
        """`prefix` starts the name of each table."""
        super().__init__()
        self.work_sizes: dict[np.dtype, int] = {}
        self._prefix, self._work, self._depth = prefix, work, 1
        self._taken = defaultdict[np.dtype, dict[int, int]](dict)
        self._tables: dict[str, np.ndarray] = {}
        self._lines_setting = defaultdict[str | None, list[int]](list)

    def finish(self) -> tuple[dict[str, np.ndarray], str]:
        """The tables and the body, without what is never read, which a compiler would warn of."""
        needed, waiting = set[str | None](), {None}
        while waiting:
            needed |= waiting
            lines = [self.lines[row] for name in waiting for row in self._lines_setting[name]]
            waiting = set(re.findall(r"\w+", "\n".join(lines))) - needed
        rows = sorted(row for name in needed for row in self._lines_setting[name])
        tables = {name: values for name, values in self._tables.items() if name in needed}
        return tables, "\n".join(self.lines[row] for row in rows)

    def _write(self, line: str, sets: str | None = None) -> None:
        self._lines_setting[sets].append(len(self.lines))
        self.lines.append("    " * self._depth + line)

    def _result(self, expression: str, dtype: np.dtype) -> Number:
        name = self.new_name("v")
        self._write(f"{c_type(dtype)} {name} = {expression};", name)
        return Number(self, name, dtype)

    def _named(self, number: Number) -> str:
        """The number in a variable, where no compiler judges its value."""
        return (number if type(number) is Number else self._result(number.text, number.dtype)).text

    def _block(self, head: str) -> Iterator[None]:
        self._write(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write("}")

    def _loop(self, times: int) -> Iterator[Number]:
        name = self.new_name("i")
        for _ in self._block(f"for (int32_t {name} = 0; {name} < {times}; {name}++)"):
            yield _Place(self, name, self.index_type)

    def repeat(self, test: Callable[[], Number]) -> Iterator[None]:
        for _ in self._block("for (;;)"):
            self._write(f"if (!{test().text}) break;")
            yield

    def branch(self, condition: Number) -> Iterator[None]:
        return self._block(f"if ({condition.text})")

    def constant(self, value: Any, dtype: np.dtype) -> Number:
        return _Literal(self, _literal(np.array(value).astype(dtype).item(), dtype), dtype)

    def table(self, values: np.ndarray) -> Buffer:
        self._tables[name := self.new_name(f"{self._prefix}_table")] = values
        return Buffer(name, values.dtype, is_fixed=True)

    def scratch(self, size: int, dtype: np.dtype) -> Buffer:
        taken, start = self._taken[dtype], 0
        for first, end in sorted(taken.items()):
            if start + size <= first:
                break
            start = end
        taken[start] = start + size
        self.work_sizes[dtype] = max(self.work_sizes.get(dtype, 0), start + size)
        buffer = Buffer(f"({self._work}{dtype.name} + {start})", dtype)
        weakref.finalize(buffer, taken.pop, start)
        return buffer

    def variable(self, initial: Number, lanes: int = 1) -> Variable:
        name = self._result(initial.text, initial.dtype).text
        return (
            lambda: self._result(name, initial.dtype),
            lambda number: self._write(f"{name} = {number.text};", name),
        )

    def load(self, buffer: Buffer, place: Index, lanes: int = 1) -> Number:
        return self._result(f"{buffer.name}[{self.index(place).text}]", buffer.dtype)

    def store(self, buffer: Buffer, place: Index, number: Number, lanes: int = 1) -> None:
        self._write(f"{buffer.name}[{self.index(place).text}] = {number.text};")

    def combine(self, operation: str, a: Number, b: Number) -> Number:
        dtype, kinds = a.dtype, {type(a), type(b)}
        symbol = (_LOGICAL_SYMBOLS if dtype == BOOL else _SYMBOLS)[operation]
        if operation in _RING and _Place in kinds and Number not in kinds:
            return _Place(self, f"({a.text} {symbol} {b.text})", dtype)
        if operation in COMPARISONS and dtype.kind != "f":
            if a.text == b.text:
                return self.constant(operation in ("le", "ge", "eq"), BOOL)
            return self._result(f"{self._named(a)} {symbol} {self._named(b)}", BOOL)
        if dtype.kind in "fb":
            result = BOOL if operation in COMPARISONS else dtype
            return self._result(f"{a.text} {symbol} {b.text}", result)
        if operation in (*_RING, "shl"):
            # Only unsigned numbers may wrap around, and narrow ones would be promoted to signed.
            wide = f"(uint{max(8 * dtype.itemsize, 32)}_t)"
            return self._narrowed(f"{wide}{a.text} {symbol} {wide}{b.text}", dtype)
        return self._narrowed(f"{self._named(a)} {symbol} {b.text}", dtype)

    def _narrowed(self, expression: str, dtype: np.dtype) -> Number:
        return self._result(f"({c_type(dtype)})({expression})", dtype)

    def select(self, condition: Number, if_true: Number, if_false: Number) -> Number:
        return self._result(f"{condition.text} ? {if_true.text} : {if_false.text}", if_true.dtype)

    def cast(self, number: Number, dtype: np.dtype) -> Number:
        if number.dtype.kind != "f" or dtype.kind == "f":
            return self._result(f"({c_type(dtype)}){number.text}", dtype)
        # C converts only what fits. XLA gives the nearest end for the rest, and 0 for NaN.
        limits = np.iinfo(dtype)
        fits_below = number < float(limits.max + 1)
        inside = number.at_least(float(limits.min)).unless(fits_below ^ True, 0)
        whole = self._result(f"({c_type(dtype)}){inside.text}", dtype)
        return whole.unless((fits_below | number.is_nan) ^ True, limits.max)

    def reinterpret(self, number: Number, dtype: np.dtype) -> Number:
        source, result = self._named(number), self._result("0", np.dtype(dtype))
        self._write(f"memcpy(&{result.text}, &{source}, sizeof {source});", result.text)
        return result

    def call(self, function: str, *numbers: Number) -> Number:
        first, *_ = numbers
        arguments = ", ".join(number.text for number in numbers)
        return self._result(f"{function}{_suffix(first.dtype)}({arguments})", first.dtype)


def define_table(name: str, values: np.ndarray) -> str:
    """The definition of a table."""
    numbers = [_literal(value, values.dtype) for value in values.tolist()]
    starts = range(0, len(numbers), _NUMBERS_PER_LINE)
    rows = ",\n    ".join(", ".join(numbers[at : at + _NUMBERS_PER_LINE]) for at in starts)
    return f"static const {c_type(values.dtype)} {name}[{values.size}] = {{\n    {rows}\n}};"
