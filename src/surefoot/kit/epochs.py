"""Epochs of shuffled minibatches, as one compiled loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.experience.batch import Batch

Carry = TypeVar("Carry")
Statistics = dict[str, Array]


def run_epochs(
    step: Callable[[Carry, Batch], tuple[Carry, Statistics]],
    carry: Carry,
    batch: Batch,
    key: Array,
    *,
    n_epochs: int,
    batch_size: int,
    refresh: Callable[[Carry, Batch], Batch] | None = None,
    stop: Callable[[Statistics], Array] | None = None,
) -> tuple[Carry, Statistics]:
    """Call `step(carry, minibatch)` so that each epoch visits every valid row once.

    The minibatches hold at most `batch_size` rows, and are as equal as they can be.
    `refresh(carry, batch)` remakes the batch before each epoch, and `stop(statistics)` may end all
    the epochs after any step. Gives the steps' mean statistics, and how many `epochs` ran.
    """
    sequences = batch.sequences()
    length, n_columns = sequences.valid.shape
    width = min(max(batch_size // length, 1), n_columns)
    is_used = sequences.valid.any(0)
    n_used = is_used.sum(dtype=jnp.int32)
    n_minibatches = -(-n_used // width)
    step = jax.jit(step)  # So that it is traced once, not twice.

    def minibatch(sequences: Batch, order: Array, number: Any) -> Batch:
        if width == n_columns:
            return sequences
        places = number + n_minibatches * jnp.arange(width, dtype=jnp.int32)
        chosen = sequences.columns(order.at[places].get(mode="clip"))
        return replace(chosen, valid=chosen.valid & (places < n_used)[None])

    def run_epoch(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        epoch, _, carry, *_ = loop
        current = refresh(carry, batch).sequences() if refresh else sequences
        draws = jax.random.uniform(jax.random.fold_in(key, epoch), (n_columns,))
        order = jnp.argsort(jnp.where(is_used, draws, 2))

        def take_step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
            number, _, carry, totals, n_steps = loop
            carry, statistics = step(carry, minibatch(current, order, number))
            stopped = stop(statistics) if stop else False
            return (
                number + 1,
                stopped,
                carry,
                jax.tree.map(jnp.add, totals, statistics),
                n_steps + 1,
            )

        done = jax.lax.while_loop(_before(n_minibatches), take_step, (0, *loop[1:]))
        return epoch + 1, *done[1:]

    example = minibatch(sequences, jnp.arange(n_columns), 0)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, carry, example)[1])
    start = (0, False, carry, zeros, jnp.zeros((), jnp.float32))
    _, _, carry, totals, n_steps = jax.lax.while_loop(_before(n_epochs), run_epoch, start)
    means = {name: total / jnp.maximum(n_steps, 1) for name, total in totals.items()}
    return carry, means | {"epochs": n_steps / jnp.maximum(n_minibatches, 1)}


def _before(end: Any) -> Callable[[tuple[Any, ...]], Array]:
    """The condition of a loop whose state starts with its counter and whether it was stopped."""
    return lambda loop: (loop[0] < end) & jnp.logical_not(loop[1])
