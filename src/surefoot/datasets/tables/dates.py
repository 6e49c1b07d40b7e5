"""Reading dates and times of day, however they are written, as seconds."""

import re
import warnings

import numpy as np
import pandas as pd

DAY = 86_400.0
_YEAR_LAST = re.compile(r"^(?:[^\W\d]+,? )?(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d),?")
_DATE_OR_TIME = re.compile(
    r"\d[./-]\d+[./-]\d|\d:\d\d|^\d{4}-\d\d$|\d\W+[^\W\d]{3,}\W+\d|^[^\W\d]{3,}\W.*\d{4}"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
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
    texts = [str(cell).strip() for cell in distinct.tolist()]
    texts = [f"1970-01-01 {text}" if _TIME_OF_DAY.match(text) else text for text in texts]
    found = [_YEAR_LAST.match(text) for text in texts]
    marks = {match[2] for match in found if match}
    # Nobody writes the month first with points.
    orders = [(1, 3), (3, 1)] if marks - {"."} else [(1, 3)]
    readings = [
        _parse(
            [
                _as_iso(match, *order) if match else text
                for match, text in zip(found, texts, strict=True)
            ]
        )
        for order in orders
    ]
    fewest = min(np.isnan(seconds).sum() for seconds in readings)
    return [np.append(own, np.nan)[codes] for own in readings if np.isnan(own).sum() == fewest]


def from_numbers(values: np.ndarray) -> np.ndarray | None:
    """Seconds, if numbers are dates: 20240131, or a Unix time in seconds or a fraction of them."""
    low, high = np.nanmin(values), np.nanmax(values)
    if low >= 1900_01_01 and high <= 2100_12_31:
        texts = pd.Series(values).map("{:.0f}".format)
        seconds = _seconds(pd.to_datetime(texts, format="%Y%m%d", errors="coerce", utc=True))
        return seconds if (np.isnan(seconds) == np.isnan(values)).all() else None
    return next((values / unit for unit in (1, 1e3, 1e6, 1e9) if 5e8 < low / unit < 5e9), None)


def _as_iso(match: re.Match[str], day: int, month: int) -> str:
    if int(match[month]) > 12:
        return ""
    year = int(match[4])
    if year < 100:
        year += 2000 if year < 69 else 1900
    return f"{year}-{match[month]:0>2}-{match[day]:0>2}{match.string[match.end() :]}"


def _parse(texts: list[str]) -> np.ndarray:
    """The slow parser gets only what the fast one cannot read."""
    cells = pd.Series(texts, dtype=object)
    seconds = _seconds(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True))
    rest = [row for row in np.flatnonzero(np.isnan(seconds)) if _DATE_OR_TIME.search(texts[row])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It guesses at the names of time zones.
        seconds[rest] = _seconds(
            pd.to_datetime(cells[rest], format="mixed", errors="coerce", utc=True)
        )
    return seconds


def _seconds(dates: pd.Series) -> np.ndarray:
    since = dates - pd.Timestamp(0, unit="s", tz="UTC")
    return since.dt.total_seconds().to_numpy(float, na_value=np.nan, copy=True)
