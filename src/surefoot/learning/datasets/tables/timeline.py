"""Putting a log's rows in order of time, episode by episode."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError
from surefoot.core.tables.dates import DAY
from surefoot.core.tables.header import bare
from surefoot.core.tables.sheet import Sheet
from surefoot.learning.datasets.tables.columns import Columns
from surefoot.learning.datasets.tables.usual_names import CALENDAR

REGULAR = 0.7  # The share of equal intervals from which a longer one means missing rows.
_MOSTLY = 0.8
_FEWEST_ROWS_TO_TELL = 10
_BRIEF = 0.1  # The share of all the time that rows logged together may take.
_MIDNIGHT_JUMP = 0.45  # Of a day. A clock that goes back further has passed midnight, or noon.


@dataclass(frozen=True)
class Time:
    """One reading of the columns that tell the time."""

    columns: tuple[int, ...]
    values: np.ndarray
    day: float = 1  # In the units of `values`.
    counts_steps: bool = False  # A count may start again with each episode.
    has_intervals: bool = True
    is_of_day: bool = False  # A time of day with no date, which starts again at midnight.


@dataclass(frozen=True)
class RowOrder:
    """The rows that have a place in time, in that order."""

    rows: np.ndarray
    firsts: np.ndarray  # Of an episode.
    columns: tuple[int, ...] = ()  # Those that gave the order.
    cuts: np.ndarray | bool = False  # Where rows are missing before this one.

    @property
    def starts(self) -> np.ndarray:
        """Which rows follow no other."""
        return self.firsts | self.cuts

    @property
    def lasts(self) -> np.ndarray:
        """Which rows end an episode."""
        return np.roll(self.firsts, -1)

    @property
    def follows_the_file(self) -> bool:
        """Whether each episode's rows came in this order, or in its reverse."""
        moves = np.diff(self.rows)[~self.starts[1:]]
        return bool((moves > 0).all() or (moves < 0).all())


class Timeline:
    """A log's rows by episode, to be ordered by a `Time` that neither repeats nor runs back."""

    def __init__(
        self, sheet: Sheet, columns: Columns, episodes: np.ndarray, ends: np.ndarray
    ) -> None:
        """`episodes` numbers each row's, with -1 for none. `ends` marks rows known to end one."""
        self._sheet, self._columns, self._episodes, self._ends = sheet, columns, episodes, ends
        self._as_filed = self._by_episode(np.flatnonzero(episodes >= 0))

    def as_filed(self) -> RowOrder:
        """The rows in the order of the file."""
        return self._with_cuts(RowOrder(self._as_filed, self._changes_episode(self._as_filed)))

    def by_end_flags(self) -> RowOrder:
        """The file's order; or its reverse, if each episode's end is marked on its first row."""
        order = self.as_filed()
        if order.firsts.sum() < 2 or not self.ends_first(order):
            return order
        rows = self._by_episode(order.rows[::-1])
        return self._with_cuts(RowOrder(rows, self._changes_episode(rows)))

    def ends_first(self, order: RowOrder) -> bool:
        """Whether, in this order, every episode would end on its first row and none on its last."""
        ends, is_long = self._ends[order.rows], ~(order.firsts & order.lasts)
        firsts, lasts = ends[order.firsts & is_long], ends[order.lasts & is_long]
        return bool(len(firsts) and firsts.all() and not lasts.any())

    def by(self, readings: list[Time], rows: np.ndarray | None = None) -> RowOrder:
        """The rows in order of time, cut where some are missing.

        Of two `readings` of a date, it takes the one that puts the file in order, or has even
        steps.
        """
        rows = self.placed(readings[0], rows)
        if not len(rows):
            raise TableError("no row has both a time and an episode. Check data.time.")
        orders = [(time, self._arranged(time, rows)) for time in readings]
        orders = [pair for pair in orders if pair[1].follows_the_file] or orders
        orders = [(t, o) for t, o in orders if usual_interval(self.intervals(t, o.rows))] or orders
        (time, order), *others = sorted(orders, key=lambda pair: np.ptp(pair[0].values[rows]))
        if others and not np.array_equal(order.rows, others[0][1].rows):
            row = rows[np.argmax(readings[0].values[rows] != readings[1].values[rows])]
            raise TableError(
                f"{self._sheet.where(row, time.columns[0])}, which may have the day or the month "
                "first, and the order of the rows depends on it. Write dates as 2024-01-31, or "
                "name another column with data.time."
            )
        return self._with_cuts(self._with_gaps(order, time))

    def placed(self, time: Time, rows: np.ndarray | None = None) -> np.ndarray:
        """The rows that have a time and an episode, as they came."""
        rows = self._as_filed if rows is None else rows
        return rows[~np.isnan(time.values[rows])]

    def sorted(self, time: Time, rows: np.ndarray) -> np.ndarray:
        """`rows` by episode, and then by time."""
        return rows[np.lexsort((time.values[rows], self._episodes[rows]))]

    def intervals(self, time: Time, rows: np.ndarray) -> np.ndarray:
        """The time from each row to the next of its episode."""
        return np.diff(time.values[rows])[~self._changes_episode(rows)[1:]]

    def past_midnight(self, time: Time, dates: list[np.ndarray]) -> Time:
        """A time of day, with a day added where a night's rows have gone on past midnight.

        `dates` are the values of any coarser columns, which may give the whole night one date.
        """
        groups, values = [self._episodes, *dates], pd.Series(time.values)
        by_group = values.groupby(groups)
        moves = by_group.diff()
        is_jump = moves.abs() > _MIDNIGHT_JUMP * time.day
        forwards = (moves[~is_jump & (moves.abs() > 0)] > 0).mean()
        if forwards >= _MOSTLY or forwards <= 1 - _MOSTLY:
            is_newest_first = forwards < 0.5
            is_midnight = is_jump & (moves > 0 if is_newest_first else moves < 0)
            start = by_group.transform("last" if is_newest_first else "first")
            is_next_day = (values < start) & is_midnight.groupby(groups).transform("max").eq(True)
        elif dates or values.nunique() < 3:
            return time
        else:  # The rows are shuffled, so only a long rest shows when the night began.
            times = np.unique(values.dropna())
            rests = np.diff(times, prepend=times[-1] - time.day)
            is_next_day = (values < times[rests.argmax()]) & (rests.max() > 2 * rests[0])
        return replace(time, values=values.mask(is_next_day, values + time.day).to_numpy())

    def has_repeats(self, time: Time) -> bool:
        """Whether two rows of an episode share a time."""
        return not self.intervals(time, self.sorted(time, self.placed(time))).all()

    def refuse_if_interleaved(self, time: Time) -> None:
        """Refuse a log whose rows share a time, if a column such as `store` tells them apart."""
        if self.has_repeats(time) and self._telling_apart(time) is not None:
            raise self._repeats(time)

    def refuse_if_staggered(self, time: Time, order: RowOrder) -> None:
        """Refuse a log with no episodes in which each store logs a moment after the last."""
        intervals = np.diff(time.values[order.rows])
        if self._columns.episode or self._ends.any() or len(intervals) < _FEWEST_ROWS_TO_TELL:
            return
        is_long = intervals > intervals.mean()
        is_in_rounds = intervals[~is_long].sum() < _BRIEF * intervals.sum()
        if not is_in_rounds or is_long.sum() < _FEWEST_ROWS_TO_TELL / 2:
            return
        rounds = np.full(len(self._sheet), np.nan)
        rounds[order.rows] = np.append(0, np.cumsum(is_long))
        if (column := self._telling_apart(replace(time, values=rounds))) is not None:
            name = self._sheet.names[time.columns[0]]
            raise TableError(
                f"time nearly repeats, with one row for each {self._sheet.names[column]!r:.80}. "
                "If those are different episodes, name that column with data.episode. If the log "
                f"is one episode, set data.time={name}."
            )

    def _arranged(self, time: Time, rows: np.ndarray) -> RowOrder:
        """The file's order or its reverse, if time runs back only between episodes; or sorted."""
        fitting = []
        for candidate in (rows, self._by_episode(rows[::-1])):
            firsts, values = self._changes_episode(candidate), time.values[candidate]
            runs_back = np.append(False, np.diff(values) <= 0) & ~firsts
            may_start = np.append(False, self._ends[candidate][:-1])
            if time.counts_steps:
                may_start |= (values == values.min()) & (np.roll(values, 1) > values)
            if may_start[runs_back].all():
                fitting.append(RowOrder(candidate, firsts | runs_back, time.columns))
        if fitting:
            return min(fitting, key=lambda order: order.firsts.sum())
        in_order = self.sorted(time, rows)
        if self.has_repeats(time):
            # Within a named episode, a date may be too coarse to tell the rows apart.
            is_coarse = self._columns.episode and time.day == DAY and (in_order == rows).all()
            if not is_coarse or self._sheet.cells.duplicated().any():
                raise self._repeats(time)
            self.refuse_if_interleaved(time)
        elif not self._columns.episode:
            self._check_is_one_series(time, rows)
        return RowOrder(in_order, self._changes_episode(in_order), time.columns)

    def _check_is_one_series(self, time: Time, rows: np.ndarray) -> None:
        """Sorting would shuffle together the episodes of a file that has one after another."""
        values = time.values[rows]
        rises = np.diff(values) > 0
        has_runs = len(rows) >= _FEWEST_ROWS_TO_TELL and not 1 - _MOSTLY < rises.mean() < _MOSTLY
        is_shuffled_by_sorting = (abs(np.diff(values.argsort().argsort())) > 1).mean() > 0.5
        if has_runs and is_shuffled_by_sorting and not usual_interval(np.diff(np.sort(values))):
            row = rows[1 + np.argmax(rises != (rises.mean() > 0.5))]
            raise TableError(
                f"time runs back where {self._sheet.where(row, time.columns[0])}. If the log has "
                "several episodes, name their column with data.episode. If it has one, sort it."
            )

    def _repeats(self, time: Time) -> TableError:
        in_order = self.sorted(time, self.placed(time))
        is_repeat = (np.diff(time.values[in_order]) == 0) & ~self._changes_episode(in_order)[1:]
        earlier, row = in_order[is_repeat.argmax() :][:2]
        column = self._telling_apart(time)
        hint = "" if column is None else f", such as {self._sheet.names[column]!r:.80}"
        if column in self._columns.episode:
            hint = " (names that differ only in letter case count as one)"
        return TableError(
            f"time repeats: {self._sheet.where(row, time.columns[0])}, as has row "
            f"{self._sheet.cells.index[earlier]}. If they are of different episodes, name the "
            f"columns that tell them apart with data.episode{hint}. If not, name the columns that "
            "order them with data.time, or set data.time=false to keep the rows as they come."
        )

    def _telling_apart(self, time: Time) -> int | None:
        """An unused column that has about one value for each of the rows that share a time."""
        rows, sheet = self.placed(time), self._sheet
        keys = pd.DataFrame({"episode": self._episodes[rows], "time": time.values[rows]})
        most, taken = keys.value_counts().max(), {*self._columns.of_numbers, *time.columns}
        for column, cells in sheet.cells.items():
            if column not in taken and bare(sheet.names[column]) not in (*CALENDAR, "weekday"):
                codes, distinct = pd.factorize(cells.iloc[rows])
                is_few = len(distinct) <= min(2 * most, len(rows) / 2)
                if is_few and not keys.assign(name=codes).duplicated().any():
                    return column
        return None

    def _with_gaps(self, order: RowOrder, time: Time) -> RowOrder:
        """`order`, cut where a regular time skips; but not where it does so each weekend."""
        values, follows = time.values[order.rows], ~order.firsts[1:]
        intervals = np.diff(values)
        usual = usual_interval(intervals[follows]) if time.has_intervals else None
        if time.counts_steps and usual is None and 1 in intervals[follows]:
            is_shared = len(np.unique(values)) == len(values) and order.firsts.sum() > 1
            usual = None if is_shared else 1  # One count may run through all the episodes.
        if usual is None:
            return order
        is_gap = follows & (intervals > 1.5 * usual)
        if not time.counts_steps:
            period = time.day if usual < time.day else 7 * time.day
            phases = np.round(values[:-1] % period / usual)
            by_phase = pd.Series(is_gap).where(follows).astype(float).groupby(phases)
            is_habit = (by_phase.transform("mean") >= _MOSTLY) & (by_phase.transform("sum") > 1)
            is_gap &= ~is_habit.to_numpy()
        return replace(order, cuts=np.append(False, is_gap))

    def _with_cuts(self, order: RowOrder) -> RowOrder:
        """`order`, cut at each row that has no episode or time, if the file shows where it lay."""
        size, episodes = len(self._sheet), self._episodes
        if len(order.rows) == size or not len(order.rows) or not order.follows_the_file:
            return order
        lost = np.setdiff1d(np.arange(size), order.rows)
        places = episodes * size + np.arange(size)
        n_lost_before = np.searchsorted(np.sort(places[lost]), places[order.rows])
        if not order.columns:  # Otherwise time shows whose row it was.
            n_lost_before += np.searchsorted(lost[episodes[lost] < 0], order.rows)
        cuts = np.append(False, np.diff(n_lost_before) != 0) & ~order.firsts
        return replace(order, cuts=order.cuts | cuts)

    def _by_episode(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self._episodes[rows], kind="stable")]

    def _changes_episode(self, rows: np.ndarray) -> np.ndarray:
        return np.diff(self._episodes[rows], prepend=-1) != 0


def usual_interval(intervals: np.ndarray) -> float | None:
    """The interval that most rows keep, give or take a short month or a change of the clocks."""
    if not len(intervals) or (median := np.median(intervals)) <= 0:
        return None
    return float(median) if (abs(intervals - median) <= 0.15 * median).mean() >= REGULAR else None
