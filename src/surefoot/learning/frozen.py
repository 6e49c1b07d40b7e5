"""The arrays that `network.freeze` names, and keeping them as they are."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import jax

from surefoot.core.errors import InputError
from surefoot.kit import State, Update
from surefoot.kit.freezing import freezing, on_frozen
from surefoot.kit.maths.arrays import PyTree
from surefoot.kit.networks.normaliser import Normaliser
from surefoot.runs.named_arrays import leaf_names

MOMENTS = "normaliser.observations"
_SHAPING_INPUTS = (MOMENTS, "normaliser.proposals", "normaliser.shifts")
_READING_REALS = ("*.encoder.arrays", "*.encoder.pools", "*.stack.layers.0")


def matching(names: Iterable[str], *patterns: str) -> list[str]:
    """The names that fit a pattern, or lie within a part that does."""
    whole = [*patterns, *(f"{pattern.rstrip('.')}.*" for pattern in patterns)]
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in whole)]


class Frozen:
    """The frozen arrays among a policy's `Weights`, by their `names`.

    A frozen layer that reads the reals freezes their normaliser, or its inputs would still drift.
    """

    def __init__(self, patterns: Sequence[str], weights: PyTree) -> None:
        names = leaf_names(weights) if patterns else []
        for pattern in patterns:
            if not matching(names, pattern):
                near = difflib.get_close_matches(pattern, names, n=5, cutoff=0)
                raise InputError(
                    f"network.freeze has {pattern!r:.200}, which matches no name in "
                    f"policy.weights. The nearest are: {', '.join(near)}."
                )
        # A model of the user's own has no known names, and its first array stands for its input.
        first = [] if matching(names, "*.torso") else names[:1]
        if matching(matching(names, *patterns), *_READING_REALS, *first):
            patterns = [*patterns, *_SHAPING_INPUTS]
        self.names = matching(names, *patterns)
        if self.names:
            flags = [name in self.names for name in names]
            self._flags = jax.tree.unflatten(jax.tree.structure(weights), flags)

    def update(self, update: Callable[[State], Update], state: State) -> Update:
        """`update(state)`, in which they get no gradient, and after which they are as before.

        Putting them back also covers running statistics, and optimisers that are not ours.
        """
        if not self.names:
            return update(state)
        with freezing(self._flags.policy):
            result = update(state)
            after = result.state
            policy, target = on_frozen(
                lambda _, old: old, (after.policy, after.target), (state.policy, state.target)
            )
        return replace(result, state=replace(after, policy=policy, target=target))

    def kept(self, new: Normaliser, old: Normaliser) -> Normaliser:
        """`new`, with its frozen arrays from `old`."""
        if not self.names:
            return new
        flags = self._flags.normaliser
        return jax.tree.map(lambda is_frozen, x, y: y if is_frozen else x, flags, new, old)
