"""What the learner and a worker say to each other. Each request gets exactly one reply."""

from dataclasses import dataclass
from typing import Any

SLICE_SECONDS = 0.5
"""A worker reports back this often, so that it can be saved and a hang tells from a long job."""


@dataclass(frozen=True)
class EnvShard:
    """One worker's part of a run."""

    index: int
    first_env: int
    n_envs: int
    exploration: float


@dataclass(frozen=True)
class CollectRequest:
    """Collect until the segment is complete or the slice of time is over."""

    step: int
    episode: int
    spans: tuple[float, float]  # As in `History`.
    version: int
    weights: list[Any] | None  # None if the worker has this version already.


@dataclass(frozen=True)
class Open:
    """Make the envs, and bring them to a saved `state` if there is one."""

    job: bytes
    share: EnvShard
    life: int  # How many workers have held this share before.
    order: CollectRequest
    state: dict[str, Any] | None
    changes: list["Reach"]  # What a callback has set in the envs so far.


@dataclass(frozen=True)
class Reach:
    """Call the pool's `set_envs` or `call_envs`."""

    method: str
    arguments: bytes  # They may hold the user's own classes, so they are packed as a job is.


class Save:
    """Give all that `Open.state` needs."""


class Close:
    """Close the envs."""


@dataclass(frozen=True)
class Opened:
    """The worker is ready for orders."""

    afresh: str | None  # Why its episodes could not be restored.


@dataclass
class Rollout:
    """A complete segment. It is stored as it is, so its fields' names are part of the format."""

    worker: int
    version: int  # Of the oldest policy that acted in it.
    segment: dict[str, Any]
    episodes: list[list[Any]]  # The row, env, reward, length and info of each that ended.
    steps: list[int] | None = None  # Of a game, in each row. Otherwise each transition is one.
    has_masks: bool = False


@dataclass(frozen=True)
class Saved:
    """The reply to `Save`."""

    state: dict[str, Any]


@dataclass(frozen=True)
class Reached:
    """The reply to `Reach`. A failure here is the callback's, and the worker goes on."""

    result: "bytes | Failed"


@dataclass(frozen=True)
class Failed:
    """The worker raised, and is of no more use."""

    summary: str
    traceback: str  # Empty for Surefoot's own errors, whose message says it all.
    is_bad_input: bool
