"""The one layout of experience, and the ways to run a network over it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.maths.arrays import Integer, OptionalArray, PyTree, Scalar, n_shards, sharded
from surefoot.kit.maths.moments import masked_mean
from surefoot.kit.networks.layers.feedforward import runs_on_cpu

T = TypeVar("T")
S = TypeVar("S")
Net = Callable[[Seen, Memory], tuple[T, Memory]]
# On a CPU, convolutions run fastest while one slice's activations fit in the cache.
_IMAGES_PER_SLICE = 64


class Batch(eqx.Module):
    """The transitions that an update learns from. Every array is time-major, `[T, B, ...]`."""

    seen: Seen
    """What the policy was shown at each step."""
    memory: Memory
    """What the acting policy remembered before each row; from replay, before the first only."""
    action: Action
    """The action that it took."""
    extras: dict[str, PyTree]
    """`[T, B, ...]` arrays by name: what `act` recorded, and what `with_extras` has added."""
    reward: Array
    """`[T, B]` float32: the reward, scaled if `scale_rewards` is on."""
    terminated: Array
    """`[T, B]` bool: the episode ended here, so nothing follows."""
    truncated: Array
    """`[T, B]` bool: the episode was cut here, so the next state's value still counts."""
    next_seen: Seen
    """Where the step really led, even at an episode's end."""
    valid: Array
    """`[T, B]` bool: false for padding, which is never counted."""
    span: OptionalArray = None
    """`[T, B]` the time that each row covers: by `env.step_time`, or in steps of n-step replay."""
    weight: OptionalArray = None
    """`[T, B]`, from prioritized replay: importance weights."""
    burn_in: "Batch | None" = None
    """From replay with memory: the rows just before these, which only refresh the memory."""
    sequence_length: int = eqx.field(static=True, default=1)
    """How many rows a gradient reaches back through; 1 without memory."""
    is_whole: bool = eqx.field(static=True, default=False)
    """Whether `map`, `average` and `gradient` must never cut it into slices."""
    signals: OptionalArray = None
    """`[T, B, K]` numbers from `info`, if limits or hindsight need any."""

    @property
    def ended(self) -> Array:
        """`[T, B]` bool: whether the row after each one belongs to another episode."""
        return self.terminated | self.truncated

    def discount(self, gamma: Scalar) -> Array:
        """`[T, B]` factors for the next state's value: 0 after termination, else γ ** `span`."""
        discount = discount_over(self.span, gamma)
        return jnp.where(self.terminated, 0, discount).astype(self.reward.dtype)

    def mean(self, values: Array) -> Array:
        """The mean of `[T, B, ...]` values over the valid rows, as `[...]`."""
        return masked_mean(values, self.valid)

    def weighted_mean(self, losses: Array) -> Array:
        """The mean of `[T, B]` losses over the valid rows, with any importance weights."""
        return self.mean(losses if self.weight is None else losses * self.weight)

    def with_extras(self, **arrays: PyTree) -> "Batch":
        """This batch with more `[T, B, ...]` data, which follows its rows into minibatches."""
        return replace(self, extras=self.extras | arrays)

    def unroll(self, net: Net[T]) -> T:
        """The `[T, B, ...]` outputs of a model, or of a part such as its actor, for every row."""
        net = _on_devices(net)
        outputs, _ = net(self.seen, self._starting_memory(net))
        return outputs

    def unroll_with_next(self, net: Net[T]) -> tuple[T, T]:
        """The `[T, B, ...]` outputs for every row, and for the state that each row led to."""
        net = _on_devices(net)
        outputs, memories = net(self.seen, self._starting_memory(net))
        rows = self.valid.shape
        following = jax.tree.map(lambda x: _merge_rows(x)[None], self.next_seen)
        next_outputs, _ = net(following, jax.tree.map(_merge_rows, memories))
        return outputs, jax.tree.map(lambda x: x.reshape(rows + x.shape[2:]), next_outputs)

    def _starting_memory(self, net: Net[T]) -> Memory:
        if self.burn_in is None:
            return jax.tree.map(lambda x: x[0], self.memory)
        _, memories = net(self.burn_in.seen, self.burn_in._starting_memory(net))
        return jax.tree.map(lambda x: jax.lax.stop_gradient(x[-1]), memories)

    def sequences(self) -> "Batch":
        """The same rows as columns of at most `sequence_length`, which stand alone."""
        rows = len(self.valid)
        length = min(self.sequence_length, rows)
        if length == rows:
            return self
        padded = self._padded(0, length)
        return jax.tree.map(lambda x: _columns_together(_split_axis(x, 0, length)), padded)

    def columns(self, index: Array) -> "Batch":
        """The `[T, N]` batch of the columns whose numbers are in `index`, `[N]`."""
        return jax.tree.map(lambda x: jnp.take(x, index, axis=1, mode="clip"), self)

    def map(self, function: Callable[["Batch"], T]) -> T:
        """`function(self)`, for a function that gives `[T, B]` arrays; images go in slices."""
        slices = self._slices()
        if slices is None:
            return function(self)
        rows, columns = self.valid.shape

        def restore(x: Array) -> Array:
            x = _columns_together(x)[:, : -(-rows // x.shape[1]) * columns]
            return _merge_rows(_split_axis(x, 1, columns).swapaxes(0, 1))[:rows]

        return jax.tree.map(restore, jax.lax.map(function, slices))

    def average(self, function: Callable[["Batch"], T]) -> T:
        """`function(self)`, for a function that gives means over rows; images go in slices."""
        slices = self._slices()
        if slices is None:
            return function(self.sequences())
        n_valid = jnp.maximum(self.valid.sum(dtype=jnp.float32), 1)
        function = jax.jit(function)  # So that it is traced once, not twice.

        def add(total: T, part: Batch) -> tuple[T, None]:
            share = part.valid.sum(dtype=jnp.float32) / n_valid
            return jax.tree.map(lambda sum_, x: sum_ + share * x, total, function(part)), None

        shapes = jax.eval_shape(function, jax.tree.map(lambda x: x[0], slices))
        total, _ = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), slices)
        return total

    def gradient(self, loss: Callable[[T, "Batch"], tuple[Array, S]], model: T) -> tuple[T, S]:
        """The gradient in `model` of `loss(model, batch)`, and the statistics that it returns."""
        return self.average(lambda part: eqx.filter_grad(loss, has_aux=True)(model, part))

    def _slices(self) -> "Batch | None":
        """Groups of sequences along a new first axis, or None if one pass over all is faster."""
        limit = _IMAGES_PER_SLICE if runs_on_cpu() else 32 * _IMAGES_PER_SLICE
        shares = n_shards()
        if self.is_whole or not self.seen.observation.images or self.valid.size <= limit * shares:
            return None
        sequences = self.sequences()
        width = max(limit // len(sequences.valid), 1) * shares
        padded = sequences._padded(1, width)
        return jax.tree.map(lambda x: _split_axis(x, 1, width).swapaxes(0, 1), padded)

    def _padded(self, axis: int, multiple: int) -> "Batch":
        missing = -self.valid.shape[axis] % multiple

        def pad(x: Array) -> Array:
            return jnp.pad(x, [(0, missing if i == axis else 0) for i in range(x.ndim)])

        return jax.tree.map(pad, self) if missing else self


def discount_over(span: OptionalArray, gamma: Scalar) -> Scalar:
    """What is left of a reward after so much time. With no `span`, that is one step."""
    return gamma if span is None else gamma ** span.astype(jnp.float32)


def of_envs(state: Array, first_env: Integer | None, width: int, blank: int = 0) -> Array:
    """The rows of a `[n_envs, ...]` state that belong to a batch's `width` columns.

    With no `first_env` the columns come from no env, and get `blank` rows.
    """
    if first_env is None:
        return jnp.full((width, *state.shape[1:]), blank, state.dtype)
    return jax.lax.dynamic_slice_in_dim(state, first_env, width)


def with_envs(state: Array, columns: Array, first_env: Integer | None) -> Array:
    """The state with those rows replaced: the inverse of `of_envs`."""
    if first_env is None:
        return state
    return jax.lax.dynamic_update_slice_in_dim(state, columns, first_env, 0)


def _on_devices(net: Net[T]) -> Net[T]:
    """`net`, with each device given a share of the columns. XLA then splits the loss too.

    The shares get an axis of their own, so that any layer may merge time with columns.
    """

    def run(seen: Seen, memory: Memory) -> tuple[T, Memory]:
        width, left_over = divmod(seen.first.shape[1], n_shards())
        if left_over:
            return net(seen, memory)
        seen = sharded(jax.tree.map(lambda x: _split_axis(x, 1, width), seen), axis=1)
        memory = jax.tree.map(lambda x: _split_axis(x, 0, width), memory)
        return jax.tree.map(_columns_together, sharded(jax.vmap(net, (1, 0))(seen, memory)))

    return net if n_shards() == 1 else run


def _merge_rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _split_axis(x: Array, axis: int, size: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] // size, size, *x.shape[axis + 1 :])


def _columns_together(x: Array) -> Array:
    """`[groups, T, B]` as `[T, groups · B]`."""
    return x.swapaxes(0, 1).reshape(x.shape[1], x.shape[0] * x.shape[2], *x.shape[3:])
