"""Finding the columns that tell the time, and ordering a log by them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError
from surefoot.core.tables.cells import Cells
from surefoot.core.tables.dates import (
    DAY,
    from_numbers,
    holds_dates,
    holds_periods,
    read_dates,
    read_periods,
)
from surefoot.core.tables.header import Header, bare
from surefoot.core.tables.numbers import is_blank
from surefoot.core.tables.sheet import Sheet
from surefoot.learning.datasets.tables.columns import Columns
from surefoot.learning.datasets.tables.timeline import (
    REGULAR,
    RowOrder,
    Time,
    Timeline,
    usual_interval,
)
from surefoot.learning.datasets.tables.usual_names import (
    CALENDAR,
    CLOCKS,
    COUNTERS,
    PERHAPS_TIMES,
    WITHIN_A_DAY,
)

_NO_DATE = (
    "which is no date or time. Write it as 2024-01-31 18:00, or set data.time=false to keep the "
    "rows as they come."
)
_HOURS = 24
_LONGEST_CYCLE = 60  # Weekdays, hours, weeks and minutes all start again by then.


class TimeFinder:
    """The search for a log's time.

    A step, a timestamp or a date must order the log. Other columns may, if they run as time.
    """

    def __init__(self, sheet: Sheet, cells: Cells, columns: Columns, timeline: Timeline) -> None:
        self._sheet, self._cells, self._columns, self._timeline = sheet, cells, columns, timeline
        self._taken = {*columns.of_numbers, *columns.episode}
        is_repeat = pd.Series(sheet.names).duplicated()  # As after joining two tables by date.
        self._header = Header(pd.Series(sheet.names).mask(is_repeat, "").tolist())

    def order(self) -> RowOrder:
        """The rows' order, by the columns that `data.time` names or by those that are found."""
        timeline = self._timeline
        if self._columns.time:
            return timeline.by(self._readings(self._columns.time))
        step, clock = self._find(COUNTERS), self._clock()
        if step is not None:
            return self._by_step(step, clock)
        if clock:
            by_clock = timeline.by(clock)
            timeline.refuse_if_staggered(clock[0], by_clock)
            return by_clock
        for readings in self._candidates():
            order = timeline.by(readings) if self._runs_as_time(readings[0]) else None
            if order and not timeline.ends_first(order):  # As it would by a countdown.
                timeline.refuse_if_staggered(readings[0], order)
                return order
        return timeline.by_end_flags()

    def _by_step(self, step: int, clock: list[Time]) -> RowOrder:
        timeline, steps = self._timeline, self._readings([step])
        if not clock:
            return timeline.by(steps)
        try:
            order = timeline.by(steps)
        except TableError:  # The clock orders the episodes, and the steps count up within each.
            by_clock = timeline.by(clock)
            return replace(timeline.by(steps, by_clock.rows), columns=(*by_clock.columns, step))
        if order.firsts.sum() == 1:  # The steps may only number the rows.
            timeline.refuse_if_interleaved(clock[0])
            timeline.refuse_if_staggered(clock[0], order)
        return order

    def _find(self, names: Sequence[str]) -> int | None:
        """A column of one of these names that holds times, and has no other role."""
        column = self._header.first_of(names, self._taken)
        if column is None or (cells := self._sheet.cells[column]).nunique() < 2:
            return None
        if holds_dates(cells) or self._cells.holds_numbers(column) or holds_periods(cells):
            return column
        if names == CLOCKS and cells.astype(str).str.contains(r"\d").mean() > 0.5:
            self._sheet.refuse(cells.notna().to_numpy(), column, _NO_DATE)
        return None

    def _find_parts(self, names: Sequence[str]) -> list[int]:
        """The columns of these parts of a date. A `time` in plain numbers may be a duration."""
        found = {name: column for name in names if (column := self._find([name])) is not None}
        cells = self._sheet.cells
        return [
            column for name, column in found.items() if name != "time" or holds_dates(cells[column])
        ]

    def _clock(self) -> list[Time]:
        """The date, with the time of day where a date alone repeats."""
        if (column := self._find(CLOCKS)) is None:
            column = self._find(["time"])
            readings = [] if column is None else self._read(column)
            return [time for time in readings if time.day == DAY and not time.is_of_day]
        finer = self._find_parts(WITHIN_A_DAY)
        readings = self._read(column)
        if readings[0].is_of_day:
            return []
        is_coarse = finer and self._timeline.has_repeats(readings[0])
        return self._readings([column, *finer]) if is_coarse else readings

    def _candidates(self) -> Iterator[list[Time]]:
        """The readings of columns that may tell the time, or may be something else."""
        cells = self._sheet.cells
        calendar = self._find_parts(CALENDAR)
        single = [
            self._header.first_of(COUNTERS, self._columns.episode),  # Part of the observation.
            *(self._find([name]) for name in PERHAPS_TIMES),
            *(n for n in cells.columns if n not in self._taken and holds_dates(cells[n])),
        ]
        candidates = [[column] for column in dict.fromkeys(single) if column is not None]
        for columns in [calendar, *candidates] if len(calendar) > 1 else candidates:
            with suppress(TableError):
                yield self._readings(columns)

    def _runs_as_time(self, time: Time) -> bool:
        """Whether a column of a doubtful name moves as time does, and may order the log."""
        timeline = self._timeline
        intervals = timeline.intervals(time, timeline.placed(time))
        if np.isnan(time.values).mean() > 1 - REGULAR or len(intervals) < 2 or not intervals.any():
            return False
        if (intervals > 0).all():
            return True
        if (intervals < 0).all():  # So may a temperature fall.
            return time.day == DAY or not time.has_intervals or bool(usual_interval(-intervals))
        if (intervals >= 0).all() or (intervals <= 0).all():  # Several rows share each time.
            timeline.refuse_if_interleaved(time)
            return bool(time.day == DAY and intervals.min() < 0)
        if usual_interval(intervals) or usual_interval(-intervals):  # Now and then it runs back.
            if time.counts_steps or (time.has_intervals and not _is_cycle(time)):
                return True
            if time.is_of_day and np.median(intervals) < 0:  # As they come, they would run back.
                return True
            timeline.refuse_if_interleaved(time)
            return False
        in_order = timeline.intervals(time, timeline.sorted(time, timeline.placed(time)))
        return bool(in_order.all() and usual_interval(in_order))

    def _read(self, column: int) -> list[Time]:
        """A column as times: one reading, or two if a date's day or month may come first."""
        sheet, cells = self._sheet, self._sheet.cells[column]
        if holds_periods(cells) and not self._cells.holds_numbers(column):
            return [Time((column,), read_periods(cells), has_intervals=False)]
        if not holds_dates(cells):
            values = self._cells.numbers(column)
            sheet.refuse(np.isinf(values), column, "where a time is needed. Fix that cell.")
            if bare(sheet.names[column]) in map(bare, (*COUNTERS, "t")):
                return [Time((column,), values, counts_steps=True)]
            if bare(sheet.names[column]) == "hour" and not (values > _HOURS).any():
                return [Time((column,), values, _HOURS, is_of_day=True)]
            seconds = None if np.isnan(values).all() else from_numbers(values)
            return [Time((column,), values) if seconds is None else Time((column,), seconds, DAY)]
        readings = read_dates(cells)
        is_bad = np.isnan(readings[0]) & cells.notna().to_numpy()
        is_bad[is_bad] = [not is_blank(str(cell)) for cell in cells[is_bad]]
        sheet.refuse(is_bad, column, _NO_DATE)
        is_of_day = not (np.abs(readings[0]) > DAY).any()
        return [Time((column,), seconds, DAY, is_of_day=is_of_day) for seconds in readings]

    def _readings(self, columns: Sequence[int]) -> list[Time]:
        """Columns as one time, in which later columns order the rows that share the first's."""
        readings, *finer = map(self._read, columns)
        return [self._joined([time, *(part[0] for part in finer)]) for time in readings]

    def _joined(self, times: list[Time]) -> Time:
        keys: list[np.ndarray] = []
        for time in times:
            if time.is_of_day:
                time = self._timeline.past_midnight(time, keys)
            keys.append(time.values)
        if len(times) == 1:
            return time
        ranks = pd.Series(keys[0]).groupby(keys).ngroup().to_numpy(float, na_value=np.nan)
        return Time(tuple(part.columns[0] for part in times), ranks, has_intervals=False)


def _is_cycle(time: Time) -> bool:
    """Whether it may be a time of day, a weekday or the like."""
    return time.is_of_day or bool(np.nanmax(np.abs(time.values)) <= _LONGEST_CYCLE)
