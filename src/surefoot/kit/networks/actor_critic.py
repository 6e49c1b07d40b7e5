"""The model of the policy-gradient algorithms: a stochastic actor and a state value."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Memory, Seen
from surefoot.kit.maths.distributions import Distribution, forbid
from surefoot.kit.networks.layers.feedforward import Dense
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.rows import RowHead, action_head, apply_head
from surefoot.kit.networks.torso import Torso

# Small last weights start the policy close to uniform, whatever it sees.
_POLICY_GAIN = 0.01
_LOG_STD_RANGE = (-20.0, 2.0)


class PolicyHead(eqx.Module):
    """The last layer of an actor: from features to a distribution over any action space."""

    output: Dense | RowHead
    log_std: Array | None  # None where it depends on the state.
    log_std_init: float = eqx.field(static=True)
    options: tuple[int, ...] = eqx.field(static=True)
    n_reals: int = eqx.field(static=True)

    def __init__(self, setup: Setup, inputs: int, key: Array, spread: str | None = None) -> None:
        """`spread` replaces `network.log_std`; `fixed` holds it at its starting value."""
        actions, spread = setup.spaces.action, spread or setup.network.log_std
        self.options, self.n_reals = actions.options, actions.n_reals
        self.log_std_init = setup.network.log_std_init
        width = actions.mask_width + actions.n_reals * (2 if spread == "state" else 1)
        self.output = action_head(setup.spaces, setup.network, inputs, width, key, _POLICY_GAIN)
        is_free = spread == "free" and actions.n_reals
        self.log_std = jnp.full(actions.n_reals, self.log_std_init, "float32") if is_free else None

    def __call__(self, features: Array, seen: Seen) -> Distribution:
        ends = [sum(self.options), sum(self.options) + self.n_reals]
        logits, mean, shift = jnp.split(apply_head(self.output, features, seen), ends, axis=-1)
        if shift.shape[-1]:
            log_std = jnp.clip(self.log_std_init + shift, *_LOG_STD_RANGE)
        else:
            constant = self.log_std_init if self.log_std is None else self.log_std
            log_std = jnp.broadcast_to(constant, mean.shape).astype(mean.dtype)
        return Distribution(forbid(logits, seen.mask), mean, log_std, self.options)


class Actor(eqx.Module):
    """A policy's network. Called as a `Model` is, it gives a `Distribution` over `[T, B]` rows."""

    torso: Torso
    """From what is seen to features."""
    head: PolicyHead
    """From features to the distribution."""

    def __init__(self, setup: Setup, key: Array, spread: str | None = None) -> None:
        torso_key, head_key = jax.random.split(key)
        self.torso = Torso(setup.spaces, setup.network, "actor", torso_key)
        self.head = PolicyHead(setup, self.torso.size, head_key, spread)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Distribution, Memory]:
        features, memories = self.torso(seen, memory)
        return self.head(features, seen), memories


class Critic(eqx.Module):
    """A network for a state's value. Without a torso of its own, it reads the actor's features."""

    torso: Torso | None
    head: Dense

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Array, Memory]:
        assert self.torso is not None, "a shared critic is called through its ActorCriticModel"
        features, memories = self.torso(seen, memory)
        return self.head(features)[..., 0], memories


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
    ) -> None:
        """Without `may_share`, the two never share a torso, and so can be stepped apart.

        `value_gain` is the size of the critic's last weights at the start.
        """
        network = setup.network
        if not may_share:
            refuse_sharing(setup)
        actor_key, torso_key, head_key = jax.random.split(key, 3)
        self.actor = Actor(setup, actor_key)
        codec, shares = setup.spaces.observation, network.shared
        if shares is None:
            shares = may_share and bool(codec.images) and not (network.critic or codec.privileged)
        if not has_critic:
            self.critic = None
        elif shares:
            self.critic = Critic(None, Dense(self.actor.torso.size, 1, head_key, value_gain))
        else:
            torso = Torso(setup.spaces, network.for_critic(), "critic", torso_key, is_critic=True)
            self.critic = Critic(torso, Dense(torso.size, 1, head_key, value_gain))

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        features, memories = self.actor.torso(seen, memory)
        distribution = self.actor.head(features, seen)
        if self.critic is None:
            return Outputs(distribution), memories
        if self.critic.torso is None:
            return Outputs(distribution, self.critic.head(features)[..., 0]), memories
        value, critic_memories = self.critic(seen, memory)
        return Outputs(distribution, value), memories | critic_memories


def refuse_sharing(setup: Setup) -> None:
    """For algorithms that move the actor and the critic by separate steps."""
    if setup.network.shared:
        raise InputError(
            "This algorithm trains its actor and its critic apart, so network.shared cannot be "
            "true. Unset it, or use ppo, a2c, actor-critic or impala."
        )
