"""Matrix products in the precision that `network.precision` asks for."""

import jax
import jax.numpy as jnp
from jax import Array

# A product of fewer terms is no faster in bfloat16, so a few raw observations keep their digits.
_FEWEST_ROUNDED = 32


def product(left: Array, right: Array, precision: str) -> Array:
    """`left @ right`. In bfloat16 the factors are rounded, in gradients too; sums never are."""
    if precision == "float32" or len(right) < _FEWEST_ROUNDED:
        return left @ right
    return _rounded_product(left, right)


def _contract(left: Array, right: Array, axes: tuple[int, int]) -> Array:
    dimensions = (axes[:1], axes[1:]), ((), ())
    return jax.lax.dot_general(left, right, dimensions, preferred_element_type=jnp.float32)


def _forward(left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return _contract(left, right, (1, 0)), (left, right)


def _backward(factors: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule would multiply in float32, and then round the weights' gradient."""
    (left, right), gradient = factors, gradient.astype(jnp.bfloat16)
    return _contract(gradient, right, (1, 1)), _contract(left, gradient, (0, 0))


@jax.custom_vjp
def _rounded_product(left: Array, right: Array) -> Array:
    result, _ = _forward(left, right)
    return result


_rounded_product.defvjp(_forward, _backward)
