"""A user's rule, made to answer as a policy does."""

import copy
import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError, blame_user
from surefoot.envs.spaces import wording
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.masks import JointMask, mask_in, with_held
from surefoot.envs.spaces.nesting import assemble, leaves, pick
from surefoot.envs.spaces.observations import MASK_KEY

logger = logging.getLogger("surefoot")


@dataclass
class Rule:
    """A user's function from an observation and `info` to an action; with none, random play."""

    function: Callable[..., Any] | None = None
    total: float | None = field(default=None, kw_only=True)  # That random actions add up to.
    _warned_of: set[str] = field(default_factory=set)  # Shared with its copies.

    def __post_init__(self) -> None:
        self._reset = _reset_of(self.function)

    def begin(self) -> None:
        """Start an episode: call any `reset` of a rule that remembers, such as a PI controller."""
        if self._reset:
            self._reset()

    def for_another_agent(self) -> "Rule":
        """A copy with a memory of its own, or the rule itself if it has no `reset`."""
        if not self._reset:
            return self
        try:
            return replace(self, function=copy.deepcopy(self.function))
        except Exception as error:
            raise InputError(
                "A rule with a reset is copied for each env or agent that it plays at once, and "
                f"this one cannot be ({error}). Give it a __deepcopy__, or play a single env."
            ) from error

    def with_own_memory(self) -> "Rule":
        """A copy for one of the envs in which a policy improves it."""
        copied = self.for_another_agent()
        if self._reset and copied.function is self.function:
            raise InputError(
                "A rule with a reset is copied for each env, and a function's memory cannot be. "
                "Make the rule an object, with the methods __call__ and reset."
            )
        return copied

    def call(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """The function's answer, unchecked."""
        assert self.function is not None
        try:
            return self.function(observation, info)
        except Exception as error:
            blame_user(error, "Raised in the rule.")
            raise

    def choose(
        self, observation: Any, info: Mapping[str, Any], space: gym.Space, mask: Any = None
    ) -> Any:
        """Its action, as a policy's would be. `mask` is for one that the env gave elsewhere."""
        info = with_mask(info, mask.flat if isinstance(mask, JointMask) else mask)
        action = as_action(given := self.call(observation, info), space)
        mask = with_held(mask_in(info, mask), observation)
        is_joint = isinstance(mask, JointMask)
        is_checked = is_joint or (mask is not None and "mask" not in self._warned_of)
        if is_checked and ActionCodec(space).is_forbidden(action, mask):
            if is_joint:
                raise InputError(
                    f"The rule gave {brief(given)}, which the env's joint mask forbids."
                )
            self._warn("mask", given, "the env's action mask forbids")
        if "space" not in self._warned_of and not space.contains(action):
            self._warn("space", given, f"is outside {wording.brief(space)}")
        return action

    def _warn(self, kind: str, given: Any, fault: str) -> None:
        self._warned_of.add(kind)
        logger.warning("The rule gave %s, which %s. A policy may not do that.", brief(given), fault)


def with_mask(info: Mapping[str, Any], mask: Any) -> Mapping[str, Any]:
    """`info` as a rule sees it: with any flat mask that the env gave by `action_masks`."""
    return info if mask is None or info.get(MASK_KEY) is not None else {**info, MASK_KEY: mask}


def as_action(given: Any, space: gym.Space) -> Any:
    """What a rule gave, in the shapes and types of the space."""
    try:
        parts = {path: _fitted(pick(given, path), leaf) for path, leaf in leaves(space, "action")}
    except (TypeError, ValueError, LookupError):
        raise InputError(
            f"The rule gave {brief(given)}, which is no action of {wording.brief(space)}."
        ) from None
    return assemble(space, parts)


def _reset_of(rule: Any) -> Callable[[], object] | None:
    """Its own `reset`, or that of the object whose method it is, even behind a `partial`."""
    if callable(reset := getattr(rule, "reset", None)):
        return reset
    if isinstance(rule, partial):
        name, owner = getattr(rule.func, "__name__", ""), next(iter(rule.args), None)
        is_method = getattr(type(owner), name, None) is rule.func
        return _reset_of(getattr(owner, name) if is_method else rule.func)
    # An env's own method may be a rule, and an env's `reset` would start another episode.
    if not inspect.ismethod(rule) or hasattr(rule.__self__, "unwrapped"):
        return None
    if callable(reset := getattr(rule.__self__, "reset", None)):
        with suppress(TypeError):  # One that needs arguments is for something else.
            inspect.signature(reset).bind()
            return reset
    return None


def _fitted(value: Any, space: Any) -> Any:
    numbers, is_real = np.asarray(value, float).reshape(space.shape), space.dtype.kind == "f"
    if isinstance(space, gym.spaces.Box) and not is_real:
        numbers = np.asarray(numbers.round())  # To the nearest, as a policy's action is.
    if not (np.isfinite(numbers).all() and (is_real or (numbers == numbers.round()).all())):
        raise ValueError
    return int(numbers) if isinstance(space, gym.spaces.Discrete) else numbers.astype(space.dtype)
