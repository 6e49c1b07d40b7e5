"""Code under construction: the few things that both LLVM and C are asked to write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partialmethod
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

BOOL = np.dtype(bool)
PAIR = np.dtype(np.uint32)
"""Two bfloat16 numbers in a word, as the factors of a float32 product."""
PAIRS_AT_ONCE = 16
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that holds numbers of one type."""

    name: str
    dtype: np.dtype
    is_fixed: bool = False


@dataclass(frozen=True, eq=False)
class Number:
    """A value in the code: one number, or a vector of `lanes`. Its operators write code."""

    code: "Code"
    text: str
    dtype: np.dtype
    lanes: int = 1

    def _with(self, operation: str, other: Any) -> "Number":
        return self.code.combine(operation, self, self.like(other))

    def _after(self, operation: str, other: Any) -> "Number":
        return self.code.combine(operation, self.like(other), self)

    __add__ = __radd__ = partialmethod(_with, "add")
    __mul__ = __rmul__ = partialmethod(_with, "mul")
    __sub__, __rsub__ = partialmethod(_with, "sub"), partialmethod(_after, "sub")
    __truediv__, __rtruediv__ = partialmethod(_with, "div"), partialmethod(_after, "div")
    # These two are for indices, which are never negative.
    __floordiv__, __mod__ = partialmethod(_with, "div"), partialmethod(_with, "rem")
    __and__, __or__ = partialmethod(_with, "and"), partialmethod(_with, "or")
    __xor__ = partialmethod(_with, "xor")
    __lshift__, __rshift__ = partialmethod(_with, "shl"), partialmethod(_with, "shr")
    __lt__, __gt__ = partialmethod(_with, "lt"), partialmethod(_with, "gt")
    equals = partialmethod(_with, "eq")

    def like(self, value: Any) -> "Number":
        """`value` as a number of this type, unless it is a `Number` already."""
        return value if isinstance(value, Number) else self.code.constant(value, self.dtype)

    def to(self, dtype: DTypeLike) -> "Number":
        """The nearest value of another type."""
        if dtype == self.dtype:
            return self
        return self._with("ne", 0) if dtype == BOOL else self.code.cast(self, np.dtype(dtype))

    def bits_as(self, dtype: DTypeLike) -> "Number":
        """The same bits, read as another type of the same size."""
        return self.code.reinterpret(self, np.dtype(dtype))

    def unless(self, condition: "Number", other: Any) -> "Number":
        """This number, but `other` where `condition` holds."""
        return self.code.select(condition, self.like(other), self)

    @property
    def is_nan(self) -> "Number":
        """Whether it is NaN."""
        return self._with("ne", self)

    def at_least(self, low: Any) -> "Number":
        """The larger of the two; NaN only if this one is."""
        return self.unless(self < low, low)

    def at_most(self, high: Any) -> "Number":
        """The smaller of the two; NaN only if this one is."""
        return self.unless(self > high, high)


Index = Any
"""A place in a buffer: a Python integer, or a `Number` if it is known only as the code runs."""
Variable = tuple[Callable[[], Number], Callable[[Number], None]]
"""The functions that read and assign a variable."""


class Code(ABC):
    """The body of one function, as it is written. A single number mixes freely with vectors."""

    lanes: int
    """How many numbers one instruction should handle."""
    accumulators: int
    """How many such vectors a loop can keep in registers."""
    index_type: np.dtype

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = count()

    def new_name(self, prefix: str) -> str:
        """A name that nothing else has."""
        return f"{prefix}{next(self._numbers)}"

    def index(self, place: Index) -> Number:
        """A place as a `Number`."""
        return place if isinstance(place, Number) else self.constant(place, self.index_type)

    def loop(self, times: int, work: int = 0) -> Iterator[Index]:
        """What is written in a `for` over this runs that many times.

        Give the whole loop's `work`, in multiplications, only if its turns may run in any order.
        """
        if times <= 1:
            return iter(range(times))
        return self._shared_loop(times) if self.shares(work) else self._loop(times)

    def shares(self, work: int) -> bool:
        """Whether threads would share a loop of so much work, if it were written now."""
        return False

    def _shared_loop(self, times: int) -> Iterator[Number]:
        return self._loop(times)

    def tiles(self, length: int, width: int, work: int = 0) -> Iterator[tuple[Index, int]]:
        """The same over a length cut into tiles. Gives each one's start and width."""
        n_whole, rest = divmod(length, width)
        for tile in self.loop(n_whole, work):
            yield tile * width if width > 1 else tile, width
        if rest:
            yield n_whole * width, rest

    def vector_tiles(self, length: int, width: int, work: int = 0) -> Iterator[tuple[Index, int]]:
        """Tiles that a variable can hold: 1, 2, 4 or 8 vectors, or a part of one.

        LLVM splits a variable of any other width into single numbers.
        """
        for start, left in self.tiles(length, width, work):
            while left:
                lanes = left if left < self.lanes else 2 ** (left.bit_length() - 1)
                yield start, lanes
                start, left = start + lanes, left - lanes

    def _loop(self, times: int) -> Iterator[Number]:
        read, write = self.variable(self.index(0))
        for _ in self.repeat(lambda: read() < times):
            yield (index := read())
            write(index + 1)

    @abstractmethod
    def repeat(self, test: Callable[[], Number]) -> Iterator[None]:
        """The same for as long as a condition holds, which `test` writes the code of."""

    @abstractmethod
    def branch(self, condition: Number) -> Iterator[None]:
        """The same once if the condition holds, and else not at all."""

    @abstractmethod
    def constant(self, value: Any, dtype: np.dtype) -> Number:
        """One fixed number."""

    @abstractmethod
    def table(self, values: np.ndarray) -> Buffer:
        """A buffer of fixed numbers."""

    @abstractmethod
    def scratch(self, size: int, dtype: np.dtype) -> Buffer:
        """A buffer for results along the way. Its memory may be reused once it is let go."""

    @abstractmethod
    def variable(self, initial: Number, lanes: int = 1) -> Variable:
        """A number that a loop may change."""

    @abstractmethod
    def load(self, buffer: Buffer, place: Index, lanes: int = 1) -> Number:
        """`lanes` numbers from `place` on."""

    @abstractmethod
    def store(self, buffer: Buffer, place: Index, number: Number, lanes: int = 1) -> None:
        """The inverse of `load`."""

    @abstractmethod
    def combine(self, operation: str, a: Number, b: Number) -> Number:
        """One of `COMPARISONS`, or add, sub, mul, div, rem, and, or, xor, shl or shr."""

    @abstractmethod
    def select(self, condition: Number, if_true: Number, if_false: Number) -> Number:
        """One number or the other."""

    @abstractmethod
    def cast(self, number: Number, dtype: np.dtype) -> Number:
        """See `Number.to`."""

    @abstractmethod
    def reinterpret(self, number: Number, dtype: np.dtype) -> Number:
        """See `Number.bits_as`."""

    @abstractmethod
    def call(self, function: str, *numbers: Number) -> Number:
        """A function of C's maths library, such as `exp`."""

    def pick(self, vectors: Sequence[Number], places: Sequence[int]) -> Number:
        """A vector of these lanes of one vector, or of two end to end."""
        raise NotImplementedError("This code has no vectors.")

    def multiply_add(self, a: Number, b: Number, c: Number) -> Number:
        """a b + c. Where there are vectors, `a` and `b` may be pairs: c + a₀ b₀ + a₁ b₁."""
        return a * b + c
