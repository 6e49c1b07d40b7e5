"""A log that was saved again gives the same table, or a refusal that names the cause."""

import csv
import io
import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import surefoot as sf
from surefoot.runs.logs.reading import read_csv_log

HEADER = ["step", "episode", "reward", "length", "seconds", "cost"]
ROWS = [
    ["900", "1", "-1234.5", "900", "0.25", ""],
    ["2000", "2", "7.0", "1100", "1.234", "1e-07"],
    ["2048", "3", "0.125", "48", "2.5", "3.0"],
    ["3000", "4", "7.0", "952", "3.0", "inf"],
]
EXPECTED = [{n: float(cell) for n, cell in zip(HEADER, row, strict=True) if cell} for row in ROWS]


def saved(rows=(HEADER, *ROWS), separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def spelled(spell, **options):
    return saved([HEADER, *([cell and spell(cell) for cell in row] for row in ROWS)], **options)


def grouped(cell, marks=",."):
    text = f"{int(cell):,}" if cell.isdecimal() else f"{float(cell):,}"
    return text.translate(str.maketrans(",.", marks))


def with_column(name, cells, place=6):
    pairs = zip([HEADER, *ROWS], [name, *cells], strict=True)
    return saved([*row[:place], cell, *row[place:]] for row, cell in pairs)


def read(tmp_path, content, name="episodes"):
    file = tmp_path / f"{name}.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_csv_log(file)


CLEAN = saved()
FORMS = {
    "clean": CLEAN,
    "crlf": saved(end="\r\n"),
    "cr": saved(end="\r"),
    "doubled cr": saved(end="\r\r\n"),
    "no final newline": CLEAN[:-1],
    "no final newline, crlf": saved(end="\r\n")[:-2],
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": saved(separator="\t").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-be"),
    "semicolons": saved(separator=";"),
    "pipes": saved(separator="|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": spelled(lambda cell: cell.replace(".", ","), separator=";"),
    "quoted decimal commas": spelled(lambda cell: cell.replace(".", ",")),
    "thousands": spelled(grouped),
    "german thousands": spelled(lambda cell: grouped(cell, ".,"), separator=";"),
    "french thousands": spelled(lambda cell: grouped(cell, "\u202f,"), separator=";"),
    "minus signs": spelled(lambda cell: cell.replace("-", "\N{MINUS SIGN}")),
    "negatives in brackets": CLEAN.replace("-1234.5", "(1234.5)"),
    "an exponent left with its point": saved(separator=";").replace(".", ",").replace("1e", "1.0e"),
    "counts as floats": spelled(lambda cell: str(float(cell))),
    "numpy": "# " + spelled(lambda cell: f"{float(cell):.18e}"),
    "missing as a word": CLEAN.replace("0.25,", "0.25,NA"),
    "missing as an error": CLEAN.replace("0.25,", "0.25,#VALUE!"),
    "trailing blanks dropped": CLEAN.replace("0.25,", "0.25"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "all in one column": saved([line] for line in CLEAN.splitlines()),
    "empty rows": saved([[], HEADER, ROWS[0], [""] * 6, *ROWS[1:], [" "], []]),
    "a title": saved([["One step at a time"], [], HEADER, *ROWS]),
    "a separator hint": "sep=;\n" + saved(separator=";"),
    "a note between rows": saved([HEADER, *ROWS[:2], ["slower from here"], *ROWS[2:]]),
    "the header twice": saved([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "a labelled total": saved([HEADER, *ROWS, ["Total", "", "-1220.375", "3000", "", ""]]),
    "sorted by reward": saved([HEADER, *sorted(ROWS, key=lambda row: float(row[2]))]),
    "columns reversed": saved(row[::-1] for row in (HEADER, *ROWS)),
    "capitals": saved([[f" {name.title()} " for name in HEADER[:5]] + ["cost"], *ROWS]),
    "an index": with_column("", "0123", place=0),
    "an index read back": with_column("Unnamed: 0", "0123", place=0),
    "notes": with_column("note", ["", 'two\nlines, "quoted"', "", "x"], place=2),
    "notes in cp1252": with_column("né", ["é", "", "", ""]).encode("cp1252"),
    "a note without a heading": CLEAN.replace("3.0\n", "3.0,odd\n"),
    "a row being written": CLEAN + "3100,5,2.",
    "a number being written": CLEAN + "3100,5,2.0,100,3.5,1e-",
    "zeros from a power cut": CLEAN + "\0" * 9,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_rows(form, tmp_path):
    table = read(tmp_path, FORMS[form])
    assert (list(table.columns), list(table)) == (HEADER, EXPECTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("reward", "score"), "no column 'reward'"),
        (saved(ROWS), "no column 'step'"),
        (saved(zip(HEADER, *ROWS, strict=True)), "no column 'episode'"),
        (CLEAN.replace("0.125", "12-Jan"), "row 4 has '12-Jan' under 'reward'"),
        (CLEAN.replace("1e-07", "high"), "row 3 has 'high' under 'cost'"),
        (CLEAN.replace("2048", "2.05E+03"), "'2.05E+03' under 'step', which is rounded"),
        (CLEAN.replace("2048", ""), "row 4 has numbers but no step"),
        (CLEAN.replace(".", ","), "decimal commas"),
        (CLEAN.replace("0.125", '"0,125"'), "mixes decimal commas and points"),
        ('step,episode,reward,length,seconds\n9,1,"1,234",9,1\n', "decimals or thousands"),
        (CLEAN.replace("0.125,48,2.5,3.0", "48,2.5"), "row 4 has nothing under 'seconds'"),
        (CLEAN.replace("0.125", '"0.125'), "row 4 has a stray quote"),
        (saved([HEADER, *ROWS, ROWS[1]]), "two rows with episode 2"),
        (CLEAN.replace("2048", "1999"), "steps go down at episode 3"),
        (CLEAN + "7948,10,1,3000,7,\n", "the total of the others"),
        (CLEAN + "1987,2.5,1,750,2,\n", "not a whole number"),
        (with_column("reward", "1234"), "two columns called 'reward'"),
        (b"PK\x03\x04\x14\0", "workbook"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_ambiguous_is_refused_by_its_cause(content, cause, tmp_path):
    with pytest.raises(sf.InputError, match=r"episodes\.csv") as raised:
        read(tmp_path, content)
    assert cause in str(raised.value)


@pytest.mark.parametrize(("name", "header"), [("updates", "updates,step"), ("evals", None)])
def test_the_other_logs_are_put_back_in_order(name, header, tmp_path):
    header = header or "episodes,step,mean,median,std,min,max"
    rest = ",0" * (header.count(",") - 1)
    table = read(tmp_path, f"{header}\n3,30{rest}\n1,10{rest}\n2,20{rest}\n", name)
    assert list(table.column("step")) == [10, 20, 30]


def test_a_users_numbers_follow_their_rows_and_can_be_plotted(tmp_path):
    header, *rows = with_column("mine", ["007", "", "2.5", ""]).splitlines()
    table = read(tmp_path, "\n".join([header, *reversed(rows)]))
    assert [row.get("mine") for row in table] == [7, None, 2.5, None]


@pytest.mark.parametrize("is_edited", [False, True])
def test_numbers_come_back_to_the_bit_and_only_an_edit_needs_pandas(
    is_edited, tmp_path, monkeypatch
):
    losses = np.random.default_rng(0).normal(size=200).tolist()
    rows = [("step", "loss"), *enumerate(losses)]
    if not is_edited:
        monkeypatch.setitem(sys.modules, "surefoot.runs.logs.resaved", None)
    table = read(tmp_path, saved(rows, ";" if is_edited else ","), "updates")
    assert table.column("loss").tolist() == losses


def test_a_pending_file_has_the_newer_rows(tmp_path):
    (tmp_path / "episodes.pending.csv").write_text(CLEAN)
    assert list(read(tmp_path, saved([HEADER, ROWS[0]]))) == EXPECTED


@given(st.lists(st.tuples(st.integers(0, 150), st.sampled_from(list(',;\n\r"-.e0 x\0')))))
def test_any_damage_gives_ordered_rows_or_an_input_error(tmp_path_factory, edits):
    text = list(CLEAN)
    for place, character in edits:
        text[place % len(text)] = character
    try:
        table = read(tmp_path_factory.getbasetemp(), "".join(text))
    except sf.InputError:
        return
    numbers = [row["episode"] for row in table]
    assert numbers == sorted(set(numbers))
    assert all(map(math.isfinite, table.column("step")))
