"""What a policy is made of, and what its file says about it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import equinox as eqx
import gymnasium as gym
import jax
import numpy as np

from surefoot.algorithms.registry import BUILT_IN, algorithm_name, find_algorithm
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import can_be_found
from surefoot.core.naming.rules import find_rule, rule_name
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.kit import Algorithm, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.learning.compute.devices import on_device, serving_device
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.learning.resizing.weights import resized
from surefoot.learning.teams import BoundTeams, join_teams
from surefoot.native.policy_step import PolicyStep
from surefoot.policy.programs import acting_device, programs_of
from surefoot.policy.serving import Served, Traits
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.settings.resolving import algorithm_class
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import read_stored_settings, stored_env
from surefoot.settings.trust import check_trust

# JAX's flags that change a trace, as they are by default.
_USUAL_FLAGS = {
    "jax_enable_x64": False,
    "jax_threefry_partitionable": True,
    "jax_default_matmul_precision": None,
}


@dataclass(frozen=True)
class Trained:
    """A `Policy`'s settings, algorithm and weights, for Surefoot's own use."""

    settings: RunSettings
    bound: BoundAlgorithm
    weights: Weights
    steps: int
    trust: bool = True  # Whether the code that its settings name may run.
    factory: Any = None  # What makes its env, if that has no id.
    has_masks: bool = False  # Whether training was given action masks.
    info_keys: tuple[str, ...] = ()  # The measures that its run's envs ever gave.
    env_spaces: tuple[gym.Space, gym.Space] | None = None  # Beneath `env.wrappers`, if any.
    subclass: dict[str, Any] | None = None  # Its `algorithm` section, if a built-in one stands in.
    trusts_rule: bool = False  # Whether the user has named the one in `improve` again.
    # With `agents.policies`, each team's own. `bound` and `weights` are then the first one's.
    teams: dict[str, "Trained"] = field(default_factory=dict)

    @property
    def bounds(self) -> BoundTeams:
        """Each team's `bound`."""
        return {name: own.bound for name, own in (self.teams or {"": self}).items()}

    @property
    def joined_weights(self) -> Weights:
        """Each team's `weights`."""
        return join_teams({name: own.weights for name, own in (self.teams or {"": self}).items()})

    @property
    def algorithm_name(self) -> str:
        """The name of the algorithm that acts."""
        return algorithm_name(type(self.settings.algorithm))

    def served(self) -> Served:
        """The policy, ready to act."""
        return Served(self.bound.spaces, self.steps, lambda: self)

    def traits(self) -> Traits:
        """The facts about it that acting depends on."""
        spaces, normaliser = self.bound.spaces, self.weights.normaliser
        return Traits(
            self.settings.seed,
            self.has_masks,
            bool(self.settings.env.wrappers),
            bool(self.teams),
            bool(normaliser.tables) or any(own.is_table for own in spaces.observation.entries),
            bool(normaliser.always_full()) and spaces.original is spaces,
        )

    def follows_from_its_file(self) -> bool:
        """Whether no code of the user's, and no flag of JAX's, has a part in its programs."""
        is_usual = all(jax.config.values.get(flag, x) == x for flag, x in _USUAL_FLAGS.items())
        is_users = self.subclass or self.settings.network.custom
        return is_usual and self.algorithm_name in BUILT_IN and not is_users

    def policy_step(self, n_envs: int, greedy: bool) -> PolicyStep:
        """Its step for a number of envs."""
        return programs_of(self.bound).policy_step(acting_device(), n_envs, greedy)

    def named_weights(self) -> dict[str, np.ndarray]:
        """Its arrays by their stored names."""
        return to_named(self.weights)

    def weight_groups(self) -> list[list[str]]:
        """The names of the weights that are joined into each array of its `policy_step`."""
        names = list(self.named_weights())
        return [[names[index] for index in group] for group in self.bound.weight_bundle.groups]

    def rule(self) -> Rule | None:
        """The rule that it improves, if any."""
        if (name := self.settings.improve) is None:
            return None
        check_trust({"improve": name}, ["improve"], (), self.trust or self.trusts_rule)
        try:
            return Rule(find_rule(name))
        except InputError as error:
            raise InputError(
                f"This policy acts by correcting a rule, which cannot be found: {error} Give it "
                "with improve= (--set improve=...)."
            ) from None

    @property
    def config(self) -> dict[str, Any]:
        """The settings that it was trained with."""
        config = self.settings.to_data()
        return config | {"algorithm": dict(self.subclass)} if self.subclass else config

    def description(self) -> dict[str, Any]:
        """What a policy's file and a checkpoint both say of it."""
        algorithm, env_spaces = self.settings.algorithm, None
        if self.env_spaces:
            with suppress(InputError):  # A wrapper may have given them a fixed size.
                env_spaces = Spaces(*self.env_spaces, "none").to_data()
        is_users = self.subclass or self.algorithm_name not in BUILT_IN
        teams = {name: own.to_tree() for name, own in self.teams.items()}
        return {
            **({"teams": teams} if teams else {}),
            "settings": self.config,
            "spaces": self.bound.spaces.to_data(),
            "env_spaces": env_spaces,
            "acts_as": _acts_as(algorithm, self.bound) if is_users else None,
        }

    def to_tree(self) -> dict[str, Any]:
        """All that its file holds."""
        return self.description() | {
            "steps": self.steps,
            "has_masks": self.has_masks,
            "info_keys": list(self.info_keys),
            "weights": self.named_weights(),
        }

    def without_wrappers(self) -> "Trained":
        """A copy without `env.wrappers`, for a caller who applies them to the env."""
        return replace(self, settings=self.settings.changed(env={"wrappers": ()}), env_spaces=None)

    def for_env(self, env: gym.Env) -> "Trained":
        """A copy for the numbers of rows that `env` has."""
        resizer = SpaceResizer(self.bound.spaces, self.bound.setup.network)
        spaces = resizer.for_env(env.observation_space, env.action_space, "the env")
        return self.for_spaces(spaces)

    def for_spaces(self, spaces: Spaces) -> "Trained":
        """A copy for spaces from a `SpaceResizer`."""
        bound, weights = resized(self.bound, self.weights, spaces)
        return replace(self, bound=bound, weights=weights)

    def env_source(
        self, env: Any, kwargs: dict[str, Any] | None = None, **changes: Any
    ) -> EnvSource:
        """The source of its env, or of `env`, with more `kwargs` and other `env` settings."""
        settings = EnvSettings.parse(vars(self.settings.env) | changes, "env")
        return stored_env(
            settings,
            self.factory if env is None else env,
            trust=self.trust,
            wrappers_named="wrappers" in changes,
            kwargs=kwargs,
        )


@lru_cache(maxsize=16)
def _acts_as(algorithm: Algorithm, bound: BoundAlgorithm) -> str:
    """The built-in ancestor that builds the very same model, or else the algorithm's own name.

    A policy acts through its model alone, so nothing else that a subclass overrides matters.
    """

    def acting_parts(own: BoundAlgorithm) -> Any:
        return own.model(own.weight_shapes), own.weight_shapes.normaliser

    ancestors = map(algorithm_name, type(algorithm).__mro__)
    if parent := next((name for name in ancestors if name in BUILT_IN), None):
        with suppress(InputError):  # The parent may refuse its settings, or its spaces.
            plain = find_algorithm(parent)(**_settings_of(parent, algorithm.to_data()))
            parents = bind(plain, bound.spaces, bound.setup.network)
            if eqx.tree_equal(acting_parts(bound), acting_parts(parents)):
                return parent
    return algorithm_name(type(algorithm))


def _settings_of(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    fields = find_algorithm(name).model_fields
    return {key: value for key, value in settings.items() if key in fields}


def stand_in(section: Mapping[str, Any], acts_as: str | None, named: Any) -> dict[str, Any] | None:
    """The built-in `algorithm` section to load in place of a user's stored one, if any.

    That is where the user's source is gone, or where the user has `named` a built-in algorithm.
    """
    if acts_as is None:
        return None
    if named is None:
        if acts_as not in BUILT_IN or can_be_found(section["name"]):
            return None
    elif (name := algorithm_name(algorithm_class(named))) not in BUILT_IN:
        return None
    elif name != acts_as:
        remedy = f"'{acts_as}'" if acts_as in BUILT_IN else "that class"
        raise InputError(
            f"This policy was trained by {section['name']}, whose model differs from {name}'s. "
            f"Name {remedy} as its algorithm."
        )
    return {"name": acts_as, **_settings_of(acts_as, section)}


def from_tree(
    file: Path,
    tree: dict[str, Any],
    spaces: Spaces,
    trust: bool,
    algorithm: Any,
    network: Any,
    improve: Any,
) -> Trained:
    """The policy that `read_policy` found in a file. The last four are as for `load`."""
    stored, subclass = tree["settings"], None
    if built_in := stand_in(stored["algorithm"], tree["acts_as"], algorithm):
        stored, subclass = stored | {"algorithm": built_in}, stored["algorithm"]
    with on_device(serving_device(stored["device"])):
        settings = read_stored_settings(stored, trust=trust, algorithm=algorithm, network=network)
        if improve is not None and settings.improve:
            find_rule(improve)
            settings = settings.changed(improve=rule_name(improve))
        bound = bind(settings.algorithm, spaces, settings.network, settings.engine)
    weights = from_named(bound.weight_shapes, tree["weights"], str(file))
    own = Spaces.from_data(tree["env_spaces"]) if tree["env_spaces"] else None
    teams = {
        name: from_tree(file, x, Spaces.from_data(x["spaces"]), trust, algorithm, network, improve)
        for name, x in tree.get("teams", {}).items()
    }
    return Trained(
        settings,
        bound,
        weights,
        tree["steps"],
        trust,
        has_masks=tree["has_masks"],
        info_keys=tuple(tree["info_keys"]),
        env_spaces=(own.observation.space, own.action.space) if own else None,
        subclass=subclass,
        trusts_rule=improve is not None,
        teams=teams,
    )
