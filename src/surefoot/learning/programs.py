"""Learning's functions, compiled for a state that is driven from the host."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.compute.engines import InPlace
from surefoot.learning.compute.transfer import Bundle
from surefoot.learning.learners.base import LearnerState, Learning, Window
from surefoot.learning.learners.off_policy import GradientStep, OffPolicyLearning
from surefoot.learning.segment import segment_layout
from surefoot.learning.traced_settings import split_numbers

_Outcome = tuple[LearnerState, list[Array]]  # The next state, and the results.


class LearnerPrograms:
    """A `Learning`'s functions, compiled to take and give the state bundled, in place."""

    def __init__(self, learning: Learning, capacity: int | None) -> None:
        self._learning, self.weights = learning, learning.bound.weight_bundle
        self._shapes = learning.shapes_at(capacity)
        self._rest = Bundle(_without_weights(self._shapes), self.weights.joins)
        self.n_weights = len(self.weights)
        layout = segment_layout(learning.bound)

        def learn(state: LearnerState, *arrays: Array) -> _Outcome:
            *packed, outcome, window, totals, key = arrays
            split = len(layout.seen.ports)
            seen, decision, next_seen = packed[:split], packed[split:-split], packed[-split:]
            batch = layout.batch(
                {"seen": seen, "decision": decision, "next_seen": next_seen, "outcome": outcome}
            )
            state, report = learning.learn(state, batch, Window(*window), totals, key)
            return state, [report]

        self.learn = self._in_place("Learning", learn, is_kept=True)
        if isinstance(learning, OffPolicyLearning):
            self.packing = learning.row_packing

            def store(state: LearnerState, *arrays: Array) -> _Outcome:
                *packed, totals = arrays
                return learning.remember(state, self.packing.unpack(packed), None, totals), []

            self.store = self._in_place("Filling replay", store)
            if learning.frames_on_host:
                self._compile_steps(learning)

    def _compile_steps(self, learning: OffPolicyLearning) -> None:
        """The steps of `learn`, between which the host fills in a minibatch's images."""
        _, numbers = split_numbers(learning.algorithm)
        when = GradientStep(0, 0, 0), np.zeros(2 + len(numbers), np.float32), key_data(0)
        drawn = jax.eval_shape(learning.sample, self._shapes, *when)
        self.drawn = Bundle(drawn)  # A minibatch with its frames' numbers, and its slots.

        def remember(state: LearnerState, *arrays: Array) -> _Outcome:
            *packed, window, totals = arrays
            batch = self.packing.unpack(packed)
            return learning.remember(state, batch, Window(*window), totals), []

        def sample(state: LearnerState, at: Array, totals: Array, key: Array) -> _Outcome:
            return state, self.drawn.join(learning.sample(state, GradientStep(*at), totals, key))

        def update(state: LearnerState, *arrays: Array) -> _Outcome:
            *leaves, at, totals, key = arrays
            batch, slots = jax.tree.unflatten(jax.tree.structure(drawn), leaves)
            when = GradientStep(*at), totals, key
            state, report = learning.update_from_replay(state, batch, slots, *when)
            return state, [report]

        self.remember = self._in_place("Storing a segment", remember)
        self.sample = self._in_place("Drawing from replay", sample)
        self.update = self._in_place("Learning from frames", update, is_kept=True)
        self.sync = self._in_place("Copying targets", lambda state: (learning.sync(state), []))
        self.summarise = self._in_place(
            "Reporting", lambda state, total: (state, [learning.summarise(state, total)])
        )

    def _in_place(
        self, task: str, function: Callable[..., _Outcome], is_kept: bool = False
    ) -> InPlace:
        """`function(state, *arguments)` on the bundled state. A command may keep its trace."""

        def bundled(leaves: list[Array], arguments: Iterable[Array]) -> tuple[list[Array], ...]:
            state, results = function(self.unbundle(leaves), *arguments)
            return self.bundle(state), results

        learning = self._learning
        key, notes = (learning.trace_key, vars(learning.reports)) if is_kept else (None, None)
        return InPlace(task, bundled, key, notes, learning.bound.devices)

    def bundle(
        self, state: LearnerState, join: Callable[..., list[Any]] = Bundle.join
    ) -> list[Any]:
        """The state as a few arrays. The first `n_weights` are those that acting needs."""
        return join(self.weights, state.weights) + join(self._rest, _without_weights(state))

    def unbundle(self, arrays: list[Any], split: Callable[..., Any] = Bundle.split) -> LearnerState:
        """The inverse of `bundle`."""
        weights = split(self.weights, arrays[: self.n_weights])
        return _with_weights(split(self._rest, arrays[self.n_weights :]), weights)


def _with_weights(state: LearnerState, weights: Weights) -> LearnerState:
    algorithm = eqx.tree_at(lambda s: s.policy, state.algorithm, weights.policy, is_leaf=_is_none)
    return replace(state, algorithm=algorithm, normaliser=weights.normaliser)


def _without_weights(state: LearnerState) -> LearnerState:
    return _with_weights(state, Weights(None, Normaliser(None, None)))


def _is_none(node: object) -> bool:
    return node is None


programs_for = lru_cache(maxsize=16)(LearnerPrograms)
