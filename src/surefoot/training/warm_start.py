"""Starting a new run from a saved policy."""

from collections.abc import Sequence
from typing import Any

from surefoot.algorithms.registry import algorithm_name
from surefoot.kit import Algorithm, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.policies.policy import Policy, inside, policy_file
from surefoot.runs.folder import PathLike
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import read_tree
from surefoot.settings.resolving import Source, algorithm_class
from surefoot.settings.stored import named_keys
from surefoot.settings.trust import check_trust


class WarmStart:
    """A policy's weights, and the settings that they depend on."""

    def __init__(self, policy: Policy | PathLike, trust: bool) -> None:
        if isinstance(policy, Policy):
            self._settings, self._weights = policy.config, to_named(inside(policy).weights)
            self._spaces, self._trust = inside(policy).bound.spaces, trust or inside(policy).trust
        else:
            tree = read_tree(policy_file(policy), "policy")
            self._settings, self._weights = tree["settings"], tree["weights"]
            self._spaces, self._trust = Spaces.from_data(tree["spaces"]), trust

    def settings_under(self, algorithm: Any, env: Any, sources: Sequence[Source]) -> dict[str, Any]:
        """The stored settings that carry over. The user's own are laid over them."""
        stored, named = self._settings, named_keys(sources)
        algorithm, own = algorithm or named.get("algorithm.name"), stored["algorithm"]
        if algorithm is not None:
            named["algorithm.name"] = algorithm_name(algorithm_class(algorithm))
            if named["algorithm.name"] != own["name"]:
                own = {key: own[key] for key in Algorithm.model_fields}
        kept = ["wrappers", "channels", "atari", "browser"]
        kept += ["id", "kwargs", "max_episode_steps"] if env is None else []
        kept_env = {key: stored["env"][key] for key in kept}
        base = {"algorithm": own, "network": stored["network"], "env": kept_env}
        check_trust(base, named, self._trust)
        return base

    def weights_for(self, bound: BoundAlgorithm) -> Weights:
        """The weights, checked against the new run's spaces and networks."""
        self._spaces.check_serves(bound.spaces, "the env")
        return from_named(bound.weight_shapes, self._weights, "The policy to start from")
