"""A user's rule, made to answer as a policy does."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.config.mistakes import brief
from surefoot.envs.settings import EnvSettings
from surefoot.errors import InputError, blame_user
from surefoot.spaces import wording
from surefoot.spaces.nesting import assemble, leaves, pick

logger = logging.getLogger("surefoot")


@dataclass
class Rule:
    """With no `function`, it plays at random."""

    function: Callable[..., Any] | None = None
    env: EnvSettings = field(default_factory=EnvSettings)  # Where it plays, if no policy says.
    _has_strayed: bool = False

    def begin(self) -> None:
        """A rule that remembers, such as a PI controller, may have a `reset`."""
        if callable(reset := getattr(self.function, "reset", None)):
            reset()

    def for_another_agent(self) -> "Rule":
        """With a memory of its own, if it has one."""
        remembers = hasattr(self.function, "reset")
        return Rule(copy.deepcopy(self.function)) if remembers else self

    def choose(self, observation: Any, info: Mapping[str, Any], space: gym.Space) -> Any:
        """Its action, in the form that a policy's would have."""
        assert self.function is not None
        try:
            given = self.function(observation, info)
        except Exception as error:
            blame_user(error, "Raised in the rule.")
            raise
        try:
            parts = {
                path: _fitted(pick(given, path), leaf) for path, leaf in leaves(space, "action")
            }
        except (TypeError, ValueError, LookupError):
            raise InputError(
                f"The rule gave {brief(given)}, which is no action of {wording.brief(space)}."
            ) from None
        action = assemble(space, parts)
        if not self._has_strayed and not space.contains(action):
            self._has_strayed = True
            logger.warning(
                "The rule gave %s, which is outside %s. A policy may not do that.",
                brief(given),
                wording.brief(space),
            )
        return action


def _fitted(value: Any, space: Any) -> Any:
    numbers = np.asarray(value, float).reshape(space.shape)
    is_whole = isinstance(space, gym.spaces.Box) or (numbers == numbers.round()).all()
    if not (np.isfinite(numbers).all() and is_whole):
        raise ValueError
    return int(numbers) if isinstance(space, gym.spaces.Discrete) else numbers.astype(space.dtype)
