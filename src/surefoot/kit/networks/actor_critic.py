"""The model of the policy-gradient algorithms: a stochastic actor and a state value."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Memory, Seen
from surefoot.kit.maths.arrays import Scalar
from surefoot.kit.maths.distributions import Distribution
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.maths.moments import masked_moments
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.policy_head import PolicyHead
from surefoot.kit.networks.tables.heads import Features, Head, apply_head, rescaled, value_head
from surefoot.kit.networks.torso import Torso

_FIRST_SPREAD, _MOMENTS_RATE, _LEAST_VARIANCE = 0.3, 0.1, 1e-8


class Actor(eqx.Module):
    """A policy's network. Called as a `Model` is, it gives a `Distribution` over `[T, B]` rows."""

    torso: Torso
    """From what is seen to features."""
    head: PolicyHead
    """From features to the distribution."""

    def __init__(self, setup: Setup, key: Array, spread: str | None = None) -> None:
        torso_key, head_key = split_for_init(key)
        self.torso = Torso(setup.spaces, setup.network, "actor", torso_key)
        self.head = PolicyHead(setup, self.torso.sizes, head_key, spread)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Distribution, Memory]:
        features, memories = self.torso.read(seen, memory)
        return self.head(features), memories


class Critic(eqx.Module):
    """A network for a state's value. Without a torso of its own, it reads the actor's features."""

    torso: Torso | None
    head: Head
    moments: Array | None = None  # The recent mean and spread of its targets, if it follows them.

    @property
    def spread(self) -> Scalar:
        """The size of a unit of its head's output."""
        return 1.0 if self.moments is None else jax.lax.stop_gradient(self.moments[1])

    def value(self, features: Features) -> Array:
        """`[T, B]` values, from its torso's features or the actor's."""
        value = apply_head(self.head, features)[..., 0]
        if self.moments is None:
            return value
        return jax.lax.stop_gradient(self.moments[0]) + self.spread * value

    def standardised_for(self, targets: Array, valid: Array) -> "Critic":
        """The same function, with a head in units that have moved toward these `[T, B]` targets'.

        This is PopArt (van Hasselt et al., 2016). A step of the optimiser moves the head's output
        by about as much whatever its units, which would drown values that differ little.
        """
        assert self.moments is not None
        mean, variance = masked_moments(targets, valid)
        (old_mean, old_spread), spread = self.moments, jnp.sqrt(variance + _LEAST_VARIANCE)
        new_mean = old_mean + _MOMENTS_RATE * (mean - old_mean)
        new_spread = old_spread + _MOMENTS_RATE * (spread - old_spread)
        head = rescaled(self.head, old_spread / new_spread, (old_mean - new_mean) / new_spread)
        return Critic(self.torso, head, jnp.stack([new_mean, new_spread]))

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        assert self.torso is not None, "a shared critic is called through its ActorCriticModel"
        features, memories = self.torso.read(seen, memory)
        return self.value(features), memories


class ActorCriticModel(Model):
    """The model of policy-gradient algorithms: a stochastic actor, and a critic of states."""

    actor: Actor
    """Gives the distribution over actions."""
    critic: Critic | None
    """Gives `[T, B]` values. None if `has_critic` was false."""

    def __init__(
        self,
        setup: Setup,
        key: Array,
        *,
        may_share: bool = True,
        has_critic: bool = True,
        value_gain: float = 1.0,
        normalize_values: bool = False,
    ) -> None:
        """Without `may_share`, the two never share a torso, and so can be stepped apart.

        `value_gain` is the size of the critic's last weights at the start. With
        `normalize_values`, keep its units with `critic.standardised_for`.
        """
        network = setup.network
        if not may_share:
            refuse_sharing(setup)
        actor_key, torso_key, head_key = split_for_init(key, 3)
        self.actor = Actor(setup, actor_key)
        codec, shares = setup.spaces.observation, network.shared
        if shares is None:
            shares = may_share and bool(codec.images) and not (network.critic or codec.privileged)
        moments = jnp.array([0, _FIRST_SPREAD], jnp.float32) if normalize_values else None
        if not has_critic:
            self.critic = None
        elif shares:
            head = value_head(self.actor.torso.sizes, 1, network, head_key, value_gain)
            self.critic = Critic(None, head, moments)
        else:
            network = network.for_critic()
            torso = Torso(setup.spaces, network, "critic", torso_key, is_critic=True)
            head = value_head(torso.sizes, 1, network, head_key, value_gain)
            self.critic = Critic(torso, head, moments)

    @property
    def acts_by_row(self) -> bool:
        return self.actor.head.layout.is_by_row

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        features, memories = self.actor.torso.read(seen, memory)
        distribution = self.actor.head(features)
        if self.critic is None:
            return Outputs(distribution), memories
        if self.critic.torso is None:
            return Outputs(distribution, self.critic.value(features)), memories
        value, critic_memories = self.critic(seen, memory)
        return Outputs(distribution, value), memories | critic_memories


def refuse_sharing(setup: Setup) -> None:
    """For algorithms that move the actor and the critic by separate steps."""
    if setup.network.shared:
        raise InputError(
            "This algorithm trains its actor and its critic apart, so network.shared cannot be "
            "true. Unset it, or use ppo, a2c, actor-critic or impala."
        )
