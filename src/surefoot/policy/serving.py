"""What acting needs of a policy. For a stored one it may come from the cache, without JAX."""

import hashlib
import json
import os
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from surefoot.envs.spaces.pair import Spaces
from surefoot.native.function import WeightArrays
from surefoot.native.lowering import object_cache
from surefoot.native.lowering.machine import may_run_code
from surefoot.native.machine_function import NativeFunction
from surefoot.native.policy_step import PolicyStep
from surefoot.rollout.runner import PolicyPlayer, new_player

if TYPE_CHECKING:
    from surefoot.policy.trained import Trained


class Traits(NamedTuple):
    """The facts about a policy that acting depends on, which are cached with its programs."""

    seed: int
    has_masks: bool
    has_wrappers: bool
    has_teams: bool
    has_tables: bool
    counts_rows: bool  # Whether fewer rows call for another size, though they would fit.


class Served:
    """A policy's spaces and players. Its `trained` parts, which need JAX, are got on first use."""

    def __init__(
        self,
        spaces: Spaces,
        steps: int,
        get_trained: Callable[[], "Trained"],
        tree: dict[str, Any] | None = None,
    ) -> None:
        """With the `tree` of its file, the cache is used. A fault in that file is raised here."""
        self.spaces, self.steps, self._get_trained = spaces, steps, get_trained
        self._tree, self._key = tree, _key_of(tree) if tree else None
        self.step = cache(self._step)
        self.traits = self._remembered("traits", lambda: self.trained.traits())

    @cached_property
    def trained(self) -> "Trained":
        """The policy's settings, algorithm and weights. Getting them imports JAX."""
        return self._get_trained()

    def player(self, n_envs: int, greedy: bool) -> PolicyPlayer:
        """A player of the policy in `n_envs` envs."""
        return new_player(partial(self.step, n_envs), self.spaces, self._weights(), greedy)

    def _step(self, n_envs: int, greedy: bool) -> PolicyStep:
        return self._remembered(
            f"step {n_envs} {greedy}",
            lambda: self.trained.policy_step(n_envs, greedy),
            lambda step: isinstance(step.function, NativeFunction),
        )

    def _weights(self) -> WeightArrays:
        if not (self._key and self._tree):
            return self.trained.bound.weight_bundle.join(self.trained.weights, np)
        named = self._tree["weights"]
        groups = self._remembered("weights", lambda: self.trained.weight_groups())
        parts = ([named[name] for name in names] for names in groups)
        return [np.concatenate(own, axis=None) if len(own) > 1 else own[0] for own in parts]

    def _remembered(
        self, part: str, make: Callable[[], Any], is_data: Callable[[Any], bool] = bool
    ) -> Any:
        return object_cache.remembered(
            self._key and f"{self._key} {part}",
            make,
            lambda made: is_data(made) and self.trained.follows_from_its_file(),
        )


def _key_of(tree: dict[str, Any]) -> str | None:
    """All that a file says, but for its weights' values. No program is ever read from the file.

    Where JAX is already imported there is nothing to save, and a script may have changed its flags.
    """
    if "jax" in sys.modules or not may_run_code():
        return None
    object_cache.default_folder = object_cache.private_folder()
    weights = tree["weights"]
    facts = [
        {name: part for name, part in tree.items() if name not in ("weights", "steps")},
        [(name, array.shape, str(array.dtype)) for name, array in weights.items()],
        np.asarray(weights.get("normaliser.most_padding", ())).tolist(),
        sorted(item for item in os.environ.items() if item[0].startswith("JAX_")),
    ]
    return hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()
