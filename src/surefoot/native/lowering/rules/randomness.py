"""JAX's random draws, bit for bit. Here a key is one 64-bit number."""

import math
from collections.abc import Callable

import numpy as np

from surefoot.native.lowering import arrays
from surefoot.native.lowering.arrays import Array
from surefoot.native.lowering.code import Number
from surefoot.native.lowering.program import UnsupportedError
from surefoot.native.lowering.rules.layout import stack, unstack
from surefoot.native.lowering.rules.operation import Operation, Rule
from surefoot.native.lowering.series import polynomial

KEY = np.dtype(np.uint64)
# Threefry-2x32 with 20 rounds (Salmon et al., 2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
# The inverse error function, near the centre and in the tails (Giles, 2010). Highest power first.
_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def _key(high: Number, low: Number) -> Number:
    return (high.to(KEY) << 32) | low.to(KEY)


def _words(key: Number) -> tuple[Number, Number]:
    return (key >> 32).to(np.uint32), key.to(np.uint32)


def _threefry(key: Number, counter: Number) -> tuple[Number, Number]:
    high, low = _words(key)
    schedule = (high, low, high ^ low ^ _PARITY)
    a, b = high, counter.to(np.uint32) + low
    for block in range(1, 6):
        for places in _ROTATIONS[(block - 1) % 2]:
            a += b
            b = ((b << places) | (b >> (32 - places))) ^ a
        a, b = a + schedule[block % 3], b + schedule[(block + 1) % 3] + block
    return a, b


def _counted(op: Operation, keys: Array, finish: Callable[[Number, Number], Number]) -> Array:
    """Hash each key with each index of the axes that the result adds."""
    code, added = op.code, op.shape[len(keys.shape) :]
    counters = arrays.constant(code, np.arange(math.prod(added)).reshape(added), np.uint32)
    keys = arrays.broadcast(code, keys, op.shape, range(len(keys.shape)))
    return arrays.copied(code, op.map(lambda *pair: finish(*_threefry(*pair)), keys, counters))


def _bits(op: Operation, keys: Array) -> Array:
    return _counted(op, keys, _key if op.dtype == KEY else lambda a, b: (a ^ b).to(op.dtype))


def _unwrap(op: Operation, keys: Array) -> Array:
    halves = [
        arrays.elementwise(op.code, half, keys.shape, np.uint32, keys)
        for half in (lambda key: (key >> 32).to(np.uint32), lambda key: key.to(np.uint32))
    ]
    return stack(op.code, halves, len(keys.shape))


def _seed(seed: Number) -> Number:
    return seed.to(f"u{max(seed.dtype.itemsize, 4)}").to(KEY)


def _inverse_erf(op: Operation, x: Array) -> Array:
    if op.dtype != np.float32:
        raise UnsupportedError(f"in {op.dtype}")

    def inverse(x: Number) -> Number:
        w = x.code.call("log1p", x * x * -1) * -1
        tail = polynomial(_TAILS, x.code.call("sqrt", w) - 3)
        return tail.unless(w < 5, polynomial(_CENTRE, w - 2.5)) * x

    return op.map(inverse, x)


RANDOM_RULES: dict[str, Rule] = {
    "erf_inv": _inverse_erf,
    "random_bits": _bits,
    "random_fold_in": lambda op, *pair: op.map(lambda *x: _key(*_threefry(*x)), *pair),
    "random_seed": lambda op, seeds: op.map(_seed, seeds),
    "random_split": lambda op, keys: _counted(op, keys, _key),
    "random_unwrap": _unwrap,
    "random_wrap": lambda op, words: op.map(_key, *unstack(op.code, words, len(op.shape))),
}
