"""A log is read in order of time, or refused where time does not tell."""

import numpy as np
import pandas as pd
import pytest

import surefoot as sf
from tests.learning.datasets.reading import chain, log_of, moves, read, saved

DAYS = pd.date_range("2024-01-25", periods=24)
HOURS = pd.date_range("2024-03-30 20:00", periods=24, freq="h", tz="Europe/Berlin")
SHUFFLED = np.random.default_rng(0).permutation(24)
TIMES = {
    "step": {"step": range(24)},
    "a mark after the name": {"Step #": range(24)},
    "a unit after the name": {"Time (s)": np.arange(24) / 10},
    "ts": {"ts": 1_700_000_000 + 60 * np.arange(24)},
    "years": {"year": range(2000, 2024)},
    "as in a file's name": {"timestamp": DAYS.strftime("%Y%m%d_%H%M%S")},
    "japanese": {"date": [f"{day.year}年{day.month}月{day.day}日" for day in DAYS]},
    "iso": {"Timestamp": DAYS.strftime("%Y-%m-%dT08:00:00Z")},
    "clocks change": {"timestamp": HOURS},
    "day first": {"date": DAYS.strftime("%d/%m/%Y")},
    "month first": {"date": [f"{day.month}/{day.day}/24 1:05 PM" for day in DAYS]},
    "points": {"Datum": DAYS.strftime("%d.%m.%Y")},
    "month's name": {"date": DAYS.strftime("%b %d, %Y")},
    "digits": {"date": DAYS.strftime("%Y%m%d")},
    "unix": {"time": 1_700_000_000_000 + 1000 * np.arange(24) ** 2},
    "date and hour": {"date": HOURS.strftime("%Y-%m-%d"), "time": HOURS.strftime("%H:%M")},
    "calendar": {"month": DAYS.month, "day": DAYS.day},
    "weeks": {"date": pd.date_range("2023-11-01", periods=24, freq="W").strftime("%G-W%V")},
    "month and year": {"date": pd.date_range("2023-05", periods=24, freq="MS").strftime("%b-%y")},
    "day": {"day": range(24)},
    "months": {"date": pd.date_range("2023-01-01", periods=24, freq="MS")},
    "weekdays": {"date": pd.bdate_range("2024-01-01", periods=24)},
}


@pytest.mark.parametrize("name", TIMES)
def test_rows_in_any_order_are_put_in_order_of_time(name, tmp_path):
    log = log_of(24, **TIMES[name])
    for rows in (log, log[::-1], log.iloc[SHUFFLED]):
        assert moves(read(saved(rows, tmp_path))) == moves(read(rows)) == chain(range(24))


NIGHT = pd.date_range("2024-01-25 22:00", periods=24, freq="10min")
LONG_NIGHT = pd.date_range("2024-01-25 14:00", periods=24, freq="h")


@pytest.mark.parametrize("named", [{}, {"time": "time"}])
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), SHUFFLED])
def test_a_time_of_day_goes_on_past_midnight(rows, named):
    log = log_of(24, time=NIGHT.strftime("%H:%M")).iloc[rows]
    assert moves(read(log, **named)) == chain(range(24))


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize(
    "finer", [{"time": LONG_NIGHT.strftime("%H:%M")}, {"hour": LONG_NIGHT.hour}]
)
def test_a_night_shift_may_keep_the_date_on_which_it_began(finer, rows):
    log = log_of(24, date=DAYS[np.arange(24) // 16], **finer).iloc[rows]
    assert moves(read(log)) == chain(range(24))


def test_a_clock_that_runs_back_through_several_days_needs_their_dates():
    times = pd.date_range("2024-01-25 05:00", periods=48, freq="h").strftime("%H:%M")
    assert moves(read(log_of(48, time=times))) == chain(range(48))
    with pytest.raises(sf.InputError, match=r"time repeats.*data.time"):
        read(log_of(48, time=times)[::-1])


def test_data_time_names_any_other_column_or_none():
    log = log_of(24, visit=np.arange(24) ** 2).iloc[SHUFFLED]
    assert moves(read(log)) == chain(SHUFFLED)
    assert moves(read(log, time="visit")) == chain(range(24))
    assert moves(read(log.rename(columns={"visit": "step"}), time=False)) == chain(SHUFFLED)


@pytest.mark.parametrize(
    "columns",
    [
        {"time": np.random.default_rng(0).exponential(size=24)},
        {"day": (np.arange(24) + 3) % 7},
        {"week": np.arange(24) // 7, "day": np.arange(24) % 7},
        {"time": HOURS.strftime("%H:%M")},
        {"timestamp": [f"{(20 + n * n // 60) % 24}:{n * n % 60:02}" for n in range(24)]},
        {"T": 90 * 0.8 ** np.arange(24)},
        {"time": range(24, 0, -1), "timeouts": np.arange(24) == 23},
        {"time_left": range(24, 0, -1)},
        {"turn": [0, 1] * 12},
        {"month": DAYS.month},
        {"step": ["mix", "bake"] * 12},
        {"due": DAYS + pd.to_timedelta(SHUFFLED % 5, "D")},
        {"date": DAYS[np.arange(24) // 3], "episode": "north"},
    ],
)
def test_a_column_that_only_looks_like_time_leaves_the_order_alone(columns):
    assert moves(read(log_of(24, **columns))) == chain(range(24))


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize("others", [{}, {"done": [0, 1] * 3}])
def test_steps_may_start_again_with_each_episode(order, others):
    ends = dict.fromkeys([1, 3, 5], "end") if others else {}
    assert moves(read(log_of(6, step=[0, 1] * 3, **others)[order])) == {0: 1, 2: 3, 4: 5} | ends


def test_a_timestamp_orders_the_episodes_within_which_steps_count():
    log = log_of(24, step=[*range(12)] * 2, timestamp=HOURS).iloc[SHUFFLED]
    assert moves(read(log)) == chain(range(12), range(12, 24))


@pytest.mark.parametrize(
    "columns",
    [
        {"step": np.arange(24) // 2},
        {"date": DAYS[np.arange(24) // 2]},
        {"day": np.arange(24) // 2},
        {"step": range(24), "date": DAYS[np.arange(24) // 2]},
        {"step": np.arange(24) // 2, "timestamp": HOURS},
    ],
)
def test_interleaved_episodes_need_their_column_named(columns):
    log = log_of(24, store=["north", "south"] * 12, **columns)
    with pytest.raises(sf.InputError, match=r"time repeats.*data.episode, such as 'store'"):
        read(log)
    assert moves(read(log, episode="store")) == chain(range(0, 24, 2), range(1, 24, 2))


@pytest.mark.parametrize("others", [{}, {"step": range(24)}])
def test_so_do_stores_that_log_a_moment_apart(others):
    times = DAYS[np.arange(24) // 2] + pd.to_timedelta(SHUFFLED % 3 + np.arange(24) % 2 * 5, "min")
    log = log_of(24, store=["north", "south"] * 12, timestamp=times, **others)
    with pytest.raises(sf.InputError, match=r"each 'store'.*data.episode.*data.time=timestamp"):
        read(log)
    assert moves(read(log, episode="store")) == chain(range(0, 24, 2), range(1, 24, 2))
    assert moves(read(log, time="timestamp")) == chain(range(24))


def test_the_shifts_of_a_day_are_no_stores():
    times = DAYS[np.arange(24) // 3] + pd.to_timedelta([6, 14, 19] * 8, "h")
    assert read(log_of(24, shift=["early", "late", "night"] * 8, timestamp=times)).first[0]


@pytest.mark.parametrize("later", ["0h", "1h"])
def test_so_do_episodes_that_overlap_in_time(later):
    log = log_of(24, date=[*DAYS[:12], *DAYS[:12] + pd.Timedelta(later)])
    with pytest.raises(sf.InputError, match=r"time (repeats|runs back).*data.episode"):
        read(log)


def test_several_columns_may_tell_episodes_apart():
    log = log_of(8, store=[*"nnss"] * 2, item=[*"ab"] * 4, date=DAYS[np.arange(8) // 4])
    with pytest.raises(sf.InputError, match="such as 'item'"):
        read(log, episode="store")
    assert moves(read(log, episode=["store", "item"])) == {0: 4, 1: 5, 2: 6, 3: 7}


@pytest.mark.parametrize("name", ["step", "iso", "weekdays", "months"])
def test_a_missing_row_or_time_cuts_the_episode(name):
    log, (column,) = log_of(24, **TIMES[name]), TIMES[name]
    cut = chain(range(7), range(8, 24))
    assert moves(read(log.drop(7))) == cut
    assert moves(read(log.assign(**{column: log[column].where(log.index != 7)}))) == cut


def test_end_flags_on_first_rows_show_that_a_log_is_newest_first():
    log = log_of(4, episode=[0, 0, 1, 1], done=[0, 1, 0, 1])[::-1]
    assert moves(read(log)) == {0: 1, 1: "end", 2: 3, 3: "end"}


def test_dates_that_cannot_be_read_are_not_passed_over():
    with pytest.raises(sf.InputError, match=r"'2. März 2024' under 'date'.*data.time=false"):
        read(log_of(2, date=["2. März 2024", "1. März 2024"]))


def test_dates_that_fit_two_orders_are_refused():
    log = log_of(4, date=["03/01/2024", "01/02/2024", "09/04/2024", "02/07/2024"]).iloc[
        [0, 2, 3, 1]
    ]
    with pytest.raises(sf.InputError, match=r"the day or the month first.*data.time"):
        read(log)
