"""The model of DDPG, TD3, SAC and CrossQ: a bounded actor, and critics of its actions."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.networks.actor_critic import Actor, refuse_sharing
from surefoot.kit.networks.layers.feedforward import Dense
from surefoot.kit.networks.layers.stack import HIDDEN, RECURRENT, SPATIAL, Stack
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.plans import plan_layers
from surefoot.kit.networks.settings import Layer
from surefoot.kit.networks.torso import Torso

_NOISE_WHEN_SAMPLING = 0.1
_FALLBACK_SIZE = 256
_BEFORE_ACTION = (*SPATIAL, *RECURRENT)


class QCritic(eqx.Module):
    """Q(s, a). The action joins after any convolution and memory, which so never depend on it."""

    torso: Torso
    stack: Stack
    head: Dense

    def __init__(
        self, setup: Setup, name: str, key: Array, outputs: int, batch_norm: bool, choices: int = 0
    ) -> None:
        """`choices` is the number of one-hot inputs that come before the action's reals."""
        network = setup.network.for_critic()
        layers = plan_layers(network, bool(setup.spaces.observation.images) and not network.custom)
        before_action = [i for i, layer in enumerate(layers) if layer.type in _BEFORE_ACTION]
        split = before_action[-1] + 1 if before_action else 0
        if not any(layer.type in HIDDEN for layer in layers[split:]):
            # Without a hidden layer, Q would be linear in the action.
            layers.append(Layer(type="dense", size=(network.hidden or (_FALLBACK_SIZE,))[-1]))
        torso_key, stack_key, head_key = jax.random.split(key, 3)
        self.torso = Torso(setup.spaces, network, name, torso_key, layers[:split], is_critic=True)
        inputs = self.torso.size + choices + setup.spaces.action.n_reals
        plan = list(enumerate(layers))[split:]
        activation = network.activation or "relu"
        self.stack = Stack(
            plan, (inputs,), activation, name, stack_key, network.precision, batch_norm
        )
        self.head = Dense(self.stack.size, outputs, head_key, 0.1)


class QCritics(eqx.Module):
    """Critics of continuous actions.

    `batch.unroll(critics)` reads the states, and `score` then values any `[T, B, C]` actions there.
    """

    members: tuple[QCritic, ...]
    """The critics."""

    def __call__(self, seen: Seen, memory: Memory) -> tuple["StateFeatures", Memory]:
        features, memories = [], Memory()
        for critic in self.members:
            own_features, own_memories = critic.torso(seen, memory)
            features.append(own_features)
            memories |= own_memories
        return StateFeatures(tuple(features), seen), memories

    def quantiles(self, states: "StateFeatures", action: Array) -> Array:
        """Each critic's quantiles of the return, as `[critics, T, B, N]`. Without them, N is 1."""
        values = []
        for critic, features in zip(self.members, states.features, strict=True):
            hidden, _ = critic.stack(jnp.concatenate([features, action], -1), states.seen, {})
            values.append(critic.head(hidden))
        return jnp.stack(values)

    def score(self, states: "StateFeatures", action: Array) -> Array:
        """Each critic's Q(s, a), as `[critics, T, B]`."""
        return self.quantiles(states, action).mean(-1)

    def agreed_score(self, states: "StateFeatures", action: Array) -> Array:
        """The lowest Q, as `[T, B]`; or the mean, of critics that learn cautious quantiles."""
        scores = self.score(states, action)
        return scores.mean(0) if self.members[0].head.size > 1 else scores.min(0)

    def score_batch(
        self, states: "StateFeatures", action: Array, counted: Array
    ) -> tuple[Array, "QCritics"]:
        """`score`, batch-normalised by the `counted` rows, and the critics that have seen them."""
        values, members = [], []
        for critic, features in zip(self.members, states.features, strict=True):
            inputs = jnp.concatenate([features, action], -1)
            hidden, stack = critic.stack.on_batch(inputs, states.seen.dropout_seed, counted)
            values.append(critic.head(hidden).mean(-1))
            members.append(eqx.tree_at(lambda critic: critic.stack, critic, stack))
        return jnp.stack(values), QCritics(tuple(members))


class StateFeatures(eqx.Module):
    """What each critic has made of the states, before any action."""

    features: tuple[Array, ...]
    seen: Seen

    def followed_by(self, later: "StateFeatures") -> "StateFeatures":
        """These rows and then those, along time. Dropout silences the same units in both."""
        later = replace(later, seen=self.seen)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self, later)


class ContinuousModel(Model):
    """The model of DDPG, TD3, SAC and CrossQ: an actor for bounded reals, and its critics."""

    actor: Actor
    """Gives a Gaussian, which tanh takes to the action."""
    critics: QCritics
    """Value any action in a state."""
    stochastic: bool = eqx.field(static=True)
    """Whether the policy draws from the Gaussian, or else takes its mean."""

    def __init__(
        self,
        setup: Setup,
        key: Array,
        *,
        n_critics: int,
        stochastic: bool,
        quantiles: int | None = None,
        batch_norm: bool = False,
    ) -> None:
        refuse_sharing(setup)
        actor_key, *keys = jax.random.split(key, 1 + n_critics)
        self.actor = Actor(setup, actor_key, spread="state" if stochastic else "fixed")
        outputs = quantiles or 1
        members = (
            QCritic(setup, f"critic{i}", key, outputs, batch_norm) for i, key in enumerate(keys)
        )
        self.critics = QCritics(tuple(members))
        self.stochastic = stochastic

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        distribution, actor_memories = self.actor(seen, memory)
        states, critic_memories = self.critics(seen, memory)
        value = self.critics.agreed_score(states, jnp.tanh(distribution.mean))
        return Outputs(distribution, value), actor_memories | critic_memories

    def choose(self, outputs: Outputs, key: Array | None) -> Action:
        action = super().choose(outputs, key if self.stochastic else None)
        reals = jnp.tanh(action.reals)
        if key is not None and not self.stochastic:
            reals += _NOISE_WHEN_SAMPLING * jax.random.normal(key, reals.shape, reals.dtype)
        return Action(action.choices, reals)
