"""The model of DDPG, TD3 and SAC: an actor squashed into bounds, and critics of its actions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.networks.actor_critic import Actor, refuse_sharing
from surefoot.networks.layers.feedforward import Dense
from surefoot.networks.model import Model, Outputs, Setup
from surefoot.networks.plans import plan_layers
from surefoot.networks.settings import Layer
from surefoot.networks.layers.stack import SPATIAL, Stack
from surefoot.networks.torso import Torso
from surefoot.spaces.arrays import Action, Memory, Seen

_NOISE_WHEN_SAMPLING = 0.1
_FALLBACK_SIZE = 256
_BEFORE_ACTION = (*SPATIAL, "lstm", "gru")


class QCritic(eqx.Module):
    """Q(s, a). The action joins after any convolution and memory, which so never depend on it."""

    torso: Torso
    stack: Stack
    head: Dense

    def __init__(self, setup: Setup, name: str, key: Array) -> None:
        network = setup.network.for_critic()
        layers = plan_layers(network, bool(setup.spaces.observation.images) and not network.custom)
        before_action = [i for i, layer in enumerate(layers) if layer.type in _BEFORE_ACTION]
        split = before_action[-1] + 1 if before_action else 0
        if not any(layer.type == "dense" for layer in layers[split:]):
            # Without a hidden layer, Q would be linear in the action.
            layers.append(Layer(type="dense", size=(network.hidden or (_FALLBACK_SIZE,))[-1]))
        torso_key, stack_key, head_key = jax.random.split(key, 3)
        self.torso = Torso(setup.spaces, network, name, torso_key, layers[:split])
        inputs = self.torso.size + setup.spaces.action.n_reals
        plan = list(enumerate(layers))[split:]
        self.stack = Stack(
            plan, (inputs,), network.activation or "relu", name, stack_key, network.precision
        )
        self.head = Dense(self.stack.size, 1, head_key, 0.1)


class QCritics(eqx.Module):
    """One or more critics. Calling them reads the states; `score` then values any actions."""

    members: tuple[QCritic, ...]

    def __call__(self, seen: Seen, memory: Memory) -> tuple["StateFeatures", Memory]:
        features, memories = [], Memory()
        for critic in self.members:
            own_features, own_memories = critic.torso(seen, memory)
            features.append(own_features)
            memories |= own_memories
        return StateFeatures(tuple(features), seen), memories

    def score(self, states: "StateFeatures", action: Array) -> Array:
        """Each critic's Q(s, a), as `[critics, T, B]`."""
        values = []
        for critic, features in zip(self.members, states.features, strict=True):
            hidden, _ = critic.stack(jnp.concatenate([features, action], -1), states.seen, {})
            values.append(critic.head(hidden)[..., 0])
        return jnp.stack(values)


class StateFeatures(eqx.Module):
    """What each critic has made of the states, before any action."""

    features: tuple[Array, ...]
    seen: Seen


class ContinuousModel(Model):
    """The action is tanh of the actor's mean, or of a draw from it if it is stochastic."""

    actor: Actor
    critics: QCritics
    stochastic: bool = eqx.field(static=True)

    def __init__(self, setup: Setup, key: Array, *, n_critics: int, stochastic: bool) -> None:
        refuse_sharing(setup)
        actor_key, *keys = jax.random.split(key, 1 + n_critics)
        self.actor = Actor(setup, actor_key, spread="state" if stochastic else "fixed")
        self.critics = QCritics(tuple(QCritic(setup, f"critic{i}", k) for i, k in enumerate(keys)))
        self.stochastic = stochastic

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        distribution, actor_memories = self.actor(seen, memory)
        states, critic_memories = self.critics(seen, memory)
        value = self.critics.score(states, jnp.tanh(distribution.mean)).min(0)
        return Outputs(distribution, value), actor_memories | critic_memories

    def choose(self, outputs: Outputs, key: Array | None) -> Action:
        action = super().choose(outputs, key if self.stochastic else None)
        reals = jnp.tanh(action.reals)
        if key is not None and not self.stochastic:
            reals += _NOISE_WHEN_SAMPLING * jax.random.normal(key, reals.shape, reals.dtype)
        return Action(action.choices, reals)
