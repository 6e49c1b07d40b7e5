"""The two sides of stepping Python envs: a pool of envs, and the recorder that it writes to.

A step is all or nothing. The pool writes each env's result into the recorder's scratch rows, and
counts nothing until every env has answered; so if one raises, the run can still be saved exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol

import gymnasium as gym

from surefoot.core.errors import InputError, SurefootError, TrainingError, blame_user
from surefoot.envs.compatibility.exits import EnvExitError, refusing_exit
from surefoot.envs.durations import read_duration
from surefoot.envs.episode_statistics import EpisodeStatistics, Finished
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.pools.global_generators import GlobalDraws
from surefoot.envs.spaces.writers import BadValueError, TooManyRowsError


class OutgrownError(TrainingError):
    """A Sequence or a Graph has outgrown `env.max_rows`, as it would again in a new env."""


class Recorder(Protocol):
    """Whatever a pool hands its envs' results to. A `mask` of None allows everything."""

    def show(self, env: int, observation: Any, mask: Any) -> None:
        """Take an episode's first observation between steps, for the coming action."""

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        """Take the result of this step's action."""

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        """Take the first observation of the episode that the next step belongs to."""

    def hold(self, env: int) -> None:
        """Note that an env sat this step out."""


class Restorable(Recorder, Protocol):
    """A recorder that was itself restored, against which restored envs can be checked."""

    def is_showing(self, env: int, observation: Any) -> bool:
        """Whether the coming action will be chosen for exactly this observation."""

    def abandon(self, env: int) -> None:
        """Treat the env's unfinished episode as cut short."""


class Pool(ABC):
    """Envs that are stepped together, and reset in the step that ends an episode."""

    size: int
    mapping: PolicyMapping | None = None  # Who plays which agent, if the envs have several.
    state_size: int = 0  # Of the global state that comes with each observation.
    observation_space: gym.Space
    action_space: gym.Space
    infos: list[Mapping[str, Any]]  # What came with the observation that a recorder is being given.
    reductions: Mapping[str, str]  # How each measure of `info` adds up over an episode.
    step_time: str | None = None  # The key of `info` that says how long a step lasted.
    current: int | None = None  # The env being called, for error messages.
    owns_envs: bool  # Whether `close` closes them.
    global_draws: GlobalDraws | None = None  # Set, to be told of draws that no seed decides.
    _episodes: list[EpisodeStatistics]

    @property
    @abstractmethod
    def first(self) -> Any:
        """The first env, or the vector env, with all of its wrappers."""

    @property
    def team_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        """The observation and action space of each team. Without teams, one has an empty name."""
        return {"": (self.observation_space, self.action_space)}

    @property
    def has_teams(self) -> bool:
        """Whether its agents are in teams. Its own two spaces are then no network's."""
        return bool(self.mapping and self.mapping.teams)

    def n_agents(self, team: str = "") -> int:
        """How many agents a team's network, or the only one, plays at once in each env."""
        if self.mapping is None:
            return 1
        return len(self.mapping.teams[team]) if team else self.mapping.n_agents

    @abstractmethod
    def identities(self) -> set[int]:
        """The `id` of each innermost env."""

    @abstractmethod
    def look(self, seed: int) -> Mapping[str, Any]:
        """The first env's first `info`. If `start` then gives it that seed, it is reset once."""

    @abstractmethod
    def start(self, recorder: Recorder, seeds: Sequence[int]) -> None:
        """Seed and reset every env."""

    @abstractmethod
    def step(
        self, actions: list[Any], recorder: Recorder, active: Sequence[bool] | None = None
    ) -> tuple[int, list[Finished]]:
        """Step the `active` envs. Gives the number of transitions, and the episodes that ended."""

    def whose_turn(self, env: int, was_reset: bool) -> tuple[int | None, bool]:
        """Which agent an env's latest observation is for, and whether it is that agent's first.

        Agents are numbered below `n_agents`. None means that no agent is left to act.
        """
        return 0, was_reset

    def duration(self, env: int) -> float:
        """How long the step that a recorder is being given lasted: 1, unless `info` is to say."""
        return read_duration(self.infos[env], self.step_time) if self.step_time else 1.0

    def start_round(self, recorder: Recorder) -> None:  # noqa: B027
        """Put every env at an episode's start, after all of them have been inactive."""

    @abstractmethod
    def set_envs(self, name: str, value: Any) -> None:
        """Set an attribute of every env."""

    @abstractmethod
    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> list[Any]:
        """Call a method of every env, or read an attribute."""

    def unfinished(self) -> list[Finished]:
        """The episodes in progress, closed where they stand."""
        return [
            episode.finish(index) for index, episode in enumerate(self._episodes) if episode.length
        ]

    @abstractmethod
    def snapshot(self) -> Any:
        """What `restore` needs, as JSON data and arrays."""

    @abstractmethod
    def restore(self, snapshot: Any, recorder: Restorable, seeds: Sequence[int]) -> str | None:
        """Bring the envs back. Any that cannot be start afresh from `seeds`; gives the reason."""

    @abstractmethod
    def close(self) -> None:
        """Close the envs that Surefoot made. Only `snapshot` may follow."""

    @contextmanager
    def locating_faults(
        self, step: Callable[[], int], first_env: int = 0, role: str = "env"
    ) -> Iterator[None]:
        """Add the env's index and the step to whatever goes wrong inside. Step 0 is the start."""
        self.current = None
        watching = self.global_draws.watching() if self.global_draws else nullcontext()
        try:
            with refusing_exit(), watching:
                yield
        except Exception as error:
            at = step()
            if self.current is None:
                where = f"step {at}"
            else:
                where = f"{role} {first_env + self.current} at step {at and at + self.current}"
            if isinstance(error, TooManyRowsError) and error.setting:
                if not at:
                    raise InputError(f"{error} (in {where}). Set {error.setting}.") from None
                command = f"surefoot train --load RUN --set {error.setting}"
                raise OutgrownError(f"{error} (in {where}). To go on: {command}") from None
            if isinstance(error, BadValueError):
                kind = TrainingError if at else InputError
                raise kind(
                    f"{error} (in {where}). Fix the env; 'surefoot check' may help."
                ) from None
            if isinstance(error, EnvExitError):
                raise EnvExitError(f"In {where}: {error}") from error.__cause__
            if not isinstance(error, SurefootError):
                blame_user(error, f"Raised in {where}.")
            raise
