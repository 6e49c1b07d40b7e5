"""Several discrete choices as one."""

import math

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.actions.masks import combined
from surefoot.envs.spaces.arrays import Action
from surefoot.kit.maths.arrays import split_into

VECTOR_SIZE = 16
"""The size of the vectors by which options of different choices suit one another."""
_ROUNDED_TIP = 1e-3  # A length has no gradient at 0.


class Combinations(eqx.Module):
    """Numbers every combination of several discrete choices, so that each can have a score."""

    options: tuple[int, ...] = eqx.field(static=True)
    has_joint_mask: bool = eqx.field(static=True, default=False)

    @property
    def count(self) -> int:
        """How many combinations there are."""
        return math.prod(self.options)

    def number(self, choices: Array) -> Array:
        """`[..., K]` choices as their combination's number; the last choice varies fastest."""
        number = choices[..., 0]
        for column, size in enumerate(self.options[1:], 1):
            number = number * size + choices[..., column]
        return number

    def action(self, number: Array) -> Action:
        """The inverse of `number`."""
        choices = [
            number // math.prod(self.options[column + 1 :]) % size
            for column, size in enumerate(self.options)
        ]
        no_reals = jnp.zeros((*number.shape, 0), jnp.float32)
        return Action(jnp.stack(choices, axis=-1).astype(jnp.int32), no_reals)

    def mask(self, given: Array) -> Array:
        """The allowed combinations: those of a joint mask, or those whose choices all are."""
        return given if self.has_joint_mask else combined(given, self.options)

    def scores(self, own: Array, vectors: Array) -> Array:
        """A score for each combination, from options' `[..., N]` scores and `[..., N, D]` vectors.

        It is the sum of its options' own scores, less the length of the sum of their vectors. For
        two choices that is a learned distance, which suits matching and is one matrix product.
        """
        options = jnp.concatenate([own[..., None], vectors], -1)
        *earlier, last = split_into(options, self.options, axis=-2)
        sums = earlier[0]
        for following in earlier[1:]:
            pairs = sums[..., :, None, :] + following[..., None, :, :]
            sums = pairs.reshape(*pairs.shape[:-3], -1, pairs.shape[-1])
        lengths = lengths_of_sums(sums[..., 1:], last[..., 1:])
        scores = sums[..., :, None, 0] + last[..., None, :, 0] - lengths
        return scores.reshape(*own.shape[:-1], self.count)


def lengths_of_sums(left: Array, right: Array) -> Array:
    """‖left[i] + right[j]‖ as `[..., I, J]`, from `[..., I, D]` and `[..., J, D]`."""
    squares = (left**2).sum(-1)[..., :, None] + (right**2).sum(-1)[..., None, :]
    squares += 2 * jnp.einsum("...id,...jd->...ij", left, right)
    return jnp.sqrt(jnp.maximum(squares, 0) + _ROUNDED_TIP)
