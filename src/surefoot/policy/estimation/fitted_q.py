"""Fitted Q evaluation by least squares on random features: LSTD(λ) (Boyan, 2002).

It asks a policy only about logged states, so it serves any space. The steps that are left count as
a part of the state, and every episode's last step as an end, so that nothing is discounted.
"""

from typing import NamedTuple

import numpy as np

from surefoot.policy.estimation.inputs import RandomFeatures
from surefoot.policy.estimation.log import Log

_MOST_FEATURES, _STEPS_FOR_A_FEATURE = 256, 30
_RIDGE = 1e-4
_WEIGHT_OF_OTHER_ACTIONS = 0.3


class FittedQ(NamedTuple):
    """The policy's value by one fit."""

    mean: float
    error: float  # Its standard error, from the luck of the logged episodes.
    visits: np.ndarray  # How often an episode of the policy has a step like each logged one.


def fitted_q(
    log: Log,
    logged: np.ndarray,
    own: np.ndarray,
    agreement: np.ndarray,
    decay: float,
    random: np.random.Generator,
) -> FittedQ:
    """`logged` and `own` are each step's inputs with the log's action, and with the policy's.

    `agreement` is 1 where those are alike, and `decay` is λ: a trace is cut where they are not.
    A policy that always agrees gets exactly the log's mean.
    """
    count = min(_MOST_FEATURES, len(log) // _STEPS_FOR_A_FEATURE)
    layer, difference = RandomFeatures(logged, count, random), 1 - agreement[:, None]

    def features(inputs: np.ndarray, difference: np.ndarray) -> np.ndarray:
        """Steps that the policy would not take have features of their own, to absorb misfit."""
        units = layer(inputs)
        return np.hstack(
            [np.ones_like(difference), inputs, units, difference, difference * units[:, ::6]]
        )

    here, there = features(logged, difference), features(own, np.zeros_like(difference))
    centre = np.append(0, here.mean(0)[1:])
    here -= centre
    there -= centre
    starts = there[log.steps.first]
    there[log.steps.first] = 0
    changes = here - np.roll(there, -1, axis=0)

    traces = here
    traces *= 1 - (1 - _WEIGHT_OF_OTHER_ACTIONS) * difference
    for rows in np.split(log.time.argsort(), np.bincount(log.time).cumsum())[1:-1]:
        traces[rows, 1:] += decay * agreement[rows, None] * traces[rows - 1, 1:]
    traces *= (1 - decay * agreement.mean()) / len(log)

    ridge = np.full(len(centre), _RIDGE)
    ridge[:2] = 1e-10  # A constant, and the steps that are left, carry the mean reward of a step.
    inverse = np.linalg.pinv(traces.T @ changes + np.diag(ridge), rtol=1e-12)
    rewards = log.steps.rewards
    weights = (inverse @ (rewards @ traces)).astype(np.float32)
    visits = traces @ (starts.mean(0) @ inverse).astype(np.float32)
    values = starts @ weights
    luck = np.bincount(log.episode, visits * (rewards - changes @ weights))
    luck += (values - values.mean()) / len(values)
    return FittedQ(float(values.mean()), float(np.linalg.norm(luck)), visits)
