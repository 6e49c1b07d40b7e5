"""The models that value each discrete action: a network, and a table."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.core.machine import check_fits_in_memory
from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.kit.maths.combinations import VECTOR_SIZE, Combinations
from surefoot.kit.maths.distributions import Distribution, forbid
from surefoot.kit.maths.keys import split_for_init
from surefoot.kit.maths.ordered import smoothed
from surefoot.kit.networks import proposals
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.kit.networks.tables.heads import Head, action_head, apply_head
from surefoot.kit.networks.tables.spans import Span
from surefoot.kit.networks.torso import Torso

_EPSILON_WHEN_SAMPLING = 0.05
_GAIN = 0.1
_FIRST_LEAD = 0.1  # Of a rule's action, so that the others must be shown to be better.


class ActionValueModel(Model):
    """A model that acts on one value for each combination of choices."""

    actions: eqx.AbstractVar[Combinations]

    def outputs(self, q_values: Array, seen: Seen) -> Outputs:
        """The outputs for `[..., actions]` values, masked. Their distribution is ε-greedy."""
        allowed = self.actions.mask(seen.mask)
        q_values = forbid(q_values, allowed)
        greedy = jax.nn.one_hot(q_values.argmax(-1), self.actions.count, dtype=q_values.dtype)
        uniform = 1 / allowed.sum(-1, keepdims=True, dtype=q_values.dtype)
        chances = (1 - _EPSILON_WHEN_SAMPLING) * greedy + _EPSILON_WHEN_SAMPLING * uniform
        distribution = Distribution.categorical(forbid(jnp.log(chances), allowed))
        return Outputs(distribution, q_values.max(-1), q_values)

    def choose(self, outputs: Outputs, key: Array | None) -> Action:
        if key is None:
            return self.actions.action(outputs.q_values.argmax(-1))
        return self.actions.action(outputs.distribution.sample(key).choices[..., 0])


class QNetwork(ActionValueModel):
    """A Q-network, as DQN's: a torso, and a value for each combination of discrete choices."""

    torso: Torso
    """From what is seen to features."""
    head: Head
    """From features to values."""
    actions: Combinations
    """Numbers the actions: `number(choices)` gives `[...]`, and `action(number)` is its inverse."""
    dueling: bool = eqx.field(static=True)
    """Whether Q is V + A - mean A (Wang et al., 2016)."""
    quantiles: int | None = eqx.field(static=True)
    """How many quantiles of each action's return it gives, if any."""
    is_joint: bool = eqx.field(static=True)
    """Whether the head gives a value and a vector for each option, and not for each combination."""
    ordered: tuple[int, ...] = eqx.field(static=True)
    """The numbers of the choices that are quantities."""
    has_vectors: bool = eqx.field(static=True)
    """Whether any options are valued by how they suit one another."""

    def __init__(
        self,
        setup: Setup,
        key: Array,
        *,
        dueling: bool = False,
        quantiles: int | None = None,
        is_critic: bool = False,
    ) -> None:
        """One that `is_critic` never acts, and so reads privileged entries too."""
        torso_key, head_key = split_for_init(key)
        actions, network = setup.spaces.action, setup.network
        self.torso = Torso(setup.spaces, network, "q", torso_key, is_critic=is_critic)
        self.actions = Combinations(actions.options, actions.has_joint_mask)
        self.dueling, self.quantiles = dueling, quantiles
        layout, each = action_layout(setup.spaces, network), quantiles or 1
        is_pointer = [bool(part.n_targets) for part in layout.choices for _ in part.options]
        quantities = (number for number, points in enumerate(is_pointer) if not points)
        self.ordered = tuple(quantities) if actions.is_ordered else ()
        is_several = len(actions.options) > 1
        self.is_joint = is_several and bool(layout.followed) and not network.simple_rows
        if self.is_joint:
            spans = layout.for_each_option(each * (1 + VECTOR_SIZE))
        elif is_several:
            spans = [Span(each * self.actions.count)]
        else:
            spans = layout.for_each_option(each)
        if dueling:
            spans = [Span(each), *spans]
        self.has_vectors, gain = self.is_joint or any(span.n_partners for span in spans), _GAIN
        if setup.spaces.has_proposal:  # The last output is a lead for the rule's action.
            spans, gain = [*spans, Span(1)], proposals.first_gain(self.has_vectors)
        self.head = action_head(self.torso.sizes, spans, network, head_key, gain)

    def _values(self, outputs: Array) -> Array:
        """From the head's outputs for the options to those for each combination in turn."""
        rows, options, each = outputs.shape[:-1], self.actions.options, self.quantiles or 1
        if self.is_joint:
            outputs = outputs.reshape(*rows, sum(options), each, -1).swapaxes(-2, -3)
            outputs = self.actions.scores(outputs[..., 0], outputs[..., 1:]).swapaxes(-1, -2)
        for number in self.ordered:
            outputs = smoothed(outputs.reshape(*rows, *options, each), len(rows) + number)
        return outputs.reshape(*rows, -1)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        features, memories = self.torso.read(seen, memory)
        values, axis = apply_head(self.head, features), seen.first.ndim
        if proposal := seen.proposal:
            values = proposals.silent_at_first(values, proposal) if self.has_vectors else values
            values, lead = values[..., :-1], _FIRST_LEAD + values[..., -1:]
        if self.is_joint or self.ordered:
            value, by_option = jnp.split(values, [(self.quantiles or 1) if self.dueling else 0], -1)
            values = jnp.concatenate([value, self._values(by_option)], -1)
        if self.quantiles:
            values = values.reshape(*seen.first.shape, -1, self.quantiles)
        if self.dueling:
            value, advantages = jnp.split(values, [1], axis)
            values = value + advantages - advantages.mean(axis, keepdims=True)
        if proposal:
            number = self.actions.number(proposal.action.choices)
            lead *= jax.nn.one_hot(number, self.actions.count, dtype=lead.dtype)
            values += lead[..., None] if self.quantiles else lead
        if not self.quantiles:
            return self.outputs(values, seen), memories
        return replace(self.outputs(values.mean(-1), seen), quantiles=values), memories


class QTable(ActionValueModel):
    """A Q-table: a row for each combination of an observation's symbols, a column for an action."""

    table: Array
    """The values, `[states, actions]`."""
    states: Combinations
    """Numbers the observations."""
    actions: Combinations
    """Numbers the actions: `number(choices)` gives `[...]`, and `action(number)` is its inverse."""

    def __init__(self, setup: Setup, initial_value: float = 0.0) -> None:
        self.states = Combinations(setup.spaces.observation.symbol_options)
        self.actions = Combinations(setup.spaces.action.options, setup.spaces.action.has_joint_mask)
        check_fits_in_memory(
            4 * self.states.count * (self.actions.count + 1),
            f"A table of {self.states.count:,} states by {self.actions.count:,} actions",
            "Use fewer bins or observation entries, or use dqn.",
        )
        self.table = jnp.full((self.states.count, self.actions.count), initial_value, jnp.float32)

    def row(self, seen: Seen) -> Array:
        """The number of each observation's row, as `[...]`."""
        return self.states.number(seen.observation.symbols)

    def __call__(self, seen: Seen, memory: Memory) -> tuple[Outputs, Memory]:
        return self.outputs(self.table[self.row(seen)], seen), {}
