"""exp and tanh in float32 from plain arithmetic, which handles whole vectors where libm cannot."""

import math
from collections.abc import Sequence

import numpy as np

from surefoot.lowering.code import Number

# ln 2 in two parts, the first of which has so few bits that its multiples are exact.
_LN2_HEAD = 355 / 512
_LN2_TAIL = math.log(2) - _LN2_HEAD


def polynomial(coefficients: Sequence[float], x: Number) -> Number:
    """By Horner's rule, with the highest power first."""
    total, *rest = map(x.like, coefficients)
    for coefficient in rest:
        total = x.code.multiply_add(total, x, coefficient)
    return total


def exp(x: Number) -> Number:
    """eˣ = 2ⁿ eʳ, with |r| ≤ ½ ln 2. Below e⁻⁸⁷ it gives 0, since subnormal numbers are slow."""
    x = x.at_least(-87.3).at_most(89)
    n = x.code.call("rint", x * (1 / math.log(2)))
    small = polynomial(
        [2 / math.factorial(k) for k in range(7, -1, -1)], x - n * _LN2_HEAD - n * _LN2_TAIL
    )
    # Adding 2²³ leaves the whole number in the low bits, from where it moves to the exponent's.
    half_power = ((n + (2**23 + 126)).bits_as(np.uint32) << 23).bits_as(np.float32)
    return small * half_power


def tanh(x: Number) -> Number:
    """By its series near 0, where the quotient would lose its digits."""
    square = x * x
    quotient = 1 - 2 / (exp(x.at_least(-10).at_most(10) * 2) + 1)
    series = polynomial([62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1], square) * x
    return quotient.unless(square < 0.09, series)
