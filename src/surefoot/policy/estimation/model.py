"""A learned model of the process, in which a policy can play whole episodes.

Each member's network is fitted to half of the episodes. Its noise is its own error on a nearby step
of the other half, which needs no assumed distribution, and corrects the network where it is biased.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.spatial import KDTree
from scipy.special import expit

from surefoot.policy.estimation.inputs import Inputs, Standardiser
from surefoot.policy.estimation.log import Log
from surefoot.policy.estimation.networks import fit, predict

_MEMBERS, _NEIGHBOURS, _LAGS = 6, 16, 3
_STEPS_PLAYED, _FEWEST_PLAYED, _MOST_PLAYED = 6000, 6, 200  # By each member.
_USUAL = 0.99  # The share of logged steps that lie no further from the rest than a familiar one.
# A step lies outside its neighbours if it is this many times their spread from their centre.
_OUTSIDE, _LEAST_SPREAD = 1.25, 0.1
_MARGIN = 0.05  # Of a column's range. A state further beyond it than this is unfamiliar.


class ModelRollouts(NamedTuple):
    """Episodes in the model."""

    returns: np.ndarray  # `[members, episodes]`
    length: float
    steps: list[np.ndarray]  # Their states, the steps that were left, and their actions.
    is_familiar: np.ndarray  # Whether each of those steps lies among logged ones.


class DynamicsModel:
    """Predicts a step's change of state, its reward, and whether it terminates."""

    def __init__(
        self, log: Log, inputs: Inputs, n_choices: int, random: np.random.Generator
    ) -> None:
        self._log, self._inputs, self._n_choices = log, inputs, n_choices
        states, actions, goes_on = log.steps.states, log.steps.actions, log.is_followed
        encoded, places = inputs(states, log.steps_left, actions), self._places(states, actions)
        changes = np.roll(states, -1, 0) - states
        # The networks learn what a linear fit leaves, which in a smooth process is far smaller.
        self._linear = _least_squares(places[goes_on], changes[goes_on])
        left_over = np.column_stack([changes - _apply(self._linear, places), log.steps.rewards])
        self._scale, self._rewards = (
            Standardiser(left_over[goes_on, :-1]),
            Standardiser(left_over[:, -1:]),
        )
        targets = np.hstack([self._scale(left_over[:, :-1]), self._rewards(left_over[:, -1:])])
        ends = log.steps.terminated & log.ends_early

        splits = [random.permutation(len(log.lengths)) % 2 for _ in range(_MEMBERS // 2)]
        halves = [split[log.episode] == side for split in splits for side in (0, 1)]
        flagged = np.column_stack([targets, goes_on, ends])
        rows = [np.flatnonzero(half) for half in halves]
        self._layers = fit(_loss, encoded, flagged, flagged.shape[1], rows, random)

        # What the last few steps explain of the rest: a delay that the state does not show.
        recent = [np.arange(len(log)) - np.minimum(lag, log.time) for lag in range(_LAGS + 1)]
        history = np.hstack([places[own] for own in recent])
        self._by_history, self._errors, self._trees = [], [], []
        for half, outputs in zip(halves, predict(self._layers, encoded), strict=True):
            errors, fitted, held = targets - outputs[:, :-2], half & goes_on, ~half & goes_on
            self._by_history.append(_least_squares(history[fitted], errors[fitted]))
            self._errors.append(errors[held] - _apply(self._by_history[-1], history[held]))
            self._trees.append(KDTree(places[held]))
        some = places[random.choice(rows[0], 2000)]
        self._reach = np.quantile(self._neighbours(0, some)[0][:, -1], _USUAL)
        self._edges, self._margins = _open_edges(states), _MARGIN * np.ptp(states, axis=0)

    def _places(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Points among which like steps are near, and different choices are well apart."""
        amounts = self._inputs.actions(actions)[:, self._n_choices :]
        return np.hstack([self._inputs.states(states), actions[:, : self._n_choices], amounts])

    def _neighbours(self, member: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._trees[member].query(places, _NEIGHBOURS, eps=0.5)

    def play(
        self,
        act: Callable[[np.ndarray, bool], np.ndarray],
        stretches: int,
        random: np.random.Generator,
    ) -> ModelRollouts:
        """Play from logged starts, for so many of the log's `stretches` on end.

        `act` takes some states, and whether they are the first. The result is for one stretch.
        """
        log = self._log
        count = math.ceil(_STEPS_PLAYED / log.lengths.mean() / stretches)
        count = np.clip(count, _FEWEST_PLAYED, _MOST_PLAYED)
        starts = np.arange(0, len(log.lengths), stretches)
        episodes = np.resize(random.permutation(starts), _MEMBERS * count)
        states, horizons = log.steps.states[log.steps.first][episodes], log.horizons[episodes]
        returns, is_on = np.zeros(len(states)), np.ones(len(states), bool)
        recent: list[np.ndarray] = []
        seen = []
        overshoot = np.zeros(states.shape)  # How far past the log's range each state would be.
        for time in range(stretches * horizons.max()):
            actions = act(states, time == 0)
            left_in_all = np.maximum(stretches * horizons - time, 1)
            left = (left_in_all - 1) % horizons + 1
            places = self._places(states, actions)
            recent = [places, *(recent[:_LAGS] or [places] * _LAGS)]
            encoded = self._inputs(states, left, actions)
            changes, rewards, ends, is_familiar = self._step(encoded, recent, is_on, random)
            is_familiar &= (np.abs(overshoot) <= self._margins).all(1)
            seen.append([own[is_on] for own in (states, left, actions, is_familiar)])
            returns += rewards * is_on
            is_on &= ~ends & (left_in_all > 1)
            if not is_on.any():
                break
            reached = states + overshoot + changes
            overshoot = reached - reached.clip(*self._edges)
            states = np.where(is_on[:, None], self._as_logged(states + changes), states)
        *steps, is_familiar = map(np.concatenate, zip(*seen, strict=True))
        length = len(is_familiar) / len(returns) / stretches
        return ModelRollouts(returns.reshape(_MEMBERS, -1) / stretches, length, steps, is_familiar)

    def _step(
        self,
        encoded: np.ndarray,
        recent: list[np.ndarray],
        is_on: np.ndarray,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The changes of state, the rewards, the ends, and which steps lie among logged ones."""
        outputs = np.concatenate(predict(self._layers, np.stack(np.split(encoded, _MEMBERS))))
        is_familiar = np.zeros(len(outputs), bool)
        history = np.hstack(recent)
        for member, own in enumerate(np.split(np.arange(len(outputs)), _MEMBERS)):
            rows = own[is_on[own]]
            gaps, near = self._neighbours(member, recent[0][rows])
            drawn = near[np.arange(len(rows)), random.integers(_NEIGHBOURS, size=len(rows))]
            outputs[rows, :-2] += _apply(self._by_history[member], history[rows])
            outputs[rows, :-2] += self._errors[member][drawn]
            around = self._trees[member].data[near] - recent[0][rows, None]
            spread = np.sqrt(around.var(1).sum(1)) + _LEAST_SPREAD
            is_inside = np.linalg.norm(around.mean(1), axis=1) < _OUTSIDE * spread
            is_familiar[rows] = is_inside & (gaps[:, -1] <= self._reach)
        *_, reward, last_reward, odds_of_ending = outputs.T
        ends = (random.random(len(outputs)) < expit(odds_of_ending)) & self._log.ends_early
        rewards = np.where(ends, last_reward, reward) * self._rewards.spread + self._rewards.mean
        changes = outputs[:, :-3] * self._scale.spread + self._scale.mean
        return changes + _apply(self._linear, recent[0]), rewards, ends, is_familiar

    def _as_logged(self, states: np.ndarray) -> np.ndarray:
        """Each number as the nearest that its column has had, so that counts stay whole."""
        columns = []
        for values, levels in zip(states.T, self._inputs.levels, strict=True):
            above = np.minimum(np.searchsorted(levels, values), len(levels) - 1)
            low, high = levels[np.maximum(above - 1, 0)], levels[above]
            columns.append(np.where(values - low < high - values, low, high))
        return np.column_stack(columns)


def _open_edges(states: np.ndarray) -> list[np.ndarray]:
    """Each column's lowest and highest. One that the log often sat on is a wall, and no edge."""
    return [
        np.where((states == end).sum(0) < _NEIGHBOURS, end, beyond)
        for end, beyond in ((states.min(0), -np.inf), (states.max(0), np.inf))
    ]


def _loss(outputs: Array, targets: Array) -> Array:
    """Changes are fitted robustly, so that a rare jump is left to the noise."""
    reward, goes_on, ends = targets[..., -3], targets[..., -2], targets[..., -1]
    changes = optax.huber_loss(outputs[..., :-3], targets[..., :-3], delta=0.3).sum(-1)
    rewards = (jnp.where(ends, outputs[..., -2], outputs[..., -3]) - reward) ** 2
    endings = optax.sigmoid_binary_cross_entropy(outputs[..., -1], ends)
    return jnp.mean(goes_on * changes + rewards + 3 * endings)


def _least_squares(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Ridge regression, since under a fixed rule the actions follow from the states."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    ridge = 1e-4 * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets)


def _apply(weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ weights[:-1] + weights[-1]
