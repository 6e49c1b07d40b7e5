"""Lines of CSV as Surefoot writes them, with names that no spreadsheet runs as a formula."""

import csv
import io
import re
from collections.abc import Sequence

_FORMULA = r"(?='*(?:\s*[=+@-]|[\t\r]))"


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
