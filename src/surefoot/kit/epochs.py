"""Epochs of shuffled minibatches, as one compiled loop."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit.batch import Batch
from surefoot.kit.maths.arrays import Integer, Statistics
from surefoot.kit.maths.looping import while_loop

Carry = TypeVar("Carry")


def run_epochs(
    step: Callable[[Carry, Batch], tuple[Carry, Statistics]],
    carry: Carry,
    batch: Batch,
    key: Array,
    *,
    n_epochs: int,
    batch_size: int,
    refresh: Callable[[Carry, Batch], Batch] | None = None,
    stop: Callable[[Statistics], Array | bool] | None = None,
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

    def minibatch(sequences: Batch, order: Array, number: Integer) -> Batch:
        if width == n_columns:
            return sequences
        places = number + n_minibatches * jnp.arange(width, dtype=jnp.int32)
        chosen = sequences.columns(order.at[places].get(mode="clip"))
        return replace(chosen, valid=chosen.valid & (places < n_used)[None])

    def run_epoch(
        epoch: Array, stopped: Array, carry: Carry, totals: Statistics, n_steps: Array
    ) -> tuple[Any, ...]:
        current = refresh(carry, batch).sequences() if refresh else sequences
        draws = jax.random.uniform(jax.random.fold_in(key, epoch), (n_columns,))
        order = jnp.argsort(jnp.where(is_used, draws, 2))

        def take_step(
            number: Array, _: Array, carry: Carry, totals: Statistics, n_steps: Array
        ) -> tuple[Any, ...]:
            carry, statistics = step(carry, minibatch(current, order, number))
            totals = jax.tree.map(jnp.add, totals, statistics)
            return number + 1, stop(statistics) if stop else False, carry, totals, n_steps + 1

        start = 0, stopped, carry, totals, n_steps
        _, *done = while_loop(_before(n_minibatches), take_step, start)
        return epoch + 1, *done

    _, example = jax.eval_shape(step, carry, minibatch(sequences, jnp.arange(n_columns), 0))
    start = (0, False, carry, jax.tree.map(jnp.zeros_like, example), jnp.zeros((), jnp.float32))
    _, _, carry, totals, n_steps = while_loop(_before(n_epochs), run_epoch, start)
    means = {name: total / jnp.maximum(n_steps, 1) for name, total in totals.items()}
    return carry, means | {"epochs": n_steps / jnp.maximum(n_minibatches, 1)}


def _before(end: Integer) -> Callable[..., Array]:
    return lambda counter, stopped, *_: (counter < end) & jnp.logical_not(stopped)
