"""Loading a policy whose critic saw another global state than the new run's does, or none."""

import jax
import numpy as np

from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.torso import Torso
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.runs.named_arrays import to_named


def with_new_state(
    saved: dict[str, np.ndarray], saved_size: int, bound: BoundAlgorithm
) -> dict[str, np.ndarray]:
    """The saved weights, less all that read the `saved_size` numbers of the old state.

    The critic stays, since a fresh one would mislead the actor. At first it ignores a new state.
    """
    state, normaliser = bound.init(key_data(0))
    codec = bound.spaces.observation
    *_, critic = (
        part
        for part in jax.tree.leaves(state.policy, is_leaf=lambda node: isinstance(node, Torso))
        if isinstance(part, Torso)
    )
    fitted: dict[str, np.ndarray] = {}
    for name, fresh in to_named(Weights(state.policy, normaliser)).items():
        old = saved.get(name)
        if old is None:  # A critic that shared the actor's torso now needs its own.
            fitted |= {name: fresh} if name.startswith("policy.critic") else {}
        elif old.ndim and len(old) - saved_size == len(fresh) - codec.state_size:
            is_normaliser = name.startswith("normaliser.")
            start = codec.n_reals - codec.state_size if is_normaliser else critic.encoder.size
            new = fresh[start : start + codec.state_size]
            new = np.zeros_like(new) if new.ndim > 1 else new
            fitted[name] = np.concatenate([old[:start], new, old[start + saved_size :]])
        else:
            fitted[name] = old
    return fitted
