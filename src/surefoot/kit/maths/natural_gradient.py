"""The parts of a natural-gradient step that need no matrix."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit.maths.looping import while_loop

D = TypeVar("D")


def conjugate_gradient(product: Callable[[Array], Array], target: Array, max_steps: int) -> Array:
    """The `[N]` solution of A x = `target`, given `product(v)` = A v. A is positive-definite.

    It stops once the residual is at rounding level, or at a direction without positive curvature.
    """
    tolerance = jnp.finfo(target.dtype).eps ** 2 * (target @ target)

    def unfinished(step: Array, _: Array, residual: Array, __: Array, is_curved: Array) -> Array:
        return (step < max_steps) & (residual @ residual > tolerance) & is_curved

    def improve(
        step: Array, solution: Array, residual: Array, direction: Array, _: Array
    ) -> tuple[Array, ...]:
        pushed = product(direction).astype(target.dtype)
        curvature = direction @ pushed
        is_curved = (curvature > 0) & jnp.isfinite(curvature)
        length = residual @ residual / curvature
        solution = jnp.where(is_curved, solution + length * direction, solution)
        remaining = residual - length * pushed
        direction = remaining + (remaining @ remaining) / (residual @ residual) * direction
        return step + 1, solution, remaining, direction, is_curved

    start = (jnp.array(0), jnp.zeros_like(target), target, target, jnp.array(True))
    _, solution, *_ = while_loop(unfinished, improve, start)
    return solution


def fisher_vector_product(
    distribution_at: Callable[[Array], D],
    mean_kl: Callable[[D, D], Array],
    parameters: Array,
    vector: Array,
) -> Array:
    """F v = Jᵀ H J v, where J is the network's Jacobian and H the Hessian of the KL in its outputs.

    `parameters`, `vector` and the result are `[N]`. `distribution_at(parameters)` runs the network,
    and `mean_kl(old, new)` compares two of its results.

    This equals the Hessian of the KL in the parameters, but differentiates the network only once.
    J v is the transpose of reverse mode, so a layer with only a custom gradient works as well.
    """
    distribution, pull_back = jax.vjp(distribution_at, parameters)
    (pushed,) = jax.linear_transpose(pull_back, distribution)((vector,))
    kl_gradient = jax.grad(lambda moved: mean_kl(distribution, moved))
    _, curved = jax.jvp(kl_gradient, (distribution,), (pushed,))
    (product,) = pull_back(curved)
    return product
