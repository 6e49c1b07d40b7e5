"""Holding the mean of an episode's measure under a limit, by Lagrange's method.

Each limit has a multiplier λ and a critic V of its cost c. An algorithm learns from the reward
r - λ (c + γ V(s') - V(s)). That leaves the best policy as it is for r - λ c (Ng et al., 1999), and
makes its advantages A_r - λ A_c, while its own critic need not follow each change of λ.
A PI controller on the limit's relative error sets log λ (Stooke et al., 2020).
"""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Scalar, Setup, Statistics
from surefoot.kit.batch import discount_over, of_envs, with_envs
from surefoot.kit.maths.arrays import Integer, PyTree
from surefoot.kit.maths.moments import RunningMoments
from surefoot.kit.networks.actor_critic import Critic
from surefoot.kit.networks.plans import with_defaults
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.heads import value_head
from surefoot.learning.shaping import Shaping, UpdateContext

_FIRST_LOG, _LOWEST_LOG, _HIGHEST_LOG = map(math.log, (0.1, 1e-3, 100))
_PROPORTIONAL, _INTEGRAL = 2.0, 60.0  # The second is for an error that lasts a whole horizon.
_GAIN_WITH_REPLAY = 0.25  # Its policy answers later, so the full gains would make λ swing.
_SHORTEST_HORIZON, _LONGEST_HORIZON = 2e4, 1e6
_WINDOWS_IN_A_HORIZON = 100
# How the cost's critic learns.
_OPTIMISER, _RATE, _GAE_LAMBDA = kit.Adam(), 1e-3, 0.95
_EPOCHS, _BATCH_SIZE = 4, 128
_COMBINE = {"sum": jnp.add, "max": jnp.maximum, "min": jnp.minimum}
_State = dict[str, PyTree]


@dataclass(frozen=True)
class Limit(Shaping):
    """A bound on the mean over episodes of one key of `info`, reduced over each episode.

    `batch.signals[..., column]` holds the env's values at first, and costs after `take_in`.
    """

    key: str
    bound: float
    reduction: str
    column: int
    is_replayed: bool = False

    @property
    def name(self) -> str:
        return f"limit{self.column}"

    def init(self, setup: Setup, weights: PyTree, n_envs: int, key: Array) -> _State:
        torso_key, head_key = jax.random.split(key)
        # Any V will do, so it is simple.
        kept = ("cnn", "rows", "flat_rows", "simple_rows")
        network = NetworkSettings(**{name: getattr(setup.network, name) for name in kept})
        network = with_defaults(network, setup.spaces, (64, 64), "tanh")
        torso = kit.Torso(setup.spaces, network, "cost", torso_key)
        critic = Critic(torso, value_head(torso.sizes, 1, network, head_key, 0.1))
        return {
            "critic": critic,
            "optimiser": _OPTIMISER.init(critic),
            # For each env's episode: the measure, its count, and the discounted reward and cost.
            "running": np.zeros((n_envs, 4), np.float32),
            "returns": RunningMoments.start((2,)),
            "recent": np.zeros(2, np.float32),  # The fading sum of episodes' measures, and count.
            "integral": np.float32(_FIRST_LOG),
        }

    def _step(self, so_far: Array, count: Array, value: Array) -> tuple[Array, Array]:
        """The measure with one more value, and a cost whose sum over an episode moves with it."""
        if self.reduction == "mean":
            return so_far + (value - so_far) / (count + 1), value - self.bound
        combine = _COMBINE.get(self.reduction)
        measure = jnp.where(count > 0, combine(so_far, value), value) if combine else value
        return measure, measure - so_far

    def take_in(
        self, state: _State, batch: Batch, first_env: Integer, gamma: Scalar, clock: Clock
    ) -> tuple[_State, Batch]:
        def follow(running: Array, row: PyTree) -> tuple[Array, PyTree]:
            value, reward, span, ended, valid = row
            so_far, count, *returns = running.T
            # A step that lacks the key counts as 0, except that the last value given stands.
            is_given = valid & ~jnp.isnan(value) if self.reduction == "last" else valid
            measure, cost = self._step(so_far, count, jnp.where(jnp.isnan(value), 0, value))
            measure, cost = jnp.where(is_given, measure, so_far), jnp.where(is_given, cost, 0)
            left = discount_over(span, gamma)
            returns = [left * old + new for old, new in zip(returns, (reward, cost), strict=True)]
            after = jnp.stack([measure, count + is_given, *returns], -1)
            kept = jnp.where(valid[:, None], jnp.where(ended[:, None], 0, after), running)
            return kept, (cost, after)

        start = of_envs(state["running"], first_env, batch.valid.shape[1])
        values = batch.signals[..., self.column]
        rows = values, batch.reward, batch.span, batch.ended, batch.valid
        end, (costs, after) = jax.lax.scan(follow, start, rows)
        measures, returns = after[..., 0], after[..., 2:]
        is_counted = batch.ended & batch.valid
        share = batch.valid.sum(dtype=jnp.float32) / _horizon(clock)
        fresh = jnp.stack([jnp.where(is_counted, measures, 0), is_counted], -1).sum((0, 1))
        # However long episodes are, the last one is never forgotten.
        _, weight = state["recent"]
        kept = jnp.maximum(jnp.exp(-_WINDOWS_IN_A_HORIZON * share), 1 / jnp.maximum(weight, 1))
        state = state | {"recent": kept * state["recent"] + fresh}
        integral = state["integral"] + _INTEGRAL * share * self._error(state)
        state |= {
            "running": with_envs(state["running"], end, first_env),
            "returns": state["returns"].including(returns, batch.valid),
            "integral": jnp.clip(integral, _LOWEST_LOG, _HIGHEST_LOG),
        }
        return state, replace(batch, signals=batch.signals.at[..., self.column].set(costs))

    def _error(self, state: _State) -> Array:
        """How far recent episodes are over the limit, from -2 to 2, times the gain."""
        total, weight = state["recent"]
        size = jnp.abs(total) + abs(self.bound) * weight
        # A limit of 0 has no size of its own.
        least = 1e-30 if self.bound else 1e-3 * weight + 1e-30
        gain = _GAIN_WITH_REPLAY if self.is_replayed else 1
        return gain * 2 * (total - self.bound * weight) / jnp.maximum(size, least)

    def multiplier(self, state: _State) -> Array:
        """λ, for a reward and a cost that are each in units of their returns' size."""
        return jnp.exp(state["integral"] + _PROPORTIONAL * self._error(state))

    def shape(
        self, state: _State, batch: Batch, context: UpdateContext
    ) -> tuple[_State, Batch, Statistics]:
        sizes = jnp.sqrt(state["returns"].variance + state["returns"].mean ** 2)
        reward_size, cost_size = jnp.where(sizes > 1e-15, sizes, 1)
        plain = replace(batch, memory={}, burn_in=None, sequence_length=1, extras={})
        cost, discount = batch.signals[..., self.column] / cost_size, batch.discount(context.gamma)
        value, next_value = plain.map(lambda part: part.unroll_with_next(state["critic"]))
        ended = batch.ended | ~jnp.roll(batch.valid, -1, axis=0)
        gain = kit.generalised_advantages(cost, discount, ended, value, next_value, _GAE_LAMBDA)
        critic, optimiser, loss = kit.fit_critic(
            state["critic"],
            state["optimiser"],
            plain.with_extras(**{"return": value + gain}),
            context.key,
            rate=_RATE,
            n_epochs=1 if self.is_replayed else _EPOCHS,
            batch_size=batch.valid.size if self.is_replayed else _BATCH_SIZE,
            optimiser=_OPTIMISER,
        )
        multiplier = self.multiplier(state)
        penalty = (cost + discount * next_value - value) * reward_size / context.reward_unit
        reward = batch.reward - multiplier * penalty
        statistics = {
            f"{self.key}_multiplier": multiplier * reward_size / cost_size,
            f"{self.key}_critic_loss": loss,
        }
        state = state | {"critic": critic, "optimiser": optimiser}
        return state, replace(batch, reward=reward), statistics


@dataclass(frozen=True)
class Shrink(Shaping):
    """A division of the rewards, which keeps large multipliers from making values large.

    It comes after all the limits, so that each one's price stays as it was set.
    """

    limits: tuple[Limit, ...]
    name = "shrink"

    def shape(
        self, state: None, batch: Batch, context: UpdateContext
    ) -> tuple[None, Batch, Statistics]:
        squares = (limit.multiplier(context.states[limit.name]) ** 2 for limit in self.limits)
        return state, replace(batch, reward=batch.reward * jax.lax.rsqrt(1 + sum(squares))), {}


def _horizon(clock: Clock) -> Array:
    """The steps over which λ settles: the run's length, whether steps or episodes end it."""
    by_episodes = clock.total_episodes * jnp.maximum(clock.step, 1) / jnp.maximum(clock.episode, 1)
    length = jnp.minimum(clock.total_steps, by_episodes)
    return jnp.clip(length, _SHORTEST_HORIZON, _LONGEST_HORIZON)
