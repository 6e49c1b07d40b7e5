"""A trained policy, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.algorithms.registry import algorithm_name
from surefoot.config.seeds import derive_seed
from surefoot.envs.games.game import game_in
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.kit import ContinuousModel, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.learning.compute.devices import find_device, on_device
from surefoot.policies.batches import BatchPerformer
from surefoot.policies.files import policy_file, read_policy
from surefoot.policies.performer import Performer
from surefoot.runs.folder import PathLike
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.runs.tensor_file import write_tree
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
        self._trained, self._begun = trained, set[Any]()  # The agents that are in an episode.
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

    def act(self, obs: Any, greedy: bool = True, mask: Any = None, *, agent: Any = None) -> Any:
        """The action for one observation: the best one, or a sample.

        Each `agent` of a PettingZoo env has a memory of its own.
        """
        self._show(obs, mask, agent)
        self._begun.add(agent)
        return self._performer.act(bool(greedy))[0]

    def act_batch(
        self, observations: Any, masks: Any = None, greedy: bool = True, *, first: Any = None
    ) -> Any:
        """The stacked actions for a list of observations, or for a vector env's batch.

        Each row has a memory of its own. `first` flags the rows that start an episode.
        """
        return self._batches.act(observations, masks, bool(greedy), first)

    def reset(self, seed: int | None = None) -> None:
        """Clear the memory, as at an episode's start. A seed restarts the sampling too."""
        self._begun.clear()
        if seed is not None:
            self._performer.reseed(0, derive_seed(seed, "sample"))
            self._batches = BatchPerformer(self._bound, self._trained.weights, seed)
        self._batches.forget()

    def value(self, obs: Any, mask: Any = None, *, agent: Any = None) -> float:
        """The discounted reward that it expects from here, in the env's own units."""
        return float(self._describe("value", obs, mask, agent))

    def q_values(
        self, obs: Any, mask: Any = None, *, action: Any = None, agent: Any = None
    ) -> np.ndarray:
        """The same for each discrete action; minus infinity where the mask forbids one.

        `q_values(obs, action)` gives that action's: for Box actions, one from each critic.
        """
        if action is None and mask is not None and not self._bound.spaces.action.is_mask(mask):
            action, mask = mask, None
        return self._describe("q_values", obs, mask, agent, action)

    def log_prob(self, obs: Any, action: Any, mask: Any = None, *, agent: Any = None) -> float:
        """The log of the chance that it samples `action`; of the density, in the env's units."""
        return float(self._describe("log_prob", obs, mask, agent, action))

    def probabilities(self, obs: Any, mask: Any = None, *, agent: Any = None) -> np.ndarray:
        """The probability of each option of each discrete choice, end to end."""
        return self._describe("probabilities", obs, mask, agent)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """A copy of each array of its networks and its normaliser, by its stored name."""
        return {name: array.copy() for name, array in to_named(self._trained.weights).items()}

    @property
    def q_table(self) -> np.ndarray:
        """Q-learning's table: a row for each state, and a column for each action."""
        if not self._bound.is_table:
            raise self._lacks("q_table")
        return np.array(self._trained.weights.policy.table)

    def make_env(self, env: Any = None, **kwargs: Any) -> Any:
        """The env that it was trained on, or `env`, behind the same wrappers.

        `kwargs`, such as `render_mode`, go to the env's constructor.
        """
        made = self._trained.env_source(env, kwargs).make()
        return game.raw if (game := game_in(made)) else made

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
        own = ("_performer", "_batches")
        kept = {name: value for name, value in vars(self).items() if name not in own}
        return kept | {"_begun": set()}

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

    @cached_property
    def _batches(self) -> BatchPerformer:
        return BatchPerformer(self._bound, self._trained.weights, self._settings.seed)

    def _show(self, obs: Any, mask: Any, agent: Any) -> None:
        self._performer.act_for(0, agent)
        self._performer.show(0, obs, mask, agent not in self._begun)

    def _describe(
        self, name: str, obs: Any, mask: Any, agent: Any, action: Any = None
    ) -> np.ndarray:
        self._show(obs, mask, agent)
        facts = self._performer.describe(action)
        if name not in facts:
            raise self._lacks(name)
        return facts[name][0]

    def _lacks(self, name: str) -> InputError:
        message = f"This {self._name} policy for {brief(self.action_space)} has no {name}"
        if name in ("value", "q_values") and self._settings.agents.central_critic:
            message += " for an observation alone, since its critic reads the env's state"
        elif name == "q_values" and isinstance(self._trained.weights.policy, ContinuousModel):
            message += " but those of a given action: call q_values(obs, action)"
        return InputError(f"{message}.")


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
    """The policy in a file or a checkpoint, or a run's latest one; with `best`, its best.

    If it was trained with your own algorithm or network, name that again, or pass `trust`.
    """
    file = policy_file(path, best)
    tree = read_policy(file)
    settings = read_stored_settings(
        tree["settings"], trust=trust, algorithm=algorithm, network=network
    )
    with on_device(find_device("cpu")):
        spaces = Spaces.from_data(tree["spaces"])
        bound = bind(settings.algorithm, spaces, settings.network, settings.engine)
    weights = from_named(bound.weight_shapes, tree["weights"], str(file))
    return Policy(Trained(settings, bound, weights, tree["steps"], trust))
