"""A ring of the last transitions, as pure functions.

Transitions are numbered in order of arrival, and number k lives in slot k % capacity. Each links
to its neighbours from the same env, so that n-step returns and sequences never mix envs.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.config.schedules import Clock
from surefoot.experience.batch import Batch, of_envs, with_envs
from surefoot.experience.needs import Replay
from surefoot.experience.packing import Packing
from surefoot.experience.sum_tree import SumTree

_NONE = -1
_SMALLEST_PRIORITY = 1e-6
_SHARE_OF_MAX = 0.9  # A sequence's priority mixes its largest and its mean error, as in R2D2.


class Links(eqx.Module):
    """The numbers of each slot's neighbours in time, and of each env's newest transition."""

    previous: Array
    following: Array
    newest: Array


class ReplayState(eqx.Module):
    """All that a buffer holds."""

    rows: list[Array]
    count: Array  # Transitions ever added.
    links: Links | None
    priorities: SumTree | None
    top_priority: Array


class ReplayBuffer:
    """The shape of a buffer, and its operations."""

    def __init__(self, needs: Replay, row: Batch, n_envs: int, burn_in: int) -> None:
        """`row` gives the shapes of one transition."""
        self.needs, self.capacity, self.n_envs = needs, needs.buffer_size, n_envs
        self.packing = Packing(row)
        self.length = row.sequence_length
        self.has_memory = self.length > 1
        self.burn_in = burn_in if self.has_memory else 0

    def empty(self, xp: Any = jnp) -> ReplayState:
        """A buffer with nothing in it. `xp` is the module whose arrays hold its rows."""
        links = None
        if self.has_memory or self.needs.n_steps > 1:
            sizes = (self.capacity, self.capacity, self.n_envs)
            links = Links(*(jnp.full(size, _NONE, jnp.int32) for size in sizes))
        return ReplayState(
            rows=self.packing.zeros(self.capacity, xp=xp),
            count=jnp.zeros((), jnp.int32),
            links=links,
            priorities=SumTree.empty(self.capacity) if self.needs.priorities else None,
            top_priority=jnp.ones((), jnp.float32),
        )

    def add(self, state: ReplayState, batch: Batch, first_env: Any = 0) -> ReplayState:
        """Store the valid rows of `batch`, whose columns are the envs from `first_env` on.

        With None, they come from no env, and so follow on from nothing.
        """
        valid = batch.valid.ravel()
        numbers = jnp.where(valid, state.count + jnp.cumsum(valid, dtype=jnp.int32) - 1, _NONE)
        state = replace(state, count=state.count + valid.sum(dtype=jnp.int32))
        slots = self._slots(state, numbers)
        rows = [
            stored.at[slots].set(new.reshape(len(slots), *stored.shape[1:]), mode="drop")
            for stored, new in zip(state.rows, self.packing.pack(batch), strict=True)
        ]
        state = replace(state, rows=rows)
        if state.links is not None:
            state = self._link(state, numbers.reshape(batch.valid.shape), first_env)
        if state.priorities is not None:
            top = jnp.full(slots.shape, state.top_priority)
            stored = jnp.where(slots < self.capacity, slots, _NONE)
            state = replace(state, priorities=state.priorities.set(stored, top))
        return state

    def _slots(self, state: ReplayState, numbers: Array) -> Array:
        """Where these transitions are; `capacity`, which is no slot, for any that are not held."""
        is_held = numbers >= jnp.maximum(state.count - self.capacity, 0)
        return jnp.where(is_held, numbers % self.capacity, self.capacity)

    def _link(self, state: ReplayState, numbers: Array, first_env: Any) -> ReplayState:
        links: Any = state.links
        newest = of_envs(links.newest, first_env, numbers.shape[1], _NONE)
        latest = jax.lax.cummax(jnp.concatenate([newest[None], numbers]))
        previous = jnp.where(numbers == _NONE, _NONE, latest[:-1]).ravel()
        slots = self._slots(state, numbers.ravel())
        following = links.following.at[slots].set(_NONE, mode="drop")
        links = Links(
            links.previous.at[slots].set(previous, mode="drop"),
            following.at[self._slots(state, previous)].set(numbers.ravel(), mode="drop"),
            with_envs(links.newest, latest[-1], first_env),
        )
        return replace(state, links=links)

    def sample(
        self, state: ReplayState, key: Array, clock: Clock, gamma: Any
    ) -> tuple[Batch, Array]:
        """A minibatch, and the slots at which its columns start.

        Without memory it is one row of n-step transitions; with memory, sequences of plain ones.
        """
        columns = max(self.needs.batch_size // self.length, 1)
        if state.priorities is None:
            size = jnp.minimum(state.count, self.capacity)
            # One draw where `randint` takes three; the bias is under size / 2³².
            bits = jax.random.bits(key, (columns,), jnp.uint32)
            slots = (bits % size.astype(jnp.uint32)).astype(jnp.int32)
        else:
            strata = jnp.arange(columns) + jax.random.uniform(key, (columns,), jnp.float32)
            slots = state.priorities.find(strata / columns)
        batch = self.read(state, slots, gamma)
        if state.priorities is not None and self.needs.priorities is not None:
            priorities = state.priorities.get(slots)
            exponent = clock.read(self.needs.priorities.importance_exponent)
            weight = (priorities.min() / priorities) ** exponent
            batch = replace(batch, weight=jnp.broadcast_to(weight, batch.valid.shape))
        return batch, slots

    def read(self, state: ReplayState, slots: Array, gamma: Any) -> Batch:
        """The minibatch whose columns start at `slots`."""
        if state.links is None:
            return self._rows(state, slots[None])
        length = self.length if self.has_memory else self.needs.n_steps
        later, exists = self._walk(state, state.links.following, slots, length - 1)
        batch = self._rows(state, jnp.concatenate([slots[None], later]))
        valid = jnp.concatenate([batch.valid[:1], exists])
        # An episode is also cut where its record stops, or where a resumed run started afresh.
        goes_on = (exists & ~batch.seen.first[1:]).astype(bool)
        cut = ~jnp.concatenate([goes_on, batch.valid[:1]])
        batch = replace(batch, valid=valid, truncated=batch.truncated | cut)
        if not self.has_memory:
            return _fold(batch, gamma) if self.needs.is_folded else batch
        return self._with_burn_in(state, batch, slots) if self.burn_in else batch

    def _with_burn_in(self, state: ReplayState, batch: Batch, slots: Array) -> Batch:
        links: Any = state.links
        earlier, exists = self._walk(state, links.previous, slots, self.burn_in)
        rows = self._rows(state, jnp.concatenate([earlier[::-1], slots[None]]))
        # Where the rows before are gone, memory starts from nothing.
        lacks_previous = ~jnp.concatenate([exists[-1:], exists[::-1]])
        first = rows.seen.first | lacks_previous
        burn_in = jax.tree.map(
            lambda x: x[:-1], replace(rows, seen=replace(rows.seen, first=first))
        )
        seen = replace(batch.seen, first=batch.seen.first.at[0].set(first[-1]))
        return replace(batch, seen=seen, burn_in=burn_in)

    def _walk(self, state: ReplayState, links: Array, slots: Array, steps: int) -> tuple[Any, Any]:
        """Follow `links` for `steps`. A walk that runs out stays put, and is marked."""

        def follow(here: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            there = self._slots(state, links[here])
            exists = there < self.capacity
            there = jnp.where(exists, there, here)
            return there, (there, exists)

        _, (visited, exists) = jax.lax.scan(follow, slots, length=steps)
        return visited, exists

    def _rows(self, state: ReplayState, slots: Array) -> Batch:
        batch = self.packing.unpack([stored.at[slots].get(mode="clip") for stored in state.rows])
        return replace(batch, valid=jnp.ones(slots.shape, bool))

    def prioritise(self, state: ReplayState, slots: Array, errors: Array, valid: Array) -> Any:
        """Set the priorities of the sampled columns from their `[T, B]` errors."""
        if state.priorities is None or self.needs.priorities is None:
            return state
        errors = jnp.where(valid, jnp.abs(errors), 0)
        mean = errors.sum(0) / valid.sum(0, dtype=errors.dtype)
        mixed = _SHARE_OF_MAX * errors.max(0) + (1 - _SHARE_OF_MAX) * mean
        priorities = (mixed + _SMALLEST_PRIORITY) ** self.needs.priorities.exponent
        return replace(
            state,
            priorities=state.priorities.set(slots, priorities),
            top_priority=jnp.maximum(state.top_priority, priorities.max()),
        )


def _fold(window: Batch, gamma: Any) -> Batch:
    """`[n, B]` steps as one row each: the discounted rewards to the first ending, and its end."""
    ended = window.ended.astype(jnp.int32)
    counted = jnp.cumsum(ended, axis=0) - ended == 0
    span = counted.sum(0, keepdims=True, dtype=jnp.int32)
    discounts = gamma ** jnp.arange(len(counted), dtype=jnp.float32)[:, None]

    def last(x: Array) -> Array:
        return x[span - 1, jnp.arange(x.shape[1])[None]]

    def summed(x: Array) -> Array:
        return jnp.where(counted, discounts * x, 0).sum(0, keepdims=True)

    return replace(
        jax.tree.map(lambda x: x[:1], window),
        reward=summed(window.reward),
        signals=jax.tree.map(jax.vmap(summed, 2, 2), window.signals),
        terminated=last(window.terminated),
        truncated=last(window.truncated),
        next_seen=jax.tree.map(last, window.next_seen),
        span=span,
    )
