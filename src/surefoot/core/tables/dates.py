"""Reading dates and times of day, however they are written, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

DAY = 86_400.0
_WEEKDAY = re.compile(r"^[^\W\d]+[.,]? (?=\d+[./-]\d)")
_YEAR_LAST = re.compile(
    r"(?P<first>\d\d?)(?P<mark>[./-])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d),?"
)
_DAY_FIRST, _MONTH_FIRST = ("first", "second"), ("second", "first")
_PERIOD = re.compile(
    r"(?P<year>\d{4})?[ -]?(?P<word>[^\W\d]{1,2}|[Dd]ay|[Ww]eek|[Ss]tep) ?(?P<count>\d+)"
)
_EPOCH = "1970-01-01"
_DATE_OR_TIME = re.compile(
    r"""
    \d[./-]\d+[./-]\d  | ^\d{4}-\d\d$  | \d:\d\d  # 31/01/24, 2024-01, 9:30
    | \d\W+[^\W\d]{3,}\W+\d                       # 31 January 2024
    | ^[^\W\d]{3,}\W.*\d{4} | ^[^\W\d]{3}-\d\d$   # Jan 31, 2024 and Jan-24
    | ^\d{8}_\d{6}$ | ^\d{4}年                    # 20240131_093000, 2024年1月31日
    """,
    re.VERBOSE,
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
# Those that pandas does not guess.
_FORMS = (
    *("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "%b-%y"),
    *("%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y年%m月%d日"),
)
_SAMPLE = 100


def holds_dates(cells: pd.Series) -> bool:
    """Whether most of a column's cells are dates, or times of day."""
    if cells.dtype.kind in "Mm" or isinstance(cells.dtype, pd.PeriodDtype):
        return True
    if cells.dtype.kind != "O":
        return False
    texts = [str(cell).strip() for cell in cells.dropna().head(_SAMPLE)]
    dated = pd.Series([text for text in texts if _DATE_OR_TIME.search(text)], dtype=object)
    return bool(len(dated)) and np.isfinite(read_dates(dated)[0]).sum() > len(texts) / 2


def read_dates(cells: pd.Series) -> list[np.ndarray]:
    """The seconds of each row, with NaN for a cell that is no date.

    There are two readings where the day and the month could change places.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "m":
        return [cells.dt.total_seconds().to_numpy(float, na_value=np.nan)]
    if cells.dtype.kind == "M":
        return [_seconds(pd.to_datetime(cells, utc=True))]
    codes, distinct = pd.factorize(cells)
    texts = [_WEEKDAY.sub("", str(cell).strip()) for cell in distinct.tolist()]
    dates = [text.partition(" ")[0] for text in texts]
    found = {date: match for date in set(dates) if (match := _YEAR_LAST.fullmatch(date))}
    # A date with its year last has two readings, so it is read apart from the time after it.
    stand_ins = dict.fromkeys(found, _EPOCH)
    stand_ins |= {date: f"{_EPOCH} {date}" for date in set(dates) if _TIME_OF_DAY.match(date)}
    pairs = zip(dates, texts, strict=True)
    seconds = _parse([stand_ins.get(date, date) + text[len(date) :] for date, text in pairs])
    may_swap = any(match["mark"] != "." for match in found.values())  # Never so with points.
    readings = []
    for order in (_DAY_FIRST, _MONTH_FIRST) if may_swap else (_DAY_FIRST,):
        iso = [_as_iso(match, *order) for match in found.values()]
        days = dict(zip(found, _read_as(pd.Series(iso, dtype=object), "%Y-%m-%d"), strict=True))
        readings.append(seconds + np.array([days.get(date, 0.0) for date in dates]))
    fewest = min(np.isnan(seconds).sum() for seconds in readings)
    return [np.append(own, np.nan)[codes] for own in readings if np.isnan(own).sum() == fewest]


def holds_periods(cells: pd.Series) -> bool:
    """Whether a column numbers its rows as `Day 3`, `2024-W03` or `2024Q1` do."""
    texts = cells.dropna().head(_SAMPLE).astype(str) if cells.dtype.kind == "O" else []
    kinds = {(found := _PERIOD.fullmatch(text.strip())) and found["word"] for text in texts}
    return len(kinds) == 1 and None not in kinds


def read_periods(cells: pd.Series) -> np.ndarray:
    """Numbers in the order of such periods."""
    parts = cells.astype(object).str.strip().str.extract(f"^{_PERIOD.pattern}$")
    return (parts["year"].astype(float).fillna(0) * 1000 + parts["count"].astype(float)).to_numpy()


def from_numbers(values: np.ndarray) -> np.ndarray | None:
    """Seconds, if numbers are dates: 20240131, or a Unix time in seconds or a fraction of them."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low >= 1900_01_01 and high <= 2100_12_31:
        seconds = _read_as(pd.Series(values).map("{:.0f}".format), "%Y%m%d")
        return seconds if (np.isnan(seconds) == np.isnan(values)).all() else None
    return next((values / unit for unit in (1, 1e3, 1e6, 1e9) if 5e8 < low / unit < 5e9), None)


def _as_iso(match: re.Match[str], day: str, month: str) -> str:
    year = int(match["year"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    return f"{year}-{match[month]:0>2}-{match[day]:0>2}"


def _parse(texts: list[str]) -> np.ndarray:
    """Each text in seconds. The slow parser, `mixed`, gets only what the fast ones cannot read."""
    cells = pd.Series(texts, dtype=object)
    seconds = _read_as(cells, "ISO8601")
    rows = np.flatnonzero(np.isnan(seconds))
    left = cells[[row for row in rows if _DATE_OR_TIME.search(texts[row])]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It guesses at the names of time zones.
        guessed = guess_datetime_format(left.iloc[0]) if len(left) else None
        for form in filter(None, (*_FORMS, guessed, "mixed")):
            seconds[left.index] = _read_as(left, form)
            left = left[np.isnan(seconds[left.index])]
    return seconds


def _read_as(texts: pd.Series, form: str) -> np.ndarray:
    return _seconds(pd.to_datetime(texts, format=form, errors="coerce", utc=True))


def _seconds(dates: pd.Series) -> np.ndarray:
    since = dates - pd.Timestamp(0, unit="s", tz="UTC")
    return since.dt.total_seconds().to_numpy(float, na_value=np.nan, copy=True)
