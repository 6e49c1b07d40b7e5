"""Reading numbers as spreadsheets spell them: 1234.5, 1,234.5, 1234,5, 1.234,5 or 1 234,5."""

import math
import re
import unicodedata
from collections.abc import Mapping

from surefoot.runs.logs.sheet import LogError

Cells = dict[int, str]  # One column, by line number.
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none"})
_SPACES = r"\s'\N{RIGHT SINGLE QUOTATION MARK}"
_GROUP_MARKS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:inf|infinity|(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]{{1,4}})?)"
    )
    for mark, group in _GROUP_MARKS.items()
}
_NEGATIVE = re.compile(r"^(?:\(([0-9][^()]*)\)|([0-9][^e]*)-)$")  # As accountants write it.
_SHORTENED = re.compile(r"[0-9][.,]([0-9]+)e\+?([0-9]{1,4})")


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().removeprefix("'").lower()
    return _NEGATIVE.sub(r"-\1\2", text.replace("\N{MINUS SIGN}", "-"))


def read_number(cell: str, mark: str) -> float | None:
    """A cell's value, given the decimal mark. NaN if it is blank, and None if it is text."""
    if (text := _tidy(cell)) in _MISSING:
        return math.nan
    if "e" in text:  # A number with an exponent has no thousands.
        text = re.sub("[.,]", mark, text)
    if not _PATTERNS[mark].fullmatch(text):
        return None
    return float(re.sub(_GROUP_MARKS[mark], "", text).replace(mark, "."))


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    text = _tidy(cell)
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds a word for that."""
    return _tidy(cell) in _MISSING


def decimal_mark(
    columns: Mapping[str, Cells], counts: frozenset[str], unit: str = "line", hint: str = ""
) -> str:
    """The one mark with which every cell is a number, and every cell of `counts` a whole one.

    `unit` is what the cells' numbers count, and `hint` another way to settle a doubt.
    """
    against: dict[str, str] = {}  # For each mark, the first cell that rules it out.
    doubtful = None
    for name, cells in columns.items():
        for line, cell in cells.items():
            if cell.isascii() and cell.isdecimal():
                continue
            where = f"{unit} {line} has {cell!r:.40} under '{name}'"
            values = {mark: read_number(cell, mark) for mark in _PATTERNS}
            if name in counts:
                _check_is_in_full(cell, where)
                values = {mark: _whole(value) for mark, value in values.items()}
            if all(value is None for value in values.values()):
                kind = "a whole number" if name in counts else "a number"
                raise LogError(f"{where}, which is not {kind}. Fix that cell, or delete the row.")
            against = {mark: where for mark, value in values.items() if value is None} | against
            if values["."] != values[","] and "," in cell:
                doubtful = doubtful or where
    if len(against) == len(_PATTERNS):
        raise LogError(
            f"it mixes decimal commas and points: {against['.']}, and {against[',']}. "
            "Import it again with the point as the decimal mark."
        )
    if doubtful and not against:
        raise LogError(
            f"{doubtful}, where the comma may mark decimals or thousands. "
            f"Save it with decimal points, and without separators for thousands. {hint}".strip()
        )
    return "," if "." in against else "."


def _whole(value: float | None) -> float | None:
    return value if value is not None and (math.isnan(value) or value.is_integer()) else None


def _check_is_in_full(cell: str, where: str) -> None:
    if match := _SHORTENED.fullmatch(_tidy(cell)):
        decimals, exponent = match.groups()
        if len(decimals) < int(exponent):
            raise LogError(f"{where}, which is rounded. Save that column with all its digits.")
