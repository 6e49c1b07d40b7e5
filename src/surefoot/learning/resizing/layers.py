"""Taking from a saved policy the layers that fit another's networks."""

from collections.abc import Collection

import numpy as np

from surefoot.core.config.merging import within
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.encoder import n_dense_inputs
from surefoot.kit.networks.torso import torsos_of
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.frozen import matching
from surefoot.learning.resizing.weights import Arrays
from surefoot.runs.named_arrays import from_named, leaf_names, to_named

# What means something else for other observations, or other actions, even if its shape fits.
BY_OBSERVATIONS = ("normaliser", "policy.table", "*.stack.layers.0")
BY_ACTIONS = ("normaliser.returns", "policy.table", "*.head", "policy.critics.members.?.stack")
_CRITICS = "policy.critic*"
_Q_TORSO, _ACTORS_TORSO = "policy.torso.", "policy.actor.torso."


def take_layers(
    saved: Arrays, spaces: Spaces, bound: BoundAlgorithm, unfit: Collection[str]
) -> tuple[Arrays, list[str]]:
    """The `saved` arrays that fit, by their new names; and the names that have no place there.

    `spaces` are the saved policy's. A layer is taken whole or not at all, and never one that
    matches a pattern in `unfit`.
    """
    fresh = _fresh_arrays(bound, seed=0)
    old, new = (_ACTORS_TORSO, _Q_TORSO) if matching(fresh, _Q_TORSO) else (_Q_TORSO, _ACTORS_TORSO)
    if not matching(fresh, old):
        saved = {name.replace(old, new): array for name, array in saved.items()}
    saved = saved | _with_new_privileged(saved, spaces, fresh, bound)
    unused = [name for name in saved if name not in fresh]
    if matching(unused, new):  # The head would read another layer than it did.
        unfit = [*unfit, new.replace("torso", "head")]
    misfits = [
        name for name in fresh if name not in saved or saved[name].shape != fresh[name].shape
    ]
    left = {_layer_of(name) for name in (*misfits, *matching(fresh, *unfit))}
    return {name: saved[name] for name in fresh if _layer_of(name) not in left}, unused


def with_the_rest_fresh(taken: Arrays, bound: BoundAlgorithm, seed: int) -> Weights:
    """Whole weights, whose other layers are those that the run would have begun with."""
    arrays = _fresh_arrays(bound, seed) | taken
    return from_named(bound.weight_shapes, arrays, "The policy to start from")


def acts_as_saved(taken: Collection[str], bound: BoundAlgorithm) -> bool:
    """Whether these are the names of all that acting reads."""
    acting = matching(leaf_names(bound.weight_shapes), "policy")
    return {*acting} - {*matching(acting, _CRITICS)} <= {*taken}


def briefly(chosen: Collection[str], names: Collection[str]) -> str:
    """The `chosen` among all `names`, as the largest parts that hold no others."""

    def part_of(name: str) -> str:
        words = name.split(".")
        parts = (".".join(words[:n]) for n in range(1, len(words) + 1))
        return next(x for x in parts if all(own in chosen for own in names if within(own, x)))

    return ", ".join(dict.fromkeys(map(part_of, chosen)))


def _fresh_arrays(bound: BoundAlgorithm, seed: int) -> Arrays:
    state, normaliser = bound.init(key_data(seed, "init"))
    return to_named(Weights(state.policy, normaliser))


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _with_new_privileged(
    saved: Arrays, spaces: Spaces, fresh: Arrays, bound: BoundAlgorithm
) -> Arrays:
    """The critics' first arrays, less their rows for old privileged entries, with room for the new.

    The critic stays, since a fresh one would mislead the actor. At first it ignores the new ones.
    """
    fitted, n_dropped = {}, n_dense_inputs(spaces.observation.privileged)
    for name in matching(saved.keys() & fresh.keys(), _CRITICS):
        old, new = saved[name], fresh[name]
        if old.shape == new.shape or old.shape[1:] != new.shape[1:]:
            continue
        if not (torsos := torsos_of(bound.weight_shapes.policy)):
            break
        rows = torsos[-1].privileged_inputs
        if len(old) - n_dropped == len(new) - (rows.stop - rows.start):
            added = np.zeros_like(new[rows]) if new.ndim > 1 else new[rows]
            fitted[name] = np.concatenate([old[: rows.start], added, old[rows.start + n_dropped :]])
    return fitted
