"""What the learner and a worker say to each other. Each request gets exactly one reply."""

from dataclasses import dataclass
from typing import Any

SLICE_SECONDS = 0.5
"""A worker reports back this often, so that it can be saved and a hang tells from a long job."""


@dataclass(frozen=True)
class EnvShard:
    """The envs that one worker steps, and the scale of its exploration."""

    index: int
    first_env: int
    n_envs: int
    exploration: float


@dataclass(frozen=True)
class CollectRequest:
    """A request to collect, until the segment is complete or the slice of time is over."""

    step: int
    episode: int
    spans: tuple[float, float]  # As in `History`.
    version: int
    weights: list[Any] | None  # None if the worker has this version already.


@dataclass(frozen=True)
class Open:
    """A request to make the envs, and bring them to a saved `state` if there is one."""

    job: bytes
    shard: EnvShard
    restarts: int  # How many workers have held this shard before.
    collect: CollectRequest  # The step and the weights to begin with.
    state: dict[str, Any] | None
    changes: list["EnvCall"]  # What a callback has set in the envs so far.


@dataclass(frozen=True)
class EnvCall:
    """A request to call the pool's `set_envs` or `call_envs`."""

    method: str
    arguments: bytes  # They may hold the user's own classes, so they are packed as a job is.


class Save:
    """A request for all that `Open.state` needs."""


class Close:
    """A request to close the envs."""


@dataclass(frozen=True)
class Opened:
    """The reply to `Open`: the worker is ready to collect."""

    why_afresh: str | None  # Why its episodes could not be restored.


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
class EnvCallResult:
    """The reply to `EnvCall`. A failure here is the callback's, and the worker goes on."""

    result: "bytes | Failed"


@dataclass(frozen=True)
class Failed:
    """The reply of a worker that raised, and is of no more use."""

    summary: str
    traceback: str  # Empty for Surefoot's own errors, whose message says it all.
    is_bad_input: bool
