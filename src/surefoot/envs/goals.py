"""Gymnasium-Robotics' convention for an env with goals, which hindsight needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.edge.values import read_flag, read_reward
from surefoot.envs.kinds import layers
from surefoot.errors import InputError, blame_user
from surefoot.spaces.nesting import FIXED_SIZE
from surefoot.spaces.observations import BadValueError, ObservationCodec, Part
from surefoot.spaces.wording import brief

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_CONVENTION = (
    f"Let the observation be a Dict with the keys observation, {ACHIEVED} and {DESIRED}, and give "
    f"the env a method compute_reward({ACHIEVED}, {DESIRED}, info)."
)


@dataclass(frozen=True)
class Goals:
    """Where an observation's arrays hold its two goals, and the env's verdicts on a pair."""

    achieved: Part
    desired: Part
    kind: str  # The field of `Observation` that both are in.
    _reward: Callable[..., Any]
    _terminated: Callable[..., Any] | None
    info_keys: tuple[str, ...] = ()

    @property
    def tells_endings(self) -> bool:
        """Whether the env has `compute_terminated`."""
        return self._terminated is not None

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> float:
        """For one pair of flat goals."""
        return read_reward(self._ask(self._reward, achieved, desired))

    def terminates(self, achieved: np.ndarray, desired: np.ndarray) -> bool:
        """False, unless the env has `compute_terminated`."""
        ask = self._terminated
        return bool(ask and read_flag(self._ask(ask, achieved, desired), "terminated"))

    def _ask(self, method: Callable[..., Any], *goals: np.ndarray) -> Any:
        """One pair at a time, as `step` asks, since not every env can take a batch."""
        space, starts = self.desired.space, self.desired.starts
        values = (goal if starts is None else goal + starts for goal in goals)
        try:
            return method(*(x.astype(space.dtype).reshape(space.shape)[()] for x in values), {})
        except Exception as error:
            blame_user(error, "Raised when hindsight asked about another goal, with info={}.")
            raise


def find_goals(env: Any, codec: ObservationCodec) -> Goals:
    """Refuse an env that does not follow the convention."""
    space = codec.space
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()):
        raise _refusal(f"its observation space is {brief(space)}")
    if codec.images:
        raise InputError("hindsight cannot be used on observations that hold images.")
    first, second = space[ACHIEVED], space[DESIRED]
    is_alike = (type(first), first.shape) == (type(second), second.shape)
    if not (is_alike and isinstance(first, FIXED_SIZE)):
        raise _refusal(f"its goals, {brief(first)} and {brief(second)}, are not simple and alike")
    reward, terminated = (_method(env, f"compute_{what}") for what in ("reward", "terminated"))
    if reward is None:
        raise _refusal("it has no compute_reward that Surefoot can reach")
    kind = "reals" if isinstance(first, spaces.Box) else "symbols"
    parts = {part.path: part for part in (*codec.real_parts, *codec.symbol_parts)}
    goals = Goals(parts[ACHIEVED,], parts[DESIRED,], kind, reward, terminated)
    blank = getattr(codec.blank(), kind)[goals.desired.columns]
    try:
        goals.reward(blank, blank), goals.terminates(blank, blank)
    except (BadValueError, TypeError, LookupError, NotImplementedError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise _refusal(f"asking it about a pair of goals, with info={{}}, gave {cause}") from None
    return goals


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    return next((getattr(own, name) for own in layers(env) if hasattr(type(own), name)), None)


def _refusal(reason: str) -> InputError:
    return InputError(f"hindsight needs an env with goals, and {reason}. {_CONVENTION}")
