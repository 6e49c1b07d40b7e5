"""What the learner and a worker send each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surefoot.core.errors import SurefootError, TrainingError
from surefoot.native.policy_step import Segment

SLICE_SECONDS = 0.5
"""A worker reports back this often, so that it can be saved and a hang tells from a long job."""


@dataclass(frozen=True)
class EnvShard:
    """The envs that one worker steps, and the scale of its exploration."""

    index: int
    first_env: int
    n_envs: int
    exploration: float

    @property
    def envs(self) -> slice:
        """Their place among all the run's envs."""
        return slice(self.first_env, self.first_env + self.n_envs)


@dataclass(frozen=True)
class CollectRequest:
    """A request to collect, until the segment is complete or the slice of time is over."""

    step: int
    episode: int
    spans: tuple[float, float]  # As in `History`.
    version: int
    weights: list[np.ndarray] | None  # None if the worker has this version already.


@dataclass
class Rollout:
    """A complete segment. It is stored as it is, so its fields' names are part of the format."""

    worker: int
    version: int  # Of the oldest policy that acted in it.
    segment: Segment
    episodes: list[list[Any]]  # The row, env, reward, length and info of each that ended.
    steps: list[int] | None = None  # Of a game, in each row. Otherwise each transition is one.
    has_masks: bool = False


@dataclass(frozen=True)
class Failed:
    """The reply to a request that raised."""

    summary: str
    traceback: str = ""  # Empty for Surefoot's own errors, whose message says it all.
    kind: type[SurefootError] = TrainingError  # What the learner raises, if it gives up.
    will_recur: bool = False  # In a worker that took this one's place.
    error: bytes | None = None  # The exception itself, if it can be pickled.
