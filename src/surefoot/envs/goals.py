"""Gymnasium-Robotics' convention for an env with goals, which hindsight needs."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from surefoot.core.errors import InputError, blame_user
from surefoot.envs.compatibility.values import read_flag, read_reward
from surefoot.envs.kinds import layers
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import FIXED_SIZE
from surefoot.envs.spaces.observations import ObservationCodec
from surefoot.envs.spaces.wording import brief
from surefoot.envs.wrappers.goals import (
    ACHIEVED,
    DESIRED,
    Rescaling,
    example_goals,
    rescalings,
    reward_changes,
)

if TYPE_CHECKING:
    from surefoot.envs.spaces.arrays import Observation

Infos = Sequence[dict[str, float]]
_CONVENTION = (
    f"Let the observation be a Dict with the keys observation, {ACHIEVED} and {DESIRED}, and give "
    f"the env a method compute_reward({ACHIEVED}, {DESIRED}, info)."
)


@dataclass(frozen=True)
class GoalFunction:
    """An env's `compute_reward` or `compute_terminated`, for `[N, ...]` goals and N infos."""

    method: Callable[..., Any]
    read: Callable[[Any], Any]
    takes_batches: bool  # As Stable-Baselines3 asks. Otherwise one pair at a time, as `step` does.
    info_keys: tuple[str, ...] = ()  # The keys of `info` that it reads.

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        goals = achieved.copy(), desired.copy()
        if not self.takes_batches:
            return np.array([*map(self.read, map(self.method, *goals, infos))])
        columns = (goal[:, None] if goal.ndim == 1 else goal for goal in goals)
        answers = self.method(*columns, np.array(infos) if self.info_keys else list(infos))
        return np.array([*map(self.read, np.reshape(answers, len(infos)))])


@dataclass(frozen=True)
class Goals:
    """An env's goals: where `[T, 1]` observations hold the two, and what any pair pays.

    Goals are given and taken as the env has them, beneath any wrapper that rescales them.
    """

    _codec: ObservationCodec
    _rescalings: dict[str, Rescaling]
    _reward: GoalFunction
    _terminated: GoalFunction | None

    @property
    def tells_endings(self) -> bool:
        """Whether the env has `compute_terminated`."""
        return self._terminated is not None

    @property
    def info_keys(self) -> tuple[str, ...]:
        """What the env's two functions read of a step's `info`."""
        ending = self._terminated.info_keys if self._terminated else ()
        return tuple(sorted({*self._reward.info_keys, *ending}))

    def read(self, observation: "Observation", key: str) -> np.ndarray:
        """The `ACHIEVED` or the `DESIRED` goals."""
        ((entry, values),) = (x for x in self._entries(observation) if x[0].path == (key,))
        if entry.image:
            values = np.stack([entry.image.from_planes(x, entry.space.shape) for x in values])
        elif entry.starts is not None:
            values = values + entry.starts
        return self._rescalings[key].undo(values.reshape(len(values), -1))

    def set_desired(self, observation: "Observation", goals: np.ndarray) -> None:
        """Write the desired goals in place, and wherever a wrapper such as `previous` has them."""
        shape = self._codec.space[DESIRED].shape  # type: ignore[index]
        shown = self._rescalings[DESIRED].apply(goals, int(np.prod(shape)))
        for entry, values in self._entries(observation):
            if entry.path[-1] == DESIRED and entry.space.shape == shape:
                own = shown if values.dtype.kind == "f" else np.rint(shown)
                if entry.image:
                    values[...] = [entry.image.to_planes(x.reshape(shape)) for x in own]
                else:
                    values[...] = own if entry.starts is None else own - entry.starts

    def _entries(self, observation: "Observation") -> list[tuple[Entry, np.ndarray]]:
        """Each entry of the space, with a view of its values."""
        return [(entry, entry.view(observation)[:, 0]) for entry in self._codec.entries]

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """What each pair pays."""
        return _ask(self._reward, achieved, desired, infos)

    def endings(self, achieved: np.ndarray, desired: np.ndarray, infos: Infos) -> np.ndarray:
        """Whether each pair ends its episode: never, unless the env has `compute_terminated`."""
        if self._terminated is None:
            return np.zeros(len(infos), bool)
        return _ask(self._terminated, achieved, desired, infos)


def _ask(
    function: GoalFunction, achieved: np.ndarray, desired: np.ndarray, infos: Infos
) -> np.ndarray:
    try:
        return function(achieved, desired, infos)
    except Exception as error:
        held = ", ".join(function.info_keys) or "nothing"
        blame_user(error, f"Raised when hindsight asked about other goals, with {held} in info.")
        raise


def find_goals(env: gym.Env | VectorEnv, codec: ObservationCodec) -> Goals:
    """The goals of an env, which is refused if it does not follow the convention."""
    if not _has_goals(shown := codec.space):
        raise _refusal(f"its observation space is {brief(shown)}")
    stack = list(layers(env))
    if (owner := _owner(stack, "compute_reward")) is None:
        raise _refusal("it has no compute_reward that Surefoot can reach")
    wrappers = stack[: stack.index(owner)][::-1]
    own: Any = getattr(owner, "single_observation_space", owner.observation_space)
    own, showing = (own, wrappers) if _has_goals(own) else (shown, [])
    first, second = own[ACHIEVED], own[DESIRED]
    if not (first.shape == second.shape and isinstance(second, FIXED_SIZE)):
        raise _refusal(f"its goals, {brief(first)} and {brief(second)}, are not simple and alike")
    scales, changes = rescalings(showing, own, shown), reward_changes(wrappers)

    def read(answer: Any) -> float:
        reward = read_reward(answer)
        for change in changes:
            reward = float(change(reward))
        return reward

    examples = example_goals(scales[DESIRED].space)
    try:
        reward = _probed(owner.compute_reward, read, examples)
    except InputError:
        env.reset(seed=0)  # It may need what an episode sets up.
        reward = _probed(owner.compute_reward, read, examples)
    terminated = None
    if ender := _owner(stack[len(wrappers) :], "compute_terminated"):
        with suppress(InputError):  # Endings are then learned from the real episodes.
            terminated = _probed(ender.compute_terminated, _read_ending, examples)
    return Goals(codec, scales, reward, terminated)


def _has_goals(space: gym.Space) -> TypeGuard[spaces.Dict]:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def _read_ending(answer: Any) -> bool:
    return read_flag(answer, "terminated")


def _owner(stack: list[Any], name: str) -> Any:
    """The outermost layer that has the method, and does not merely pass the call on."""
    having = [layer for layer in stack if inspect.getattr_static(layer, name, None)]
    having = having or [layer for layer in stack if hasattr(layer, name)][-1:]
    while len(having) > 1 and _passes_on(having[0], having[1], name):
        del having[0]
    return having[0] if having else None


def _passes_on(outer: Any, inner: Any, name: str) -> bool:
    from unittest.mock import patch

    goal = np.zeros(1)
    with suppress(Exception), patch.object(inner, name) as spy:
        is_returned = getattr(outer, name)(goal, goal, {}) is spy.return_value
        return is_returned and any(
            x is goal for x in (*spy.call_args.args, *spy.call_args.kwargs.values())
        )
    return False


class _AskedInfo(dict[str, float]):
    """An `info` that has, from then on, any number that it is asked for."""

    def __missing__(self, key: str) -> float:
        if key not in self:
            raise KeyError(key)
        return self[key]

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return False
        self.setdefault(key, 1.0)
        return True

    def get(self, key: str, default: Any = None) -> Any:
        # A default that is no number, such as `{}`, shows that a number would not do.
        return self[key] if key in self and isinstance(default, Real | None) else default


def _probed(
    method: Callable[..., Any], read: Callable[[Any], Any], examples: np.ndarray
) -> GoalFunction:
    """Find how a method wants to be called, on goals that are reached and goals that are not."""
    achieved, desired, causes = examples[[0, 0, 1, 2, 3]], examples[[0, 1, 1, 3, 3]], []
    for takes_batches in (False, True):
        function, info = GoalFunction(method, read, takes_batches), _AskedInfo()
        try:
            function(achieved, desired, [info] * len(achieved))
        except Exception as error:
            causes.append(f"{type(error).__name__}: {error!s:.200}")
        else:
            return replace(function, info_keys=tuple(info))
    raise InputError(
        f"hindsight cannot call the env's compute_reward. For one pair of goals it gave "
        f"{causes[0]}; and for a batch, {causes[1]}. It must give one number for each pair, and "
        "may read only single numbers from info."
    )


def _refusal(reason: str) -> InputError:
    return InputError(f"hindsight needs an env with goals, and {reason}. {_CONVENTION}")
