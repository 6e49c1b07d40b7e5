"""A trained policy, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.algorithms.registry import algorithm_name
from surefoot.config.seeds import derive_seed
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.kit import Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.policies.performer import Performer
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import read_tree, write_tree
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import read_stored_settings, stored_env
from surefoot.spaces.wording import brief


@dataclass(frozen=True)
class Trained:
    """What a `Policy` is made of, for Surefoot's own use."""

    settings: RunSettings
    bound: BoundAlgorithm
    weights: Weights
    steps: int
    trust: bool = True  # Whether the code that its settings name may run.
    factory: Any = None  # What makes its env, if that has no id.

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


class Policy:
    """Takes the env's own observations, and gives its own actions.

    Get one from `surefoot.load`, `run.policy` or `agent.policy`.
    """

    def __init__(self, trained: Trained) -> None:
        self.steps = trained.steps
        """How many steps it was trained for."""
        self._trained, self._is_first = trained, True
        self._settings, self._bound = trained.settings, trained.bound

    @property
    def observation_space(self) -> gym.Space:
        """The space of what `act` takes: the env's, behind its wrappers."""
        return self._bound.spaces.observation.space

    @property
    def action_space(self) -> gym.Space:
        """The space of what `act` gives."""
        return self._bound.spaces.action.space

    @property
    def config(self) -> dict[str, Any]:
        """The settings that it was trained with."""
        return self._settings.to_data()

    def act(self, obs: Any, greedy: bool = True, mask: Any = None) -> Any:
        """The action for one observation: the best one, or a sample."""
        self._performer.show(0, obs, mask, self._is_first)
        self._is_first = False
        return self._performer.act(bool(greedy))[0]

    def reset(self, seed: int | None = None) -> None:
        """Clear the memory, as at an episode's start. A seed restarts the sampling too."""
        self._is_first = True
        if seed is not None:
            self._performer.reseed(0, derive_seed(seed, "sample"))

    def value(self, obs: Any, mask: Any = None) -> float:
        """The discounted reward that it expects from here, in the env's own units."""
        return float(self._describe("value", obs, mask))

    def q_values(self, obs: Any, mask: Any = None) -> np.ndarray:
        """The same for each action; minus infinity where the mask forbids one."""
        return self._describe("q_values", obs, mask)

    def probabilities(self, obs: Any, mask: Any = None) -> np.ndarray:
        """The probability of each option of each discrete choice, end to end."""
        return self._describe("probabilities", obs, mask)

    @property
    def q_table(self) -> np.ndarray:
        """Q-learning's table: a row for each state, and a column for each action."""
        if not self._bound.is_table:
            raise self._lacks("q_table")
        return np.array(self._trained.weights.policy.table)

    def make_env(self, env: Any = None, **kwargs: Any) -> gym.Env:
        """The env that it was trained on, or `env`, behind the same wrappers.

        `kwargs`, such as `render_mode`, go to the env's constructor.
        """
        return self._trained.env_source(env, kwargs).make()

    def save(self, path: PathLike) -> None:
        """Write one file that `surefoot.load` reads."""
        tree = {
            "settings": self.config,
            "spaces": self._bound.spaces.to_data(),
            "steps": self.steps,
            "weights": to_named(self._trained.weights),
        }
        write_tree(Path(path), "policy", tree)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts an episode afresh, with machine code and arrays of its own."""
        kept = {name: value for name, value in vars(self).items() if name != "_performer"}
        return kept | {"_is_first": True}

    def __repr__(self) -> str:
        return f"<Policy: {self._name} after {self.steps:,} steps>"

    @property
    def _name(self) -> str:
        return algorithm_name(type(self._settings.algorithm))

    @cached_property
    def _performer(self) -> Performer:
        performer = Performer(self._bound, self._trained.weights, n_envs=1)
        performer.reseed(0, derive_seed(self._settings.seed, "sample"))
        return performer

    def _describe(self, name: str, obs: Any, mask: Any) -> np.ndarray:
        self._performer.show(0, obs, mask, self._is_first)
        facts = self._performer.describe()
        if name not in facts:
            raise self._lacks(name)
        return facts[name][0]

    def _lacks(self, name: str) -> InputError:
        return InputError(f"This {self._name} policy for {brief(self.action_space)} has no {name}.")


def inside(policy: Policy) -> Trained:
    """A policy's parts. It is no method, so that it is no part of the public class."""
    return policy._trained


def load(
    path: PathLike,
    *,
    best: bool = False,
    trust: bool = False,
    algorithm: Any = None,
    network: Any = None,
) -> Policy:
    """The policy in a file, or a run's latest one; with `best`, its best evaluated one.

    If it was trained with your own algorithm or network, name that again, or pass `trust`.
    """
    file = policy_file(path, best)
    tree = read_tree(file, "policy")
    settings = read_stored_settings(
        tree["settings"], trust=trust, algorithm=algorithm, network=network
    )
    bound = bind(
        settings.algorithm, Spaces.from_data(tree["spaces"]), settings.network, settings.engine
    )
    weights = from_named(bound.weight_shapes, tree["weights"], str(file))
    return Policy(Trained(settings, bound, weights, tree["steps"], trust))


def policy_file(path: PathLike, best: bool = False) -> Path:
    """The file that `path` means: itself, or one in a run's folder."""
    folder = RunFolder(path)
    if not folder.root.is_dir():
        if best and folder.root.is_file() and folder.root.name != folder.best_file.name:
            raise InputError(f"{path} is one policy's file. To choose the best, give the run.")
        return folder.path
    file = folder.best_file if best else folder.policy_file
    if not file.is_file():
        RunFolder.existing(path)
        reason = "it has not been evaluated (see eval.every)" if best else "it has not saved one"
        raise InputError(f"The run in {path} has no {file.name}: {reason}.")
    return file
