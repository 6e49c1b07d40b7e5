"""An algorithm fitted to an env's spaces: how to make its state, and how to act with it."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.algorithms.registry import BUILT_IN, algorithm_name, check_fit
from surefoot.core.errors import InputError
from surefoot.kit import (
    Action,
    Algorithm,
    Batch,
    Clock,
    Decision,
    Memory,
    Model,
    OffPolicyAlgorithm,
    QTable,
    Seen,
    Setup,
    Spaces,
    State,
)
from surefoot.kit.maths.arrays import OptionalArray, PyTree, where_rows
from surefoot.kit.maths.keys import as_key, key_data
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.kit.networks.plans import with_defaults
from surefoot.kit.networks.proposals import as_correction, corrected
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.torso import check_privileged
from surefoot.learning.compute.devices import CPU, Devices
from surefoot.learning.compute.transfer import Bundle
from surefoot.learning.frozen import Frozen
from surefoot.learning.shaping import Guidance
from surefoot.learning.traced_settings import split_numbers

_DROPOUT = "dropout_seed"
_UNGUIDED = Guidance()
_MOST_WEIGHTS_IF_TINY = 50_000


class Weights(eqx.Module):
    """All that acting needs, and all that a policy file holds."""

    policy: PyTree  # The arrays of a `Model`. `BoundAlgorithm.model` makes it whole.
    normaliser: Normaliser


class BoundAlgorithm:
    """An algorithm fitted to an env's spaces: shapes and pure functions. Get one from `bind`.

    Its `algorithm` lacks the values of its `traced_settings`, which travel with a run's totals.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        setup: Setup,
        is_native: bool,
        guidance: Guidance,
        devices: Devices,
    ) -> None:
        self.guidance, self.devices = guidance, devices  # The devices are those that it learns on.
        self.is_native = is_native  # Whether native code may run what it can.
        self.algorithm, self.setup, self.spaces = algorithm, setup, setup.spaces
        self.state_shapes, normaliser = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), jax.eval_shape(self.init, key_data(0))
        )
        self.weight_shapes = Weights(self.state_shapes.policy, normaliser)
        self.is_table = isinstance(self.state_shapes.policy, QTable)
        if not isinstance(self.state_shapes.policy, Model):
            raise InputError(
                f"{type(algorithm).__name__}.init must give a kit.Model as its policy."
            )
        check_privileged(self.spaces, self.state_shapes.policy, algorithm_name(type(algorithm)))
        self.frozen = Frozen(setup.network.freeze, self.weight_shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is bound afresh, since Equinox's tree structures do not survive copying."""
        engine, network = "native" if self.is_native else "jax", self.setup.network
        return bind, (self.algorithm, self.spaces, network, engine, self.guidance, self.devices)

    def on(self, devices: Devices) -> "BoundAlgorithm":
        """The same binding, to learn on these devices."""
        return _cached_binding(self.algorithm, self.setup, self.is_native, self.guidance, devices)

    def trace_key(self, *more: object) -> str | None:
        """A cache key for a trace that these settings and `more` decide. None for a user's code."""
        network = self.setup.network
        is_ours = algorithm_name(type(self.algorithm)) in BUILT_IN and not network.custom
        if not is_ours or self.guidance.shapings:
            return None
        original, more = self.spaces.original.to_data(), (self.devices, *more)
        return repr((self.algorithm, network, self.spaces.to_data(), original, self.guidance, more))

    def init(self, key: Array | np.ndarray) -> tuple[State, Normaliser]:
        """The first state's arrays. It runs once, so compiling it would only cost time."""
        algorithm = self.algorithm
        state, self._not_arrays = eqx.partition(
            algorithm.init(self.setup, as_key(key)), eqx.is_array
        )
        return state, Normaliser.start(
            self.setup,
            observations=algorithm.normalize_observations,
            rewards=algorithm.scale_rewards,
        )

    def whole_state(self, arrays: State) -> State:
        """The algorithm's state, with any leaves that are not arrays put back."""
        return eqx.combine(arrays, self._not_arrays)

    def state_arrays(self, state: State) -> State:
        """The inverse of `whole_state`, in the dtypes that `init` gave, so nothing recompiles."""
        arrays = eqx.filter(state, eqx.is_array)
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), arrays, self.state_shapes)

    def model(self, weights: Weights) -> Model:
        """The policy's model, ready to call."""
        return eqx.combine(weights.policy, self._not_arrays.policy)

    @property
    def is_tiny(self) -> bool:
        """Whether acting takes next to no arithmetic."""
        n_weights = sum(leaf.size for leaf in jax.tree.leaves(self.weight_shapes))
        return n_weights <= _MOST_WEIGHTS_IF_TINY and not self.spaces.observation.images

    def why_learning_needs_jax(self) -> str | None:
        """Why native code cannot do the learning, if that is known before anything is traced."""
        if self.devices != CPU:
            return "it is on a GPU, or on several devices"
        return None if self.is_native else "the setting 'engine' is 'jax'"

    @cached_property
    def weight_bundle(self) -> Bundle:
        """How weights travel between learning and acting."""
        return Bundle(self.weight_shapes, joins=bool(self.why_learning_needs_jax()))

    @cached_property
    def memory_shapes(self) -> Memory:
        """One env's memory in training."""
        return jax.eval_shape(
            lambda w: self.algorithm.blank_memory(self.model(w)), self.weight_shapes
        )

    def blank_memory(self, n_envs: int) -> dict[str, np.ndarray]:
        """The memory of `n_envs` envs that have not acted yet."""
        return jax.tree.map(lambda x: np.zeros((n_envs, *x.shape), x.dtype), self.memory_shapes)

    @cached_property
    def sequence_length(self) -> int:
        """How many rows must be learned from together: 1 without a recurrent layer."""
        remembers = jax.eval_shape(lambda w: self.model(w).blank_memory(), self.weight_shapes)
        return self.setup.network.sequence_length if remembers else 1

    def decide(
        self, weights: Weights, memory: Memory, seen: Seen, key: Array, clock: Clock
    ) -> tuple[Decision, Memory]:
        """Explore for one step. Gives what a row records of it, and the next memory.

        The recorded decision holds the memory from before the step, and any dropout seed.
        """
        memory = jax.tree.map(lambda x: where_rows(seen.first, jnp.zeros_like(x), x), memory)
        recorded = {}
        if self.setup.network.has_dropout:
            key, dropout_key = jax.random.split(key)
            recorded[_DROPOUT] = jax.random.bits(dropout_key, seen.first.shape, jnp.uint32)
            seen = replace(seen, dropout_seed=recorded[_DROPOUT])
        normalised = weights.normaliser.seen(seen)
        algorithm = self.algorithm
        if isinstance(algorithm, OffPolicyAlgorithm) and algorithm.random_play is False:
            algorithm = algorithm.model_copy(update={"learning_starts": 0})
        decision = algorithm.act(self.model(weights), memory, normalised, key, clock)
        kept = jax.tree.map(lambda x, old: x.astype(old.dtype), decision.memory, memory)
        action = corrected(decision.action, normalised)
        action = jax.tree.map(
            lambda x, like: x.astype(like.dtype), action, self.spaces.action.blank()
        )
        return Decision(action, memory, decision.extras | recorded), kept

    @cached_property
    def row_shapes(self) -> Batch:
        """The shapes of one transition."""

        def one_row(weights: Weights, memory: Memory, seen: Seen) -> Batch:
            decision, _ = self.decide(weights, memory, seen, jax.random.key(0), Clock(0))
            reward = jnp.zeros(1, jnp.float32)
            signals = jnp.zeros((1, count), jnp.float32) if count else None
            flag = seen.first
            batch = self.batch(seen, decision, seen, reward, flag, flag, flag, signals)
            return jax.tree.map(lambda x: x[0], batch)

        seen, count = self.spaces.blank_seen(1), len(self.guidance.signals)
        return jax.eval_shape(one_row, self.weight_shapes, self.blank_memory(1), seen)

    def batch(
        self,
        seen: Seen,
        decision: Decision,
        next_seen: Seen,
        reward: Array,
        terminated: Array,
        truncated: Array,
        valid: Array,
        signals: OptionalArray = None,
    ) -> Batch:
        """Rows of experience from their parts, as either loop collects them."""
        span = None
        if self.guidance.has_step_time and signals is not None:
            span = signals[..., -1]
            signals = signals[..., :-1] if signals.shape[-1] > 1 else None
        return Batch(
            seen=seen,
            memory=decision.memory,
            action=decision.action,
            extras=decision.extras,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            next_seen=next_seen,
            valid=valid,
            span=span,
            sequence_length=self.sequence_length,
            signals=signals,
        )

    def prepare(self, normaliser: Normaliser, batch: Batch, dropout_key: Array | None) -> Batch:
        """A batch as the algorithm sees it. With a key, its rows get fresh dropout."""
        extras = dict(batch.extras)
        seeds = extras.pop(_DROPOUT, None)
        if seeds is not None and dropout_key is not None:
            seeds = jax.random.bits(dropout_key, seeds.shape, jnp.uint32)
        seen = normaliser.seen(batch.seen)
        return replace(
            batch,
            seen=replace(seen, dropout_seed=seeds),
            action=as_correction(batch.action, seen),
            next_seen=normaliser.seen(batch.next_seen),
            extras=extras,
            reward=batch.reward / normaliser.reward_unit,
            is_whole=self.algorithm.whole_batches,
            burn_in=batch.burn_in and self.prepare(normaliser, batch.burn_in, None),
        )

    def greedy_actions(self, weights: Weights, batch: Batch) -> Action:
        """What a policy with these weights would do in each row of a batch that is not prepared."""
        model, prepared = self.model(weights), self.prepare(weights.normaliser, batch, None)
        return prepared.map(lambda part: model.choose(part.unroll(model), None))


def bind(
    algorithm: Algorithm,
    spaces: Spaces,
    network: NetworkSettings,
    engine: str = "native",
    guidance: Guidance = _UNGUIDED,
    devices: Devices = CPU,
) -> BoundAlgorithm:
    """Fit an algorithm to spaces. Equal settings share the result, and its compiled programs."""
    check_fit(type(algorithm), spaces)
    algorithm, _ = split_numbers(algorithm)
    if algorithm.has_network:
        hidden, activation = algorithm.default_hidden, algorithm.default_activation
        network = with_defaults(network, spaces, hidden, activation)
    elif network != NetworkSettings(flat_rows=network.flat_rows, simple_rows=network.simple_rows):
        raise InputError(
            f"{type(algorithm).__name__} has no network, and so no memory or other network "
            "settings. Leave them out, or use dqn."
        )
    return _cached_binding(algorithm, Setup(spaces, network), engine == "native", guidance, devices)


def can_bind(algorithm: type[Algorithm], spaces: Spaces) -> bool:
    """Whether it serves these spaces. Only its networks show if it can read privileged entries."""
    if not spaces.observation.privileged:
        return algorithm.refusal(spaces) is None
    try:
        return bool(bind(algorithm(), spaces, NetworkSettings()))
    except InputError:
        return False


_cached_binding = lru_cache(maxsize=16)(BoundAlgorithm)
