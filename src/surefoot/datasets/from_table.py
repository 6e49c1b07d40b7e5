"""From a table's numbers to transitions: checking each cell, and finding the episodes."""

from pathlib import Path
from typing import Any

import numpy as np

from surefoot.datasets.columns import wanted_columns
from surefoot.datasets.settings import DataSettings
from surefoot.datasets.table import Table, read_table
from surefoot.datasets.transitions import Rows, Transitions, first_forbidden
from surefoot.errors import InputError
from surefoot.kit import Action, Spaces
from surefoot.runs.logs.sheet import LogError
from surefoot.spaces.actions import BoxScale
from surefoot.spaces.arrays import Observation
from surefoot.spaces.observations import MASK_KEY, Part
from surefoot.spaces.wording import brief

_ROUNDING = 1e-3  # Of an action's range: how far past a bound a log may have rounded it.


def read_log(settings: DataSettings, spaces: Spaces, needs_rewards: bool) -> Transitions:
    """The steps in the CSV file that `settings` name."""
    path = Path(str(settings.source))
    try:
        wanted = wanted_columns(settings, spaces, needs_rewards)
        return _Log(read_table(path, wanted, settings.decimal), spaces).transitions(needs_rewards)
    except LogError as error:
        raise InputError(f"Cannot use the data in {path}: {error}") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the data in {path}: {error.strerror}. Give a CSV file, minari:ID, "
            "or a rule as file.py:function."
        ) from None


class _Log:
    def __init__(self, table: Table, spaces: Spaces) -> None:
        self._table, self._spaces, self._size = table, spaces, len(table.values)
        self._acts = ~np.isnan(self._cells(self._places("action"))).all(1)

    def _places(self, role: str, parts: list[Part] | None = None) -> list[int]:
        own = [(n, column) for n, column in enumerate(self._table.columns) if column.role == role]
        if parts is None:
            return [number for number, _ in own]
        return [number for part in parts for number, column in own if column.path == part.path]

    def _cells(self, places: list[int]) -> np.ndarray:
        """A view, where they lie side by side."""
        if places and places == list(range(places[0], places[-1] + 1)):
            return self._table.values[:, places[0] : places[-1] + 1]
        return self._table.values[:, places]

    def _numbers(self, places: list[int], may_be_final: bool = False) -> np.ndarray:
        cells = self._cells(places)
        if may_be_final:  # Nothing is chosen at a final observation.
            cells = np.where(self._acts[:, None], cells, 0)
        self._table.refuse(~np.isfinite(cells), places, "where a finite number is needed")
        return cells

    def _symbols(self, role: str, parts: list[Part]) -> np.ndarray:
        found = [np.zeros((self._size, 0), np.int32)]
        for part in parts:
            places, is_action = self._places(role, [part]), role == "action"
            counted = self._numbers(places, is_action) - part.starts
            counted[~self._acts & is_action] = 0
            is_bad = (counted % 1 != 0) | (counted < 0) | (counted >= part.options)
            self._table.refuse(is_bad, places, f"which is not in {brief(part.space)}")
            found.append(counted.astype(np.int32))
        return np.concatenate(found, axis=1)

    def _observations(self) -> Observation:
        codec, images = self._spaces.observation, []
        for part, image in zip(codec.image_parts, codec.images, strict=True):
            pixels = self._numbers(self._places("observation", [part]))
            planes = [image.to_planes(row.reshape(part.space.shape)) for row in pixels]
            images.append(np.array(planes, image.dtype))
        reals: Any = self._numbers(self._places("observation", codec.real_parts))
        symbols: Any = self._symbols("observation", codec.symbol_parts)
        return Observation(reals, symbols, tuple(images))  # type: ignore[arg-type]

    def _actions(self) -> Action:
        codec = self._spaces.action
        reals: Any = np.zeros((self._size, codec.n_reals), np.float32)
        for part in codec.real_parts:
            places, scale = self._places("action", [part]), BoxScale(part.space)
            cells = self._numbers(places, may_be_final=True)
            beyond = np.maximum(scale.low - cells, cells - scale.high)
            is_bad = (beyond > _ROUNDING * scale.half_range) & self._acts[:, None]
            reason = f"which is outside the action space, {brief(part.space)}"
            self._table.refuse(is_bad, places, reason)
            reals[:, part.columns] = scale.to_unit(cells)
        choices: Any = self._symbols("action", codec.choice_parts)
        return Action(choices, reals)

    def _masks(self) -> np.ndarray:
        columns, width = self._table.columns, self._spaces.action.mask_width
        held = [n for n in self._places("observation") if columns[n].path[:1] == (MASK_KEY,)]
        if len(places := self._places("mask") or held) != width or not width:
            return np.broadcast_to(True, (self._size, width))
        self._numbers(places, may_be_final=True)
        allowed = self._cells(places) != 0
        return allowed | ~allowed.any(1, keepdims=True)

    def _flag(self, role: str) -> np.ndarray:
        """A blank one is false."""
        cells = self._cells(places := self._places(role))
        self._table.refuse((cells != 0) & (cells != 1) & ~np.isnan(cells), places, "not 0 or 1")
        return (cells == 1).any(1) & self._acts

    def _order(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order of time, and which of those start an episode or follow a gap."""
        episodes, steps = self._places("episode"), self._places("step")
        episode = self._numbers(episodes)[:, 0] if episodes else np.zeros(self._size)
        step = self._numbers(steps)[:, 0] if steps else np.arange(self._size)
        order = np.lexsort((step, episode)) if episodes else np.arange(self._size)
        starts, gaps = np.append(True, np.diff(episode[order]) != 0), np.diff(step[order])
        if steps:
            is_twice = np.zeros((self._size, 1), bool)
            is_twice[order[1:], 0] = (gaps == 0) & ~starts[1:] & bool(episodes)
            reason = "as has an earlier row of its episode; each episode needs a name of its own"
            self._table.refuse(is_twice, steps, reason)
            starts[1:] |= gaps != gaps[gaps > 0].min(initial=np.inf)
        return order, starts

    def transitions(self, needs_rewards: bool) -> Transitions:
        table, rewards = self._table, self._places("reward")
        reward = self._numbers(rewards, True)[:, 0] if needs_rewards else np.zeros(self._size, "f")
        rows = Rows(self._observations(), self._masks(), self._actions(), reward)
        if not self._acts.any():
            raise LogError("no row has an action.")
        if (row := first_forbidden(rows, np.flatnonzero(self._acts), self._spaces)) is not None:
            raise LogError(f"row {table.row_numbers[row]} has an action that its mask forbids.")
        order, starts = self._order()
        acts, terminated = self._acts[order], self._flag("terminated")[order]
        ended = terminated | self._flag("truncated")[order]
        # After an end comes its final observation, or else the next episode.
        is_last = np.append(starts[1:], True) | np.append(False, ended[:-1])
        is_blank = np.zeros((self._size, 1), bool)
        is_blank[order, 0] = ~acts & ~is_last
        reason = "and only an episode's last row may lack an action"
        table.refuse(is_blank, self._places("action"), reason)
        starts[1:] |= ~acts[:-1] | (ended[:-1] & acts[1:])
        return Transitions.linked(rows, order, starts, acts, terminated)
