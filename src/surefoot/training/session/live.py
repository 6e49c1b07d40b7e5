"""What `callback` is given after each update."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError
from surefoot.policy.policy import Policy
from surefoot.rollout.history import History
from surefoot.rollout.loop import Loop

_LONGEST_NAME = 200


class Live:
    """A run, paused after an update. It serves until the callback returns."""

    def __init__(
        self, loop: Loop, history: History, policy: Callable[[], Policy], has_new_row: bool
    ) -> None:
        self.step = history.step
        """The run's step count."""
        self._loop, self._history, self._make_policy = loop, history, policy
        self._has_new_row, self._is_over = has_new_row, False

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True

    def _check(self, name: object = "policy") -> None:
        if self._is_over:
            raise InputError("The run has moved on. Use `live` only inside the callback.")
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
            raise InputError(
                f"A name must be text of up to {_LONGEST_NAME} characters, not {brief(name)}."
            )

    @cached_property
    def policy(self) -> Policy:
        """A copy of the present policy, which is yours to keep."""
        self._check()
        return self._make_policy()

    def record(self, name: str, value: float) -> None:
        """Log a number in a column of its own, in this update's row of statistics."""
        self._check(name)
        number = np.asarray(value)
        if number.size != 1 or number.dtype.kind not in "biuf":
            raise InputError(f"record takes one number for '{name}', not {brief(value)}.")
        self._history.record(name, float(number.item()), self._has_new_row)

    def set_envs(self, name: str, value: Any) -> None:
        """Set an attribute of every training env. Evaluation's envs stay as they are."""
        self._check(name)
        self._loop.set_envs(name, value)
        self._history.env_values[name] = value

    def call_envs(self, name: str, *args: Any) -> list[Any]:
        """Call a method of every training env, or read an attribute. Gives each one's result."""
        self._check(name)
        return self._loop.call_envs(name, args)

    def __repr__(self) -> str:
        return f"<Live: step {self.step:,}>"
