"""Writing a comparison to a file: a table, a figure or the report. Users' text stays text."""

import csv
import io
import math
import re

from surefoot.core.errors import one_line
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import as_cell, file_kind, write_file
from surefoot.tools.analysis.comparison import Comparison
from surefoot.tools.analysis.report import as_html
from surefoot.tools.analysis.wording import paper_rows

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # They would join a `\\` before them.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
_MARKDOWN = str.maketrans(
    {character: f"\\{character}" for character in "\\`*_[]|~$"}
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)


def as_csv(comparison: Comparison) -> str:
    """A row for each env and method, with the numbers unrounded in columns of their own."""
    rows, text = [cell.to_data() for cell in comparison.cells], io.StringIO()
    body = (map(_csv_cell, row.values()) for row in rows)
    csv.writer(text, lineterminator="\n").writerows([rows[0], *body])
    return text.getvalue()


def as_markdown(comparison: Comparison) -> str:
    """A pipe table, and a line that says what is in it."""
    head, *body = ([_escape(text, _MARKDOWN) for text in row] for row in paper_rows(comparison))
    rule = [":--"] + ["--:"] * len(comparison.methods)
    table = "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))
    return f"{table}\n{_escape(_caption(comparison), _MARKDOWN)}\n"


def as_latex(comparison: Comparison) -> str:
    """A `tabular` that needs no package."""
    head, *body = (
        " & ".join(_escape(text, _LATEX) for text in row) + r" \\" for row in paper_rows(comparison)
    )
    lines = [
        f"% {_escape(_caption(comparison), _LATEX)}",
        rf"\begin{{tabular}}{{l{'r' * len(comparison.methods)}}}",
        *(r"\hline", head, r"\hline"),
        *(re.sub(r"(?<=& )-(?=\d)", "$-$", line) for line in body),
        *(r"\hline", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"


WRITERS = {"html": as_html, "csv": as_csv, "md": as_markdown, "tex": as_latex}
KINDS = (*WRITERS, "pdf", "svg", "png")


def write_output(comparison: Comparison, path: PathLike) -> None:
    """Write the kind of file that the name's ending asks for."""
    if (kind := file_kind(path, KINDS)) in WRITERS:
        write_file(path, WRITERS[kind](comparison).encode(errors="replace"))
    else:
        from surefoot.tools.analysis.figures import draw_comparison  # It brings matplotlib.

        write_file(path, draw_comparison(comparison).to_bytes(kind))


def _caption(comparison: Comparison) -> str:
    return f"Mean ± standard error (seeds): {comparison.scoring.subject}."


def _escape(text: str, table: dict[int, str]) -> str:
    return one_line(text).translate(table)


def _csv_cell(value: str | float) -> str | float:
    if not isinstance(value, str):
        return "" if math.isnan(value) else value
    return as_cell(value)
