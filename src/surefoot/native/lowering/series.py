"""exp, log and tanh in float32, from plain arithmetic.

Unlike a system's maths library, they handle whole vectors and give the same bits on every system.
"""

import math
from collections.abc import Sequence

import numpy as np

from surefoot.native.lowering.code import Number

# ln 2 in two parts, the first of which has so few bits that its multiples are exact.
_LN2_HEAD = 355 / 512
_LN2_TAIL = math.log(2) - _LN2_HEAD
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
_TANH_END = 7.99881172180175781
_TANH_ABOVE = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
_TANH_BELOW = (
    1.19825839466702e-06,
    1.18534705686654e-04,
    2.26843463243900e-03,
    4.89352518554385e-03,
)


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


def expm1(x: Number) -> Number:
    """eˣ - 1, by its own series where the subtraction would cancel."""
    near_zero = x * polynomial([1 / math.factorial(k) for k in range(10, 0, -1)], x)
    return (exp(x) - 1).unless(x * x < 1, near_zero)


def log(x: Number) -> Number:
    """ln 2ⁿ(1 + f) = n ln 2 + 2 artanh s, with 1 + f between √½ and √2, and s = f / (2 + f)."""
    bits = x.bits_as(np.int32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    n, f = exponent.to(np.float32), (bits - (exponent << 23)).bits_as(np.float32) - 1
    s = f / (2 + f)
    square = s * s
    # 2s = f - sf, which leaves the largest term exact.
    small = f - s * (f - square * polynomial([2 / 9, 2 / 7, 2 / 5, 2 / 3], square))
    result = x.unless(x < math.inf, n * _LN2_HEAD + (n * _LN2_TAIL + small))
    return result.unless(x < 0, math.nan).unless(x.equals(0), -math.inf)


def log1p(x: Number) -> Number:
    """ln(1 + x), scaled by what rounding 1 + x did to x."""
    rounded = 1 + x
    return (log(rounded) * (x / (rounded - 1))).unless(rounded.equals(1) | x.equals(math.inf), x)


def tanh(x: Number) -> Number:
    """By the rational function that Eigen and XLA use. It reaches ±1 where `x` is held."""
    x = x.at_least(-_TANH_END).at_most(_TANH_END)
    square = x * x
    return x * polynomial(_TANH_ABOVE, square) / polynomial(_TANH_BELOW, square)
