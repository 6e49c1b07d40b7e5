"""The one distribution over actions: discrete choices, and a diagonal Gaussian."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action
from surefoot.kit.maths.arrays import equal_runs
from surefoot.kit.maths.combinations import Combinations

# Finite, so that a forbidden option adds 0 · log 0 = 0 to sums, where -inf would give NaN.
FORBIDDEN = -1e30
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def forbid(scores: Array, mask: Array) -> Array:
    """Logits or values that no softmax or argmax picks where `mask` is false."""
    return jnp.where(mask, scores, FORBIDDEN)


class Distribution(eqx.Module):
    """A product of one categorical for each discrete choice and one Gaussian for each real."""

    logits: Array
    """`[..., sum(options)]`: those of every choice, end to end, and already masked.

    If it `is_joint`, there is one for each combination, and the last choice varies fastest.
    """
    mean: Array
    """`[..., C]`: the mean of each real."""
    log_std: Array
    """`[..., C]`: the log of its standard deviation."""
    options: tuple[int, ...] = eqx.field(static=True)
    """How many options each choice has."""
    is_joint: bool = eqx.field(static=True, default=False)
    """Whether the choices depend on one another, and so are one categorical."""

    @classmethod
    def categorical(cls, logits: Array, options: tuple[int, ...] | None = None) -> "Distribution":
        """A distribution over choices alone, from `[..., sum(options)]` logits; by default, one."""
        no_reals = logits[..., :0]
        return cls(logits, no_reals, no_reals, options or logits.shape[-1:])

    @classmethod
    def gaussian(cls, mean: Array, log_std: Array | float) -> "Distribution":
        """A distribution over reals alone, from a `[..., C]` mean. `log_std` broadcasts to it."""
        return cls(mean[..., :0], mean, jnp.broadcast_to(log_std, mean.shape), ())

    def sample(self, key: Array) -> Action:
        """One draw for each row."""
        both_kinds = self.options and self.mean.shape[-1]
        choice_key, real_key = jax.random.split(key) if both_kinds else (key, key)
        gumbel = jax.random.gumbel(choice_key, self.logits.shape, self.logits.dtype)
        noise = jax.random.normal(real_key, self.mean.shape, self.mean.dtype)
        return Action(self._best(self.logits + gumbel), self.mean + jnp.exp(self.log_std) * noise)

    def mode(self) -> Action:
        """The likeliest action of each row."""
        return Action(self._best(self.logits), self.mean)

    def log_prob(self, action: Action) -> Array:
        """The log of the probability, or density, of each row's `action`, as `[...]`."""
        total = self._log_densities(action).sum(-1)
        for log_p in self._chosen(action):
            total += log_p.sum((-2, -1))
        return total

    def log_probs(self, action: Action) -> Array:
        """The terms that `log_prob` adds up, as `[..., N]`: one for each independent draw."""
        terms = [log_p.sum(-1) for log_p in self._chosen(action)]
        return jnp.concatenate([*terms, self._log_densities(action)], axis=-1)

    def _log_densities(self, action: Action) -> Array:
        z = (action.reals - self.mean) * jnp.exp(-self.log_std)
        return -0.5 * z**2 - self.log_std - _HALF_LOG_2PI

    def _chosen(self, action: Action) -> list[Array]:
        """The log-probabilities, with 0 for each option that was not chosen."""
        choices, first, found = action.choices, 0, []
        if self.is_joint:
            choices = Combinations(self.options).number(choices)[..., None]
        for log_p in self._log_probabilities():
            count, size = log_p.shape[-2:]
            chosen = jax.nn.one_hot(choices[..., first : first + count], size, dtype=bool)
            found.append(jnp.where(chosen, log_p, 0))
            first += count
        return found

    def entropy(self) -> Array:
        """Each row's entropy in nats, as `[...]`."""
        total = (self.log_std + 0.5 + _HALF_LOG_2PI).sum(-1)
        for log_p in self._log_probabilities():
            total -= (jnp.exp(log_p) * log_p).sum((-2, -1))
        return total

    def kl(self, other: "Distribution") -> Array:
        """Each row's KL(self ‖ other), as `[...]`."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        total = (0.5 * (jnp.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)
        for log_p, log_q in zip(self._log_probabilities(), other._log_probabilities(), strict=True):
            total += (jnp.exp(log_p) * (log_p - log_q)).sum((-2, -1))
        return total

    def probabilities(self) -> Array:
        """The probability of each option of each choice, as `[..., sum(options)]`."""
        rows = self.logits.shape[:-1]
        groups = [jnp.exp(log_p).reshape(*rows, -1) for log_p in self._log_probabilities()]
        if self.is_joint:
            joint, axes = groups[0].reshape(*rows, *self.options), range(-len(self.options), 0)
            groups = [joint.sum([other for other in axes if other != axis]) for axis in axes]
        return jnp.concatenate(groups, axis=-1)

    def _groups(self, scores: Array) -> list[Array]:
        """`[..., choices, options]` for each run of choices that have equally many options."""
        sizes = self.logits.shape[-1:] if self.is_joint else self.options
        return [
            scores[..., options].reshape(*scores.shape[:-1], choices.stop - choices.start, size)
            for choices, options, size in equal_runs(sizes)
        ]

    def _log_probabilities(self) -> list[Array]:
        return [jax.nn.log_softmax(group) for group in self._groups(self.logits)]

    def _best(self, scores: Array) -> Array:
        if self.is_joint:
            return Combinations(self.options).action(scores.argmax(-1)).choices
        best = [group.argmax(-1) for group in self._groups(scores)]
        return jnp.concatenate(best or [scores], axis=-1).astype(jnp.int32)


def squashed_sample(gaussian: Distribution, key: Array) -> tuple[Array, Array]:
    """A `[..., C]` draw put through tanh, and its `[...]` log density (Haarnoja et al., 2018)."""
    action = gaussian.sample(key)
    # log(1 - tanh² u), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - action.reals - jax.nn.softplus(-2 * action.reals))
    return jnp.tanh(action.reals), gaussian.log_prob(action) - log_slope.sum(-1)


def squashed_log_prob(gaussian: Distribution, reals: Array) -> Array:
    """The log density of a squashed draw. At ±1, which tanh never reaches, it is that inside."""
    reals = jnp.clip(reals, 1e-6 - 1, 1 - 1e-6)
    before = Action(jnp.zeros((*reals.shape[:-1], 0), jnp.int32), jnp.arctanh(reals))
    return gaussian.log_prob(before) - jnp.log1p(-(reals**2)).sum(-1)
