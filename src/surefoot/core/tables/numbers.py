"""Reading one cell as spreadsheets spell numbers: 1234.5, $1,234.5, 1234,5, 1.234,5 or 1 234,5."""

import re
import unicodedata
from collections.abc import Iterable

UNIT_SIGNS = re.compile(
    r"[%$€£¥₹₽₩₺₴₪]|\b(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN)\b"
)
_BLANK = re.compile(r"|nan|nat|n/?a|#n/a|<na>|null|none|[-–—?.]+|#[a-z/0]+[!?]")
_ORDINARY = re.compile(r"-?\d+(?:([.,])(?:\d\d?|\d{4,}))?", re.ASCII)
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


def read_number(cell: str, mark: str) -> float | None:
    """A cell's value, given the decimal mark, or None. A sign of a unit is passed over."""
    if (ordinary := _ORDINARY.fullmatch(cell)) and ordinary[1] in (None, mark):
        return float(cell.replace(",", "."))  # The commonest case, in a fifth of the time.
    if (text := tidy(cell)) == "-" and UNIT_SIGNS.search(cell):
        return 0.0  # A spreadsheet's format for accounts shows it as "$ -".
    if "e" in text:  # A number with an exponent has no thousands.
        text = re.sub("[.,]", mark, text)
    if not _PATTERNS[mark].fullmatch(text):
        return None
    return float(re.sub(_GROUP_MARKS[mark], "", text).replace(mark, "."))


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    return any(read_number(cell, mark) is not None for mark in _PATTERNS)


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds a word for that, a dash or a spreadsheet's error."""
    return _BLANK.fullmatch(cell.strip().lower()) is not None


def tidy(cell: str) -> str:
    """A cell in lower case, with a plain minus in front if it is negative, and no unit's sign."""
    text = re.sub(rf"\s*(?:{UNIT_SIGNS.pattern})\s*", "", unicodedata.normalize("NFKC", cell))
    text = text.strip().removeprefix("'").lower().replace("\N{MINUS SIGN}", "-")
    return _NEGATIVE.sub(r"-\1\2", text)


def decimal_evidence(cells: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """For each mark, a cell that proves it to be the decimal one, and a cell that is in doubt."""
    proofs, doubtful = dict[str, str](), dict[str, str]()
    for cell in cells:
        if ordinary := _ORDINARY.fullmatch(cell):
            marks = [ordinary[1]] if ordinary[1] else []
        else:
            values = {mark: read_number(cell, mark) for mark in _PATTERNS}
            marks = [mark for mark, value in values.items() if value is not None]
            if len(marks) > 1 and values["."] != values[","]:
                doubtful.setdefault("." if "." in cell else ",", cell)
        if len(marks) == 1:
            proofs.setdefault(marks[0], cell)
    return proofs, doubtful
