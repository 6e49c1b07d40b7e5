"""The one reader of logs: by name and by time, and then against the env's spaces."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from surefoot.core.config.logs_in_memory import find_log, is_label
from surefoot.core.errors import InputError, TableError
from surefoot.core.naming.paths import local_path
from surefoot.core.tables.csv_files import read_csv
from surefoot.core.tables.header import Header, bare
from surefoot.core.tables.sheet import Sheet
from surefoot.envs.names import Names
from surefoot.kit import Spaces
from surefoot.learning.datasets.tables.columns import Columns, find_columns
from surefoot.learning.datasets.tables.durations import fill_in_durations
from surefoot.learning.datasets.tables.linking import RowFlags, link
from surefoot.learning.datasets.tables.notes import describe_columns, describe_gaps, listed
from surefoot.learning.datasets.tables.remarks import find_remarks
from surefoot.learning.datasets.tables.sources import read_sheet
from surefoot.learning.datasets.tables.timeline import RowOrder, Timeline
from surefoot.learning.datasets.tables.times import TimeFinder
from surefoot.learning.datasets.tables.usual_names import PERHAPS_ENDS, known_stems
from surefoot.learning.datasets.tables.values import (
    ValueReader,
    Values,
    as_rows,
    has_gap,
    mask_within,
)
from surefoot.learning.datasets.tables.words import LogCells, names_as_numbers
from surefoot.learning.datasets.transitions import NO_ROW, Transitions, counted, first_forbidden
from surefoot.settings.data import DataSettings

logger = logging.getLogger("surefoot")
_MOST_GAPS, _FEW_ROWS = 0.25, 10
_MOST_NOTES = 10
# Last rows hold a payoff if this many have this share of the reward, and this many times their own.
_FEWEST_PAYOFFS, _PAYOFF_SHARE, _PAYOFF_RATIO = 5, 0.1, 3


def read_log(
    settings: DataSettings,
    spaces: Spaces,
    needs_rewards: bool,
    step_time: str | None = None,
    env_names: Names | None = None,
) -> Transitions:
    """The steps in the file, the DataFrame or the arrays that `settings` name."""
    name, names_given = str(settings.source), env_names or {}
    source = find_log(name) if is_label(name) else local_path(Path(name))

    def columns_of(names: list[str]) -> Columns:
        return find_columns(Header(names), settings, spaces, needs_rewards, step_time, names_given)

    def check_header(names: list[str]) -> list[int]:
        columns = columns_of(names)
        # A label may be a number, which has to keep its spelling.
        return [] if settings.labels else columns.of_reals(spaces)

    known = known_stems(settings, spaces, step_time, names_given)
    read_text = partial(read_csv, known=known, check_header=check_header, decimal=settings.decimal)
    try:
        sheet = read_sheet(source, known, read_text)
        return _Log(sheet, columns_of(sheet.names), settings, spaces).transitions()
    except TableError as error:
        raise InputError(f"Cannot use the data in {name}: {error}") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the data in {name}: {error.strerror or error}. Give a log's file, "
            "minari:ID, or a rule as file.py:function."
        ) from None


class _Log:
    """A log on its way to steps: its sheet, and the roles of its columns."""

    def __init__(
        self, sheet: Sheet, columns: Columns, settings: DataSettings, spaces: Spaces
    ) -> None:
        self._settings, self._spaces, self._notes = settings, spaces, list[str]()
        self._columns = columns
        if not len(sheet):
            raise TableError("it has no rows under its header.")
        if (is_remark := find_remarks(sheet, columns.episode, columns.of_numbers)).any():
            rows = listed(sheet.cells.index[is_remark])
            self._notes.append(f"Left out: totals, units or notes, in row {rows}.")
        self._sheet = sheet = sheet.without(is_remark)
        self._cells = LogCells(sheet, columns, settings, spaces)
        self._reader = ValueReader(sheet, self._cells)

    def transitions(self) -> Transitions:
        """Its steps, with notes on how they were read."""
        columns, spaces, reader = self._columns, self._spaces, self._reader
        actions = reader.of_space(columns.action, spaces.action.space, "action")
        actionless = np.all([np.isnan(leaf).all(1) for leaf in actions.values()], axis=0)
        rewards = self._rewards(actionless)
        terminated, ended = self._ends()
        order = self._order(ended | actionless)  # First, so that its memory is free again.
        self._check_no_end_is_missed(order)

        observations = reader.of_space(columns.observation, spaces.observation.space, "observation")
        has_slipped = self._sheet.cells.index.isin(self._sheet.short_rows) & ~actionless
        observed = ~has_gap(observations) & ~has_slipped
        complete = observed & ~has_gap(actions) & ~np.isnan(rewards)
        mask, joint_mask = map(self._mask, (columns.mask, columns.joint_mask))
        for given in (mask, joint_mask):
            if given is not None:
                complete &= ~np.isnan(given).any(1)
        mask = mask_within(observations, spaces) if mask is None else mask
        self._check_totals(actions)

        flags = RowFlags(observed, complete, actionless, terminated, ended)
        rows = as_rows(observations, mask, actions, rewards, spaces, joint_mask)
        data, gaps = link(rows, order, flags, self._settings.terminated is True)
        self._count_gaps(order, gaps, len(data))
        if mask is not None or joint_mask is not None:
            self._check_masks(data)
        if columns.next_observation:
            data = self._with_next_observations(data, observations, actions)
        elif columns.reward:
            self._check_no_payoff_is_lost(order, rewards)
        if columns.reward:
            self._note_unearned_rewards(np.setdiff1d(np.flatnonzero(actionless), gaps), rewards)
        for column in columns.duration:
            fill_in_durations(data, reader.column(column), self._sheet, column)
        notes = describe_columns(self._sheet.names, columns, order)
        return replace(data, notes=(*notes, *reader.notes[:_MOST_NOTES], *self._notes))

    def _rewards(self, actionless: np.ndarray) -> np.ndarray:
        """Each row's reward; zeros where none is needed, and no column has them all."""
        rewards = np.zeros(len(self._sheet), np.float32)
        for column in self._columns.reward:
            rewards[:] = self._reader.column(column)
        for column in self._columns.spare_reward:
            with suppress(TableError):  # A clone needs no rewards, so a faulty column is let be.
                spare = self._reader.column(column)
                if not np.isnan(spare[~actionless]).any():
                    rewards[:] = np.nan_to_num(spare)
        return rewards

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row terminated, and whether it ended in either way."""
        terminated, truncated, done = map(self._flag, ("terminated", "truncated", "done"))
        if "terminated" not in self._columns.flags and self._settings.terminated is not False:
            terminated = done & ~truncated
        return terminated, terminated | truncated | done

    def _flag(self, role: str) -> np.ndarray:
        """Whether each row has this flag. A blank is false."""
        sheet, column = self._sheet, self._columns.flags.get(role)
        if column is not None and bare(sheet.names[column]) in ("terminal", "timeout"):
            # An airport has terminals too.
            is_named = isinstance(getattr(self._settings, role), str)
            if not (is_named or self._holds_flags(column)):
                column = None
                del self._columns.flags[role]
        if column is None:
            return np.zeros(len(sheet), bool)
        values = self._cells.numbers(column)
        sheet.refuse((values != 0) & (values != 1) & ~np.isnan(values), column, "not 0 or 1.")
        return values == 1

    def _holds_flags(self, column: int) -> bool:
        return self._cells.holds_numbers(column, lambda value: value in (0, 1))

    def _check_no_end_is_missed(self, order: RowOrder) -> None:
        """Where nothing else parts the episodes, a flag such as `finished` may be meant to."""
        columns, names = self._columns, self._sheet.names
        is_parted = columns.episode or order.firsts.sum() > 1
        if columns.flags or is_parted or self._settings.terminated is not None:
            return
        doubtful, taken = set(map(bare, PERHAPS_ENDS)), columns.of_numbers
        half = len(order.rows) / 2
        for column, name in enumerate(names):
            if bare(name) not in doubtful or column in taken or not self._holds_flags(column):
                continue
            if 0 < np.sum(self._cells.numbers(column)[order.rows[:-1]] == 1) <= half:
                raise TableError(
                    f"{name!r} may mark the ends of episodes. If they were then over, set "
                    f"data.terminated={name}; if they were cut short, data.truncated={name}. "
                    "If it means something else, set data.terminated=false."
                )

    def _order(self, ends: np.ndarray) -> RowOrder:
        timeline = Timeline(self._sheet, self._columns, self._episodes(), ends)
        if self._settings.time is False:
            return timeline.as_filed()
        return TimeFinder(self._sheet, self._cells, self._columns, timeline).order()

    def _episodes(self) -> np.ndarray:
        """The number of each row's episode, or -1 where it names none."""
        episodes = np.cumsum(self._flag("start"))
        for column in self._columns.episode:
            numbers, retyped = names_as_numbers(self._sheet.cells[column])
            if retyped:
                self._notes.append(f"Taken as one name: {listed(retyped)}.")
            if 0 < np.count_nonzero(numbers >= 0) == numbers.max() + 1 <= len(numbers) / 2:
                # Merged cells name only their first row.
                numbers = np.maximum.accumulate(numbers)
            if episodes.any():  # Each pair of names is an episode.
                pairs, _ = pd.factorize(episodes * (numbers.max() + 1) + numbers, sort=True)
                numbers = np.where((numbers < 0) | (episodes < 0), -1, pairs)
            episodes = numbers
        return episodes

    def _count_gaps(self, order: RowOrder, gaps: np.ndarray, n_steps: int) -> None:
        """Say how many rows were left out, or refuse the log if they are too many."""
        sheet, columns = self._sheet, self._columns
        is_left_out = np.ones(len(sheet), bool)
        is_left_out[order.rows] = False
        is_left_out[gaps] = True
        if count := int(is_left_out.sum()):
            naming = [*columns.episode, *order.columns]
            where = describe_gaps(sheet, self._cells, columns.of_a_step, naming, is_left_out)
            if not n_steps or count > max(_MOST_GAPS * len(sheet), _FEW_ROWS):
                raise TableError(
                    f"{count:,} of its {len(sheet):,} rows have a gap, which is too many to leave "
                    f"out: {where}. Fill them in. If an empty cell means 0, write 0."
                )
            logger.warning(
                "Left out of the data: %s with a gap, where the episode is cut: %s.",
                counted(count, "row"),
                where,
            )
        if not n_steps:
            raise TableError("no row has an action.")
        if n_cuts := int(np.sum(order.cuts)):
            self._notes.append(
                f"Rows are missing in {counted(n_cuts, 'place')}, and the episode is cut there."
            )

    def _mask(self, columns: list[int]) -> np.ndarray | None:
        if not columns:
            return None
        return np.column_stack([self._reader.column(n).astype(np.float32) for n in columns])

    def _check_masks(self, data: Transitions) -> None:
        if (row := first_forbidden(data.rows, np.sort(data.here), self._spaces)) is not None:
            number = self._sheet.cells.index[row]
            raise TableError(f"row {number} has an action that its mask forbids.")

    def _check_totals(self, actions: Values) -> None:
        codec = self._spaces.action
        if not codec.shares:
            return
        if (misses := codec.shares.misses(actions[codec.real_entries[0].path])).any():
            raise TableError(
                f"row {self._sheet.cells.index[misses.argmax()]} has an action that does not add "
                f"up to actions.total, {codec.total:g}."
            )

    def _with_next_observations(
        self, data: Transitions, observations: Values, actions: Values
    ) -> Transitions:
        """`data`, with the logged next observations.

        One that the next row does not show gets a row of its own, and cuts the episode.
        """
        spaces, space = self._spaces, self._spaces.observation.space
        nexts = self._reader.of_space(self._columns.next_observation, space, "next observation")
        is_shown = data.there != NO_ROW
        for path, leaf in nexts.items():
            for ours, theirs in zip(leaf.T, observations[path].T, strict=True):
                is_shown &= np.isclose(ours[data.here], theirs[data.there], rtol=1e-5, atol=1e-6)
        is_new = ~is_shown & ~has_gap(nexts)[data.here]
        if not len(rows := data.here[is_new]):
            return data
        nexts, unused = ({path: leaf[rows] for path, leaf in x.items()} for x in (nexts, actions))
        rewards = np.zeros(len(rows), np.float32)
        more = as_rows(nexts, mask_within(nexts, spaces), unused, rewards, spaces)
        return replace(
            data,
            rows=data.rows.joined(more),
            there=np.where(is_new, len(self._sheet) + np.cumsum(is_new) - 1, data.there),
            first=data.first | np.append(False, is_new[:-1]),
            truncated=data.truncated | (is_new & ~data.terminated),
        )

    def _check_no_payoff_is_lost(self, order: RowOrder, rewards: np.ndarray) -> None:
        """With no end flags, last rows are cut; but one that is paid for ending was not cut."""
        has_flags = self._columns.flags.keys() - {"start"}
        if has_flags or self._settings.terminated is not None:
            return
        sizes, lasts = np.abs(rewards[order.rows]), order.lasts
        share = sizes[lasts].sum() / (sizes.sum() or 1)
        if lasts.sum() < _FEWEST_PAYOFFS or lasts.all() or share < _PAYOFF_SHARE:
            return
        if sizes[lasts].mean() > _PAYOFF_RATIO * sizes[~lasts].mean():
            raise TableError(
                f"its episodes' last rows hold {share:.0%} of the reward, and no column says how "
                "they ended. Set data.terminated=true if each episode was then over, or "
                "data.terminated=false if it was cut short, which leaves those rows out."
            )

    def _note_unearned_rewards(self, finals: np.ndarray, rewards: np.ndarray) -> None:
        """Say if final observations' rows still hold rewards: payoffs, repeats or totals."""
        if len(paid := finals[rewards[finals] != 0]):
            share = np.abs(rewards[paid]).sum() / np.abs(rewards).sum()
            self._notes.append(
                f"Left out: {share:.1%} of the reward, which stands beside no action, in row "
                f"{listed(self._sheet.cells.index[paid])}. If the last action earned it, add it "
                "to that action's row."
            )
