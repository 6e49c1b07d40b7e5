"""Starting a new run from a saved policy."""

from collections.abc import Sequence
from typing import Any

from surefoot.envs.source import is_users_code
from surefoot.envs.wrapper_list import foreign_wrappers
from surefoot.kit import Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.policies.policy import Policy, inside, policy_file
from surefoot.runs.folder import PathLike
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import read_tree
from surefoot.settings.resolving import Source, spelled_out
from surefoot.settings.stored import named_code, untrusted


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
        """The stored settings that shape the policy. The user's own are laid over them."""
        stored, given = self._settings, [spelled_out(source) for source in sources]
        named_algorithm, named_network = named_code(given)
        name, custom = stored["algorithm"]["name"], stored["network"]["custom"]
        shaping = ["name", "normalize_observations", "scale_rewards"]
        kept_env = ["wrappers", "channels", "atari", "browser"]
        if env is None:
            kept_env += ["id", "kwargs", "max_episode_steps"]
        renames_wrappers = any("wrappers" in {*values, *values.get("env", ())} for values in given)
        if not self._trust:
            if ":" in name and not (algorithm or named_algorithm):
                raise untrusted("algorithm", name, "the algorithm's argument")
            if custom and not named_network:
                raise untrusted("network", custom, "network= (--set network.custom=...)")
            if env is None and is_users_code(stored["env"]["id"]):
                raise untrusted("env", stored["env"]["id"], "the env's argument")
            if (names := foreign_wrappers(stored["env"]["wrappers"])) and not renames_wrappers:
                raise untrusted("wrapper", names[0], "wrappers= (--set wrappers=...)")
        if str(algorithm or named_algorithm or name).lower() == name.lower():
            shaping += ["dueling", "baseline"]
        return {
            "algorithm": {
                key: value for key, value in stored["algorithm"].items() if key in shaping
            },
            "network": stored["network"],
            "env": {key: stored["env"][key] for key in kept_env},
        }

    def weights_for(self, bound: BoundAlgorithm) -> Weights:
        """The weights, checked against the new run's spaces and networks."""
        self._spaces.check_serves(bound.spaces, "the env")
        return from_named(bound.weight_shapes, self._weights, "The policy to start from")
