"""The JAX operations that compute each entry from the same entry of their inputs."""

from collections.abc import Callable
from functools import partial, reduce
from operator import mul
from typing import Any

import numpy as np

from surefoot.native.lowering.arrays import Array
from surefoot.native.lowering.code import BOOL, COMPARISONS, Number
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.operation import Operation, Rule

_LIBRARY = (
    *("acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1"),
    *("floor", "log", "log1p", "sin", "sinh", "sqrt", "tan", "tanh"),
    *("acosh", "asinh", "atanh", "cbrt", "exp2"),
)


def _combine(name: str, a: Number, b: Number) -> Number:
    return a.code.combine(name, a, b)


def _call(name: str, first: Number, *others: Number) -> Number:
    return first.code.call(name, first, *(other.to(first.dtype) for other in others))


def _divide(name: str, a: Number, b: Number) -> Number:
    if a.dtype.kind == "f":
        return _call("fmod", a, b) if name == "rem" else a / b
    # A processor traps on both of these. By 0, XLA gives all ones, or the dividend.
    by_zero, all_ones = b.equals(0), np.array(-1).astype(a.dtype).item()
    overflows = b.equals(-1) & a.equals(np.iinfo(a.dtype).min) if a.dtype.kind == "i" else by_zero
    result = _combine(name, a, b.unless(by_zero | overflows, 1))
    return result.unless(by_zero, a if name == "rem" else all_ones)


def _shift(name: str, x: Number, places: Number) -> Number:
    """A logical shift, which gives 0 once every bit has gone."""
    unsigned, last = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize - 1
    places = places.to(unsigned)
    return _combine(name, x.to(unsigned), places & last).unless(places > last, 0).to(x.dtype)


def _negate(x: Number) -> Number:
    return x * -1 if x.dtype.kind == "f" else 0 - x


def larger(a: Number, b: Number) -> Number:
    """The maximum, which is NaN if either is."""
    return a.unless((a < b) | b.is_nan, b)


def smaller(a: Number, b: Number) -> Number:
    """The minimum, which is NaN if either is."""
    return a.unless((a > b) | b.is_nan, b)


def _select(which: Number, first: Number, *others: Number) -> Number:
    for number, case in enumerate(others, 1):
        first = first.unless(which if which.dtype == BOOL else which.equals(number), case)
    return first


def _power(op: Operation, x: Array) -> Array:
    exponent = op.params["y"]

    def power(number: Number) -> Number:
        product = reduce(mul, [number] * abs(exponent) or [number.like(1)])
        return 1 / product if exponent < 0 else product

    return op.map(power, x)


def _round(op: Operation, x: Array) -> Array:
    to_even = op.params["rounding_method"].name == "TO_NEAREST_EVEN"
    return op.map(partial(_call, "rint" if to_even else "round"), x)


def _reinterpret(op: Operation, x: Array) -> Array:
    if x.dtype.itemsize != op.dtype.itemsize:
        raise UnsupportedError("between types of different sizes")
    return op.map(lambda number: number.bits_as(op.dtype), x)


def _each(function: Callable[..., Any]) -> Rule:
    return lambda op, *operands: op.map(function, *operands)


_ENTRY_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_combine, name) for name in (*COMPARISONS, "add", "sub", "mul")},
    **{name: partial(_combine, name) for name in ("and", "or", "xor")},
    **{name: partial(_call, name) for name in (*_LIBRARY, "pow")},
    **{name: partial(_divide, name) for name in ("div", "rem")},
    "abs": lambda x: x.unless(x < 0, _negate(x)),
    "add_any": partial(_combine, "add"),
    "clamp": lambda low, x, high: x.at_least(low).at_most(high),
    "is_finite": lambda x: (x - x).equals(0),
    "logistic": lambda x: 1 / (1 + _call("exp", _negate(x))),
    "max": larger,
    "min": smaller,
    "neg": _negate,
    "not": lambda x: x ^ np.array(-1).astype(x.dtype).item(),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / _call("sqrt", x),
    "select_n": _select,
    "shift_left": partial(_shift, "shl"),
    "shift_right_logical": partial(_shift, "shr"),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "square": lambda x: x * x,
}
ARITHMETIC_RULES: dict[str, Rule] = {
    **{name: _each(function) for name, function in _ENTRY_RULES.items()},
    "bitcast_convert_type": _reinterpret,
    "convert_element_type": lambda op, x: op.map(lambda number: number.to(op.dtype), x),
    "integer_pow": _power,
    "round": _round,
}
