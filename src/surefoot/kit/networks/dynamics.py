"""Learned models of a process, in an ensemble whose members disagree where data is scarce."""

from dataclasses import replace
from itertools import accumulate, pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Action, Seen
from surefoot.envs.spaces.entries import PROPOSAL, Entry
from surefoot.kit.batch import Batch
from surefoot.kit.maths.arrays import Scalar, n_shards, one_hot_each
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.maths.moments import RunningMoments, masked_mean
from surefoot.kit.networks.layers.feedforward import normal_draws
from surefoot.kit.networks.model import Setup
from surefoot.kit.networks.plans import has_memory
from surefoot.kit.networks.proposals import moved_to
from surefoot.kit.networks.tables.finding import find_tables

_HIDDEN = (64, 64)
# An output that is certain would otherwise take all of the network from those that are noisy.
_LEAST_ERROR = 1e-3
# A bound is the process's own, like an empty queue, if this share of states lie so near to it.
_CROWDED, _NEAR, _CROWDING_RATE = 0.01, 0.05, 0.01


class Ensemble(eqx.Module):
    """Small ReLU networks of one shape, which run together."""

    weights: tuple[Array, ...]
    """`[members, inputs, outputs]` for each layer."""
    biases: tuple[Array, ...]
    """`[members, 1, outputs]` for each layer."""
    is_normalised: bool = eqx.field(static=True)
    """Whether hidden layers are scaled to one length, which bounds the output far from the data."""

    def __init__(
        self, members: int, inputs: int, outputs: int, key: Array, *, is_normalised: bool = False
    ) -> None:
        shapes = list(pairwise((inputs, *_HIDDEN, outputs)))
        gains, (bias_key, *keys) = (1.2, 1.2, 0.1), split_for_init(key, 1 + len(shapes))
        self.weights = tuple(
            gain / shape[0] ** 0.5 * normal_draws(layer_key, (members, *shape))
            for shape, gain, layer_key in zip(shapes, gains, keys, strict=True)
        )
        first, *others = (jnp.zeros((members, 1, size), jnp.float32) for _, size in shapes)
        # With few inputs, units that all bend at the mean would be too much alike.
        self.biases = (0.5 * normal_draws(bias_key, first.shape), *others)
        self.is_normalised = is_normalised

    def __call__(self, inputs: Array) -> Array:
        """`[members, ..., outputs]`, from inputs for each member or `[1, ...]` for all."""
        if inputs.ndim > 3 and n_shards() > 1:  # As in `affine`.
            return jax.vmap(self, 1, 1)(inputs)
        rows, members = inputs.shape[1:-1], len(self.weights[0])
        x = inputs.reshape(len(inputs), -1, inputs.shape[-1])
        x = jnp.broadcast_to(x, (members, *x.shape[1:]))
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weight + bias
            if self.is_normalised:
                x *= jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-5)
            x = jax.nn.relu(x)
        return (x @ self.weights[-1] + self.biases[-1]).reshape(members, *rows, -1)


class Dynamics(eqx.Module):
    """An ensemble of models of what a step leads to: the next state, the reward and the discount.

    Each learns the expected outcome. For chance, it takes the `surprise` of a real step, so it
    assumes no shape of noise, and is exact wherever the imagined step is that real one.
    """

    changes: Ensemble
    """The models of the state's change."""
    payoffs: Ensemble
    """Those of the reward and the discount: apart, or a rare and large cost would be missed."""
    moments: RunningMoments
    """The outcomes' moments: each change of the state, and then the reward and the discount."""
    bounds: Array
    """`[2, S]`: the least and the most of each entry of the states so far."""
    crowding: Array
    """`[2, S]`: the share of recent states that lay near each of those."""
    symbols: tuple[int, ...] = eqx.field(static=True)
    """How many options each discrete entry of the observation has."""
    options: tuple[int, ...] = eqx.field(static=True)
    """The same for the action."""
    proposal: Entry | None = eqx.field(static=True)
    """Where the observation holds a rule's proposal, which is then modelled with the process."""

    def __init__(self, setup: Setup, key: Array, members: int, past_actions: int = 0) -> None:
        """With `past_actions`, an action's reals must be followed by those of so many before it."""
        if reason := self.refusal(setup):
            raise InputError(f"No model of this process can be learned: {reason}.")
        spaces, keys = setup.spaces, split_for_init(key)
        self.symbols, self.options = spaces.observation.symbol_options, spaces.action.options
        size = self.state_size(setup)
        inputs = size + sum(self.options) + (1 + past_actions) * spaces.action.n_reals
        self.proposal = spaces.observation.extras.get(PROPOSAL)
        self.changes = Ensemble(members, inputs, size, keys[0])
        self.payoffs = Ensemble(members, inputs, 2, keys[1])
        self.moments = RunningMoments.start((size + 2,))
        self.bounds = self.crowding = jnp.zeros((2, size), jnp.float32)

    @staticmethod
    def refusal(setup: Setup) -> str | None:
        """Why it cannot model an env with these spaces and networks; None if it can."""
        spaces = setup.spaces
        if spaces.observation.images or find_tables(spaces, setup.network):
            return "its observations hold images or tables"
        if spaces.action.unbounded() or spaces.action.total is not None:
            return "its actions are unbounded, or have a total"
        if has_memory(setup.network):
            return "the network has a memory. Use the `frame_stack` wrapper instead"
        return None

    @staticmethod
    def state_size(setup: Setup) -> int:
        """S, the length of a `state`."""
        codec = setup.spaces.observation
        return codec.n_reals + sum(codec.symbol_options) + setup.spaces.blank_seen(1).mask.size

    def state(self, seen: Seen) -> Array:
        """What is seen, as `[..., S]`: the reals, each symbol one-hot, and what is forbidden."""
        symbols = one_hot_each(seen.observation.symbols, self.symbols)
        reals = seen.observation.reals
        if self.proposal and seen.proposal:
            before, _, after = jnp.split(reals, [self.proposal.start, self.proposal.stop], -1)
            reals = jnp.concatenate([before, seen.proposal.standardised, after], -1)
        return jnp.concatenate([reals, *symbols, ~seen.mask], -1, jnp.float32)

    def seen(self, state: Array, like: Seen) -> Seen:
        """The inverse of `state`, with the likeliest symbols and mask. The rest is from `like`."""
        ends = accumulate((like.observation.reals.shape[-1], *self.symbols))
        reals, *symbols, forbidden = jnp.split(state, list(ends), -1)
        observation = replace(like.observation, reals=reals)
        if symbols:
            likeliest = jnp.stack([flags.argmax(-1) for flags in symbols], -1)
            observation = replace(observation, symbols=likeliest)
        if self.proposal and like.proposal:
            like = replace(like, proposal=moved_to(like.proposal, self.proposal.view(observation)))
        return replace(like, observation=observation, mask=forbidden < 0.5)

    def including(self, batch: Batch, gamma: Scalar) -> "Dynamics":
        """These models, with `moments` and `bounds` that take in a batch. Call it before `loss`."""
        both = jnp.concatenate([self.state(batch.seen), self.state(batch.next_seen)])
        valid = jnp.concatenate([batch.valid, batch.valid])
        reached = jnp.where(valid[..., None], both, 0)
        low = jnp.minimum(self.bounds[0], reached.min((0, 1)))
        high = jnp.maximum(self.bounds[1], reached.max((0, 1)))
        bounds = jnp.stack([low, high])
        distances = jnp.abs(reached[:, :, None] - bounds[None, None])
        is_near = distances <= _NEAR * (high - low)[None, None, None]
        crowding = self.crowding + _CROWDING_RATE * (masked_mean(is_near, valid) - self.crowding)
        moments = self.moments.including(self._outcome(batch, gamma), batch.valid)
        figures = moments, bounds, crowding
        return eqx.tree_at(lambda own: (own.moments, own.bounds, own.crowding), self, figures)

    def surprise(self, batch: Batch, gamma: Scalar) -> Array:
        """`[members, T, B, S + 2]`: each row's outcome, less what each member expected."""
        return self._outcome(batch, gamma) - self._expected(self.state(batch.seen), batch.action)

    def loss(self, batch: Batch, gamma: Scalar, counted: Array) -> Array:
        """The Gaussian negative log-likelihood of the `[members, T, B]` rows that are `counted`."""
        variance = jax.lax.stop_gradient(self.moments.variance)
        errors = self.surprise(batch, gamma) ** 2 / (variance + 1e-12)
        counted = (counted & batch.valid)[..., None]
        mean = jnp.where(counted, errors, 0).sum((0, 1, 2)) / jnp.maximum(counted.sum(), 1)
        return jnp.log(mean + _LEAST_ERROR).sum()

    def step(self, state: Array, action: Action, surprise: Array) -> tuple[Array, Array, Array]:
        """Each member's next state, reward and discount, along a new first axis."""
        outcome = self._expected(state, action) + surprise
        return state[None] + outcome[..., :-2], outcome[..., -2], outcome[..., -1]

    def confined(self, state: Array) -> tuple[Array, Array]:
        """A state clipped to `bounds`, and what that cut off at those where the data thins out.

        The process itself may well pass such a bound. It cannot pass one that states crowd at.
        """
        low, high, at_low, at_high = (
            jnp.broadcast_to(x, state.shape) for x in (*self.bounds, *self.crowding)
        )
        is_open = jnp.where(state < low, at_low, at_high) < _CROWDED
        clipped = jnp.clip(state, low, high)
        return clipped, jnp.where(is_open, state - clipped, 0)

    def _outcome(self, batch: Batch, gamma: Scalar) -> Array:
        change = self.state(batch.next_seen) - self.state(batch.seen)
        payoffs = jnp.stack([batch.reward, batch.discount(gamma)], -1)
        return jnp.concatenate([change, payoffs], -1)

    def _expected(self, state: Array, action: Action) -> Array:
        parts = [state, *one_hot_each(action.choices, self.options), action.reals]
        inputs = jnp.concatenate(parts, -1)[None]
        standardised = jnp.concatenate([self.changes(inputs), self.payoffs(inputs)], -1)
        moments = jax.lax.stop_gradient(self.moments)
        rows = jnp.broadcast_to(jnp.sqrt(moments.variance), standardised.shape)
        return jnp.broadcast_to(moments.mean, standardised.shape) + rows * standardised
