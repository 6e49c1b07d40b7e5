"""The model of DDPG, TD3, SAC and CrossQ: a bounded actor, and critics of its actions."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.maths.atoms import atom_mean
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.networks.actor_critic import Actor, refuse_sharing
from surefoot.kit.networks.layers.stack import HIDDEN, RECURRENT, SPATIAL, BatchNorms, Stack
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.plans import plan_layers
from surefoot.kit.networks.settings import Layer
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.kit.networks.tables.heads import Features, FeatureSizes, Head, apply_head, value_head
from surefoot.kit.networks.tables.pooling import RowPool
from surefoot.kit.networks.tables.spans import Span, split_by_spans
from surefoot.kit.networks.tables.table import Table
from surefoot.kit.networks.torso import Torso

_NOISE_WHEN_SAMPLING = 0.1
_FALLBACK_SIZE = 256
_BEFORE_ACTION = (*SPATIAL, *RECURRENT, "attention")


class QCritic(eqx.Module):
    """Q(s, a). The action joins after any convolution, attention and memory, which never see it.

    It is one-hot for each choice, and then the reals. What belongs to a row is read beside it.
    """

    torso: Torso
    stack: Stack
    head: Head
    pools: tuple[RowPool, ...]  # Of the tables that the action follows, with it.
    spans: tuple[Span, ...] = eqx.field(static=True)
    tables: tuple[Table, ...] = eqx.field(static=True)

    def __init__(
        self, setup: Setup, name: str, key: Array, outputs: int, batch_norm: BatchNorms | None
    ) -> None:
        network = setup.network.for_critic()
        layers = plan_layers(network, bool(setup.spaces.observation.images) and not network.custom)
        before_action = [i for i, layer in enumerate(layers) if layer.type in _BEFORE_ACTION]
        split = before_action[-1] + 1 if before_action else 0
        if not any(layer.type in HIDDEN for layer in layers[split:]):
            # Without a hidden layer, Q would be linear in the action.
            layers.append(Layer(type="dense", size=(network.hidden or (_FALLBACK_SIZE,))[-1]))
        torso_key, stack_key, head_key = split_for_init(key, 3)
        self.torso = Torso(setup.spaces, network, name, torso_key, layers[:split], is_critic=True)
        layout, sizes = action_layout(setup.spaces, network), self.torso.sizes
        self.spans, self.tables = (*layout.for_each_option(), *layout.reals), sizes.tables
        if network.simple_rows:
            self.spans = (Span(sum(span.size for span in self.spans)),)

        row_sizes, pools = [], []
        for number, table in enumerate(self.tables):
            beside = sum(span.width for span in self.spans if span.group == table.group)
            row_sizes.append(sizes.rows[number] + beside)
            if beside:
                by_row, pool_key = replace(table, is_flat=False), jax.random.fold_in(key, number)
                pools.append(RowPool(by_row, network, pool_key, network.row_size, row_sizes[-1]))
        self.pools = tuple(pools)

        inputs = sizes.vector + sum(span.size for span in self.spans if self._is_plain(span))
        inputs += sum(pool.size for pool in self.pools)
        plan = list(enumerate(layers))[split:]
        activation = network.activation or "relu"
        self.stack = Stack(
            plan, (inputs,), activation, name, stack_key, network.precision, batch_norm
        )
        sizes = FeatureSizes(self.stack.size, tuple(row_sizes), self.tables)
        self.head = value_head(sizes, outputs, network, head_key, 0.1)

    def _is_plain(self, span: Span) -> bool:
        """Whether the dense layers read it, as they must if its table's order counts."""
        flat = [table.group for table in self.tables if table.is_always_flat]
        return span.group in (0, *flat)

    def with_action(self, features: Features, action: Array) -> Features:
        """The torso's features joined with an action. `stack` takes the vector."""
        parts = split_by_spans(action, self.spans)
        inputs = [features.vector, *(part for span, part in parts if self._is_plain(span))]
        rows, pools = [], iter(self.pools)
        for table, table_rows in zip(self.tables, features.rows, strict=True):
            beside = [span.by_row(part) for span, part in parts if span.group == table.group]
            rows.append(jnp.concatenate([table_rows, *beside], -1))
            if beside:
                pool = next(pools)
                inputs.append(pool(pool.reader(rows[-1]), features.seen))
        return Features(jnp.concatenate(inputs, -1), tuple(rows), features.seen)


class QCritics(eqx.Module):
    """Critics of continuous actions.

    `batch.unroll(critics)` reads the states, and `score` then values any `[T, B, C]` actions there.
    """

    members: tuple[QCritic, ...]
    """The critics."""
    has_atoms: bool = eqx.field(static=True, default=False)
    """Whether their outputs are the chances of atoms, and not quantiles."""

    def __call__(self, seen: Seen, memory: Memory) -> tuple["StateFeatures", Memory]:
        features, memories = [], Memory()
        for critic in self.members:
            own_features, own_memories = critic.torso.read(seen, memory)
            features.append(own_features)
            memories |= own_memories
        return StateFeatures(tuple(features)), memories

    def outputs(self, states: "StateFeatures", action: Array) -> Array:
        """Each critic's quantiles or atoms, as `[critics, T, B, N]`. With neither, N is 1."""
        outputs = []
        for critic, features in zip(self.members, states.features, strict=True):
            joined = critic.with_action(features, action)
            hidden, _ = critic.stack(joined.vector, joined.seen, {})
            outputs.append(apply_head(critic.head, replace(joined, vector=hidden)))
        return jnp.stack(outputs)

    def outputs_together(
        self,
        states: tuple["StateFeatures", "StateFeatures"],
        actions: tuple[Array, Array],
        counted: tuple[Array, Array],
    ) -> tuple[Array, Array, "QCritics"]:
        """`outputs` for two batches, normalised as one by their `counted` rows.

        Also gives the critics that have seen them.
        """
        both = states[0].followed_by(states[1])
        action, weighed = jnp.concatenate(actions), jnp.concatenate(counted)
        outputs, members = [], []
        for critic, features in zip(self.members, both.features, strict=True):
            joined = critic.with_action(features, action)
            hidden, stack = critic.stack.on_batch(joined.vector, joined.seen.dropout_seed, weighed)
            # Apart, a half that nothing reads costs nothing.
            halves = _halves(replace(joined, vector=hidden))
            outputs.append([apply_head(critic.head, half) for half in halves])
            members.append(eqx.tree_at(lambda critic: critic.stack, critic, stack))
        first, second = map(jnp.stack, zip(*outputs, strict=True))
        return first, second, replace(self, members=tuple(members))

    def expected(self, outputs: Array) -> Array:
        """The Q that `[..., N]` outputs stand for, as `[...]`."""
        return atom_mean(outputs) if self.has_atoms else outputs.mean(-1)

    def score(self, states: "StateFeatures", action: Array) -> Array:
        """Each critic's Q(s, a), as `[critics, T, B]`."""
        return self.expected(self.outputs(states, action))

    def agreed_score(self, states: "StateFeatures", action: Array) -> Array:
        """The lowest Q, as `[T, B]`; or the mean, of critics that learn cautious quantiles."""
        scores = self.score(states, action)
        has_quantiles = self.members[0].head.size > 1 and not self.has_atoms
        return scores.mean(0) if has_quantiles else scores.min(0)


def _halves(features: Features) -> tuple[Features, Features]:
    middle = len(features.vector) // 2
    first = jax.tree.map(lambda x: x[:middle], features)
    return first, jax.tree.map(lambda x: x[middle:], features)


class StateFeatures(eqx.Module):
    """What each critic has made of the states, before any action."""

    features: tuple[Features, ...]

    def followed_by(self, later: "StateFeatures") -> "StateFeatures":
        """These rows and then those, along time. Dropout silences the same units in both."""
        seeds = self.features[0].seen.dropout_seed
        alike = (replace(own, seen=replace(own.seen, dropout_seed=seeds)) for own in later.features)
        return jax.tree.map(
            lambda *parts: jnp.concatenate(parts), self, StateFeatures(tuple(alike))
        )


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
        atoms: int | None = None,
        batch_norm: BatchNorms | None = None,
    ) -> None:
        refuse_sharing(setup)
        actor_key, *keys = split_for_init(key, 1 + n_critics)
        self.actor = Actor(setup, actor_key, spread="state" if stochastic else "fixed")
        outputs = atoms or quantiles or 1
        members = (
            QCritic(setup, f"critic{i}", key, outputs, batch_norm) for i, key in enumerate(keys)
        )
        self.critics = QCritics(tuple(members), has_atoms=atoms is not None)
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
