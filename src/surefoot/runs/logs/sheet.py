"""Finding a log's header and rows in a file that a spreadsheet or pandas may have saved."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

_SEPARATORS = ",;\t| "
_MOST_LINES_ABOVE_THE_HEADER = 50
_FORMULA = r"(?='*(?:\s*[=+@-]|[\t\r]))"


class LogError(ValueError):
    """Why a log cannot be read, and what to do about it."""


@dataclass
class Sheet:
    """A file's cells, as text."""

    header: list[str]
    rows: dict[int, list[str]]  # By line number, without the empty ones.
    has_title: bool
    is_ended: bool  # Whether its last line has a line end.


def header_line(names: Sequence[str]) -> str:
    """A log's first line. A name that a spreadsheet would run as a formula gets an apostrophe."""
    return csv_line([re.sub(f"^{_FORMULA}", "'", name) for name in names]) + "\n"


def column_name(cell: str) -> str:
    """The name that a cell of the header stands for."""
    return re.sub(f"^'{_FORMULA}", "", cell)


def csv_line(cells: Sequence[str]) -> str:
    """Cells, quoted where they need it."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def find_header(
    text: str, required: Sequence[str], known: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The first line that has most of the `required` names: its number, separator and names.

    Names that differ from the `known` ones only in case or spaces are put right.
    """
    candidates: dict[Any, Any] = {}
    wanted, read_names = set(required), _name_reader(known)
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(text, separator), _MOST_LINES_ABOVE_THE_HEADER):
            header = read_names(cells)
            # A title may hold the word "step", so spaces count only where nothing else does.
            rank = len(wanted.intersection(header)), separator != " ", len(header) > 1, -line
            candidates.setdefault(rank, (line, separator, header))
    return candidates[max(candidates)]


def find_sheet(text: str, required: Sequence[str], known: Sequence[str]) -> Sheet:
    """The cells under the header that `find_header` finds."""
    header_at, separator, header = find_header(text, required, known)
    if missing := [name for name in required if name not in header]:
        lines = [cells for _, cells in _rows(text, ",")]
        if text.startswith('"') and {len(cells) for cells in lines} == {1}:  # All in one column.
            return find_sheet("".join(f"{cell}\n" for [cell] in lines), required, known)
        raise LogError(
            f"its header has no column '{missing[0]}'. It needs the columns {', '.join(required)}, "
            "with commas, semicolons or tabs between them. Put them back, and save it as CSV."
        )
    rows = dict(_rows(text, separator, is_strict=True))
    body = {line: cells for line, cells in rows.items() if line > header_at}
    return Sheet(
        header, body, has_title=min(rows) < header_at, is_ended=text.endswith(("\n", "\r"))
    )


def _name_reader(known: Sequence[str]) -> Callable[[Sequence[str]], list[str]]:
    def bare(name: str) -> str:
        return re.sub(r"^#|[\s_]", "", name).casefold()  # NumPy writes its header as a comment.

    exact, spellings = set(known), {bare(name): name for name in known}

    def read(cells: Sequence[str]) -> list[str]:
        names = [column_name(cell) for cell in cells]
        present = exact.intersection(names)
        meant = (spellings.get(bare(name)) for name in names)
        return [
            name if name in exact else own if own and own not in present else name.strip()
            for name, own in zip(names, meant, strict=True)
        ]

    return read


def _rows(text: str, separator: str, is_strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line that it starts on."""
    lines, line = io.StringIO(text, newline=""), 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise LogError(f"line {line} is not CSV ({error}). Look for a stray quote.") from None
