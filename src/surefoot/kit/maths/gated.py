"""Many choices, with one more chance that all of them take their first option at once.

A fixed cost, such as a delivery or a call-out, is saved only if no row acts. Independent draws
almost never try that, and so never learn to wait and then act together.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action
from surefoot.kit.maths.distributions import FORBIDDEN, Distribution, forbid


class GatedDistribution(Distribution):
    """P(a) = g [every choice is 0] + (1 - g) Π p(a_i), for a gate that shuts with chance g."""

    gate: Array | float = 0.0
    """`[...]`: the logit of g."""

    @classmethod
    def over(cls, choices: Distribution, gate: Array) -> "GatedDistribution":
        """`choices` behind a gate, which stays open wherever a first option is forbidden."""
        may_shut = (~_is_first(choices) | (choices.logits > FORBIDDEN)).all(-1)
        parts = choices.logits, choices.mean, choices.log_std, choices.options
        return cls(*parts, gate=forbid(gate, may_shut))

    @property
    def _open(self) -> Distribution:
        return Distribution(self.logits, self.mean, self.log_std, self.options)

    def _log_chances(self) -> tuple[Array, Array, Array]:
        """The logs of 1 - g; of all first options when it is open; and of those in all."""
        opens = jax.nn.log_sigmoid(-self.gate)
        by_chance = jnp.maximum(self._open.log_prob(_all_first(self)), FORBIDDEN)
        return opens, by_chance, jnp.logaddexp(jax.nn.log_sigmoid(self.gate), opens + by_chance)

    def sample(self, key: Array) -> Action:
        key, gate_key = jax.random.split(key)
        draw = jax.random.uniform(gate_key, self.logits.shape[:-1])
        return _shut(self._open.sample(key), draw < jax.nn.sigmoid(self.gate))

    def mode(self) -> Action:
        """The likelier state of the gate, and behind an open one each choice's likeliest option."""
        return _shut(self._open.mode(), jnp.asarray(self.gate) > 0)

    def log_prob(self, action: Action) -> Array:
        return self.log_probs(action).sum(-1)

    def log_probs(self, action: Action) -> Array:
        opens, _, all_first = self._log_chances()
        is_all_first = (action.choices == 0).all(-1, keepdims=True)
        of_gate = jnp.where(is_all_first, all_first[..., None], opens[..., None])
        of_choices = jnp.where(is_all_first, 0, self._open.log_probs(action))
        return jnp.concatenate([of_gate, of_choices], axis=-1)

    def entropy(self) -> Array:
        opens, by_chance, all_first = self._log_chances()
        others = self._open.entropy() - opens + jnp.exp(by_chance) * (opens + by_chance)
        return jnp.exp(opens) * others - jnp.exp(all_first) * all_first

    def kl(self, other: Distribution) -> Array:
        assert isinstance(other, GatedDistribution)
        ours, theirs = self._log_chances(), other._log_chances()
        opens, by_chance, all_first = (p - q for p, q in zip(ours, theirs, strict=True))
        others = self._open.kl(other._open) + opens - jnp.exp(ours[1]) * (opens + by_chance)
        return jnp.exp(ours[0]) * others + jnp.exp(ours[2]) * all_first

    def probabilities(self) -> Array:
        behind, shuts = self._open.probabilities(), jax.nn.sigmoid(self.gate)[..., None]
        return shuts * _is_first(self) + (1 - shuts) * behind


def _is_first(choices: Distribution) -> Array:
    flags = jnp.array([option == 0 for size in choices.options for option in range(size)])
    return jnp.broadcast_to(flags, choices.logits.shape)


def _all_first(choices: Distribution) -> Action:
    shape = (*choices.logits.shape[:-1], len(choices.options))
    return Action(jnp.zeros(shape, jnp.int32), choices.mean)


def _shut(action: Action, is_shut: Array) -> Action:
    return replace(action, choices=jnp.where(is_shut[..., None], 0, action.choices))
