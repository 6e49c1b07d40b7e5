"""A ring of the last transitions, as pure functions.

Transitions are numbered in order of arrival, and number k lives in slot k % capacity. Each links
to its neighbours from the same env, so that n-step returns and sequences never mix envs.
"""

from dataclasses import replace
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.config.schedules import Clock
from surefoot.envs.spaces.arrays import Memory
from surefoot.kit.batch import Batch, of_envs, with_envs
from surefoot.kit.experience import Replay
from surefoot.kit.maths.arrays import Integer, Scalar
from surefoot.learning.compute.packing import Packing
from surefoot.learning.replay.memories import NO_PLACE, Memories, MemoryRing
from surefoot.learning.replay.sum_tree import SumTree

_NONE = -1
_BYTES_BESIDE_A_ROW = 16  # Its links, its priority and its memory's place.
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
    memories: Memories | None

    @property
    def capacity(self) -> int:
        """The number of slots, which is at most `buffer_size`."""
        return len(self.rows[0])


class ReplayBuffer:
    """The shape of a buffer, and its operations."""

    def __init__(self, needs: Replay, row: Batch, n_envs: int, burn_in: int) -> None:
        """`row` gives the shapes of one transition."""
        self.needs, self.n_envs, self.burn_in = needs, n_envs, burn_in
        self.length = row.sequence_length
        self.memories = MemoryRing(row.memory, self.length, n_envs) if self.length > 1 else None
        self.packing = Packing(self._stored_part(row))
        self.bytes_each = self.packing.row_bytes + _BYTES_BESIDE_A_ROW
        if self.memories:
            self.bytes_each += self.memories.packing.row_bytes // self.memories.spacing

    def _stored_part(self, batch: Batch) -> Batch:
        return replace(batch, memory={}) if self.memories else batch

    def empty(self, capacity: int | None = None, xp: ModuleType = jnp) -> ReplayState:
        """A buffer with nothing in it, by default at its largest, in arrays of the module `xp`."""
        capacity, links, priorities = capacity or self.needs.buffer_size, None, None
        if self.memories or self.needs.n_steps > 1:
            sizes = (capacity, capacity, self.n_envs)
            links = Links(*(xp.full(size, _NONE, jnp.int32) for size in sizes))
        if self.needs.priorities:
            priorities = SumTree.empty(capacity, self.needs.buffer_size, xp)
        return ReplayState(
            rows=self.packing.zeros(capacity, xp=xp),
            count=xp.zeros((), jnp.int32),
            links=links,
            priorities=priorities,
            top_priority=xp.ones((), jnp.float32),
            memories=self.memories.empty(capacity, xp) if self.memories else None,
        )

    def add(self, state: ReplayState, batch: Batch, first_env: Integer | None = 0) -> ReplayState:
        """Store the valid rows of `batch`, whose columns are the envs from `first_env` on.

        With None, they come from no env, and so follow on from nothing.
        """
        valid = batch.valid.ravel()
        numbers = jnp.where(valid, state.count + jnp.cumsum(valid, dtype=jnp.int32) - 1, _NONE)
        state = replace(state, count=state.count + valid.sum(dtype=jnp.int32))
        slots = self._slots(state, numbers)
        packed = self.packing.pack(self._stored_part(batch))
        rows = [
            stored.at[slots].set(new.reshape(len(slots), *stored.shape[1:]), mode="drop")
            for stored, new in zip(state.rows, packed, strict=True)
        ]
        state = replace(state, rows=rows)
        if self.memories and state.memories:
            memories = self.memories.add(state.memories, batch, slots, first_env)
            state = replace(state, memories=memories)
        if state.links is not None:
            state = self._link(state, numbers.reshape(batch.valid.shape), first_env)
        if state.priorities is not None:
            top = jnp.full(slots.shape, state.top_priority)
            stored = jnp.where(slots < state.capacity, slots, _NONE)
            state = replace(state, priorities=state.priorities.set(stored, top))
        return state

    def _slots(self, state: ReplayState, numbers: Array) -> Array:
        """Where these transitions are; `capacity`, which is no slot, for any that are not held."""
        is_held = numbers >= jnp.maximum(state.count - state.capacity, 0)
        return jnp.where(is_held, numbers % state.capacity, state.capacity)

    def _link(self, state: ReplayState, numbers: Array, first_env: Integer | None) -> ReplayState:
        links = _links(state)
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
        self, state: ReplayState, key: Array, clock: Clock, gamma: Scalar
    ) -> tuple[Batch, Array]:
        """A minibatch, and the slot that was drawn for each of its columns.

        Without memory it is one row of n-step transitions; with memory, sequences of plain ones.
        """
        columns = max(self.needs.batch_size // self.length, 1)
        if state.priorities is None:
            size = jnp.minimum(state.count, state.capacity)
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

    def read(self, state: ReplayState, slots: Array, gamma: Scalar) -> Batch:
        """The minibatch whose columns start at `slots`; with memory, as soon before as can be."""
        if state.links is None:
            return self._rows(state, slots[None])
        if self.memories and state.memories:
            return self._sequences(state, self.memories, state.memories, slots)
        batch = self._from(state, slots, self.needs.n_steps)
        return _fold(batch, gamma) if self.needs.is_folded else batch

    def _from(self, state: ReplayState, slots: Array, length: int) -> Batch:
        """`length` consecutive steps of one env from each slot, valid as far as they are held."""
        later, exists = self._walk(state, _links(state).following, slots, length - 1)
        batch = self._rows(state, jnp.concatenate([slots[None], later]))
        valid = jnp.concatenate([batch.valid[:1], exists])
        # An episode is also cut where its record stops, or where a resumed run started afresh.
        goes_on = (exists & ~batch.seen.first[1:]).astype(bool)
        cut = ~jnp.concatenate([goes_on, batch.valid[:1]])
        return replace(batch, valid=valid, truncated=batch.truncated | cut)

    def _sequences(
        self, state: ReplayState, ring: MemoryRing, memories: Memories, slots: Array
    ) -> Batch:
        """A sequence that holds each slot, with its burn-in.

        It starts as far back as a stored memory, or its env's oldest step. That is always less than
        its length.
        """
        earlier, exists = self._walk(
            state, _links(state).previous, slots, self.burn_in + ring.longest_gap
        )
        chain, columns = jnp.concatenate([slots[None], earlier[:-1]]), jnp.arange(len(slots))
        back = ((memories.places[chain] != NO_PLACE) | ~exists)[self.burn_in :].argmax(0)
        starts = chain[back, columns]
        memory = ring.read(memories, chain[back + self.burn_in, columns][None])
        batch = self._from(state, starts, self.length)
        if not self.burn_in:
            return replace(batch, memory=memory)
        return self._with_burn_in(state, batch, starts, memory)

    def _with_burn_in(
        self, state: ReplayState, batch: Batch, slots: Array, memory: Memory
    ) -> Batch:
        earlier, exists = self._walk(state, _links(state).previous, slots, self.burn_in)
        rows = self._rows(state, jnp.concatenate([earlier[::-1], slots[None]]))
        # Where the rows before are gone, memory starts from nothing.
        lacks_previous = ~jnp.concatenate([exists[-1:], exists[::-1]])
        first = rows.seen.first | lacks_previous
        burn_in = jax.tree.map(
            lambda x: x[:-1], replace(rows, seen=replace(rows.seen, first=first))
        )
        seen = replace(batch.seen, first=batch.seen.first.at[0].set(first[-1]))
        return replace(batch, seen=seen, burn_in=replace(burn_in, memory=memory))

    def _walk(
        self, state: ReplayState, links: Array, slots: Array, steps: int
    ) -> tuple[Array, Array]:
        """Follow `links` for `steps`. A walk that runs out stays put, and is marked."""

        def follow(here: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            there = self._slots(state, links[here])
            exists = there < state.capacity
            there = jnp.where(exists, there, here)
            return there, (there, exists)

        _, (visited, exists) = jax.lax.scan(follow, slots, length=steps)
        return visited, exists

    def _rows(self, state: ReplayState, slots: Array) -> Batch:
        batch = self.packing.unpack([stored.at[slots].get(mode="clip") for stored in state.rows])
        return replace(batch, valid=jnp.ones(slots.shape, bool))

    def prioritise(
        self, state: ReplayState, slots: Array, errors: Array, valid: Array
    ) -> ReplayState:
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


def _links(state: ReplayState) -> Links:
    assert state.links is not None, "only n-step returns and memory follow links"
    return state.links


def _fold(window: Batch, gamma: Scalar) -> Batch:
    """`[n, B]` steps as one row each: the discounted rewards to the first ending, and its end."""
    ended = window.ended.astype(jnp.int32)
    counted = jnp.cumsum(ended, axis=0) - ended == 0
    steps = counted.sum(0, keepdims=True, dtype=jnp.int32)
    if window.span is None:
        starts, span = jnp.arange(len(counted), dtype=jnp.float32)[:, None], steps
    else:
        ends = jnp.cumsum(jnp.where(counted, window.span, 0), axis=0)
        starts, span = jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]]), ends[-1:]
    discounts = gamma**starts

    def last(x: Array) -> Array:
        return x[steps - 1, jnp.arange(x.shape[1])[None]]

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
