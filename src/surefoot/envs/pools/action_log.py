"""What it takes to bring a Python env back to where it was: its last reset, and the actions since.

Pickling an env seems to work, and silently loses the state of MuJoCo, Box2D and Atari.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.config.settings import parse_json_data
from surefoot.envs.arguments import Arguments
from surefoot.envs.spaces.nesting import assemble, leaves, pick
from surefoot.envs.wrappers.randomizing import randomized_in

LONGEST_EPISODE = 100_000


@dataclass(slots=True)
class ActionLog:
    """How one env's episode began, and the actions since."""

    first_seed: int  # What the env was seeded with, once.
    generators: dict[str, Any] | None = None  # Their states before this reset; None for the first.
    emulator: Any = None
    actions: list[Any] = field(default_factory=list)
    is_whole: bool = True
    # The attributes that a callback sets: as they were before the reset, and each change since,
    # by the number of actions before it.
    values: dict[str, Any] = field(default_factory=dict)
    changes: dict[int, dict[str, Any]] = field(default_factory=dict)

    def write(self, action: Any) -> None:
        """Note an action. An endless episode is given up on, so that memory stays flat."""
        if self.is_whole:
            self.actions.append(action)
            if len(self.actions) > LONGEST_EPISODE:
                self.actions, self.changes, self.is_whole = [], {}, False

    def to_data(self, space: gym.Space) -> dict[str, Any]:
        """The log as JSON data and arrays."""
        return {
            "first_seed": self.first_seed,
            "generators": parse_json_data(self.generators),
            "emulator": self.emulator and np.frombuffer(self.emulator.serialize(), np.uint8),
            "is_whole": self.is_whole,
            "values": Arguments(self.values).to_stored(),
            "changes": [[n, Arguments(own).to_stored()] for n, own in self.changes.items()],
            "actions": _columns(space, self.actions),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any], space: gym.Space) -> "ActionLog":
        """The inverse of `to_data`."""
        emulator = data["emulator"]
        if emulator is not None:
            from ale_py import ALEState

            emulator = ALEState(emulator.tobytes())
        actions = list(_actions(space, data["actions"]))
        values = Arguments.from_stored(data["values"])
        changes = {n: Arguments.from_stored(own) for n, own in data["changes"]}
        start = data["first_seed"], data["generators"], emulator
        return cls(*start, actions, data["is_whole"], values, changes)


class Randomness:
    """Where an env keeps its randomness: its NumPy generators, and an Atari emulator's state."""

    def __init__(self, env: gym.Env) -> None:
        """`env` has been reset once, so that its generators exist."""
        self._core = randomized_in(env) or env.unwrapped  # The former seeds each new env.
        self._emulator = getattr(self._core, "ale", None)
        self._names = [
            name for name, item in vars(self._core).items() if isinstance(item, np.random.Generator)
        ]

    def next_log(self, previous: ActionLog) -> ActionLog:
        """The log of the episode that the coming reset starts."""
        states = {}
        for name in self._names:
            states[name] = getattr(self._core, name).bit_generator.state
        emulator = self._emulator and self._emulator.cloneState(include_rng=True)
        return ActionLog(previous.first_seed, states, emulator)

    def rewind(self, log: ActionLog) -> None:
        """Make the coming reset start the episode of `log`."""
        for name, state in (log.generators or {}).items():
            if name in self._names:
                getattr(self._core, name).bit_generator.state = state
        if self._emulator is not None and log.emulator is not None:
            self._emulator.restoreState(log.emulator)


def private_copy(action: Any) -> Any:
    """A copy that an env which changes its action in place cannot reach."""
    if type(action) is int:
        return action
    return action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)


def _columns(space: gym.Space, actions: list[Any]) -> list[Any]:
    """An array for each leaf. For a choice of spaces: which came when, and each one's columns."""
    if isinstance(space, gym.spaces.OneOf):
        parts = ([own for i, own in actions if i == index] for index in range(len(space)))
        return [np.array([i for i, _ in actions], int), *map(_columns, space.spaces, parts)]
    return [
        np.array([pick(action, path) for action in actions], leaf.dtype)
        for path, leaf in leaves(space, "action")
    ]


def _actions(space: gym.Space, columns: list[Any]) -> Iterator[Any]:
    if isinstance(space, gym.spaces.OneOf):
        each = [*map(_actions, space.spaces, columns[1:])]
        yield from ((index, next(each[index])) for index in columns[0].tolist())
        return
    parts = list(leaves(space, "action"))
    for step in range(len(columns[0])):
        values = {
            path: int(column[step]) if isinstance(leaf, gym.spaces.Discrete) else column[step, ...]
            for (path, leaf), column in zip(parts, columns, strict=True)
        }
        yield assemble(space, values)
