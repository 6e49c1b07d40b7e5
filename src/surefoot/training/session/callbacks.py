"""Calling the user's functions with each new row of the logs."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from surefoot.core.errors import InputError, blame_user
from surefoot.rollout.history import History
from surefoot.training.result import Episode, EpisodeLog
from surefoot.training.session.live import Live


@dataclass(frozen=True)
class Callbacks:
    """The user's functions that a run calls. Any of them stops the run by returning False."""

    on_episode: Callable[[Episode], Any] | None = None
    on_update: Callable[[int, dict[str, float]], Any] | None = None
    on_eval: Callable[[int, dict[str, float]], Any] | None = None
    callback: Callable[[Live], Any] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            if not ((function := getattr(self, field.name)) is None or callable(function)):
                raise InputError(f"{field.name} must be a function, not {function!r:.80}.")


class Dispatcher:
    """Calls the callbacks. Rows are logged first, so that a callback that raises loses none."""

    def __init__(self, callbacks: Callbacks, history: History) -> None:
        self.callbacks, self._history = callbacks, history
        self._delivered = {name: len(table) for name, table in history.tables.items()}
        self.wants_stop = False

    def deliver(self) -> None:
        """Hand out the rows that are new."""
        callbacks = self.callbacks
        for name, function in (
            ("episodes", callbacks.on_episode),
            ("updates", callbacks.on_update),
            ("evals", callbacks.on_eval),
        ):
            table = self._history.tables[name]
            while function and (index := self._delivered[name]) < len(table):
                self._delivered[name] += 1
                row = table[index]
                step = row.pop("step")
                arguments: Any = (EpisodeLog(table)[index],) if name == "episodes" else (step, row)
                self.call(function, step, *arguments)

    def call(self, function: Callable[..., Any], step: int, *arguments: Any) -> None:
        """Call one of them, and note if it asks to stop."""
        try:
            answer = function(*arguments)
        except Exception as error:
            blame_user(error, f"Raised in a callback at step {step}.")
            raise
        self.wants_stop |= isinstance(answer, bool | np.bool_) and not answer
