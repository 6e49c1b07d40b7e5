"""A log's record is the truth, and writing its CSV file loses nothing that the user put in it."""

import pytest

from surefoot.runs import atomic
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs import writing
from surefoot.runs.logs.reading import read_csv_log
from surefoot.runs.logs.resuming import at_checkpoint
from surefoot.runs.logs.tables import Table
from surefoot.runs.logs.writing import LogWriter

CLEAN = "step,updates,loss\n10,1,0.123456\n20,2,0.5\n"
ROWS = [{"step": 10, "updates": 1, "loss": 0.123456}, {"step": 20, "updates": 2, "loss": 0.5}]
NEXT = {"step": 30, "updates": 3, "loss": 0.25}
CHECKPOINT = {"history": {"step": 25, "tables": {"updates": [2, 3]}}}
EDITS = {
    "rounded": CLEAN.replace("0.123456", "0.12"),
    "one digit": CLEAN.replace("0.5", "0.7"),
    "a row deleted": CLEAN.replace("10,1,0.123456\n", ""),
    "a column renamed": CLEAN.replace("loss", "error"),
    "notes": 'id,step,note,updates,loss\n007,20,"a, b",2,0.5\n1,10,,1,0.123456\n',
    "a title": "My best run\n" + CLEAN,
    "a total": CLEAN + "mean,1.5,0.31\n",
    "semicolons": "loss;step;updates\n0,5;20;2\n0,123456;10;1",
    "numbers": "step,updates,loss,mine\n10,1,0.123456,1.0\n20,2,0.5,2.0\n30,3,9.0,3.0\n",
    "no table at all": "PK",
}


def writer_of(folder, table, logged):
    return LogWriter(folder.record_file("updates"), folder.table_file("updates"), table, logged)


def log(folder, rows):
    table = Table(["step"])
    writer = writer_of(folder, table, table)
    for row in rows:
        table.append(row)
        writer.flush()
    return table, writer


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path)


@pytest.fixture
def file(folder):
    return folder.table_file("updates")


def go_on(folder):
    logged = folder.read_table("updates")
    table, exported = at_checkpoint(logged, folder.table_file("updates"), CHECKPOINT)
    writer = writer_of(folder, table, exported)
    writer.flush()
    table.append(NEXT)
    writer.flush(sync=True)


def copies(file):
    return [copy.read_text() for copy in sorted(file.parent.glob("*.edited-*"))]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_killed_log_goes_on_from_the_checkpoint(has_record, folder, file, caplog):
    log(folder, [*ROWS, NEXT | {"loss": 9.0, "later": 1.0}, {"step": 40, "updates": 4}])
    record = folder.record_file("updates")
    if has_record:
        record.write_bytes(record.read_bytes() + bytes(45))
        file.write_bytes(file.read_bytes()[:-3])
    else:
        record.unlink()
    go_on(folder)
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert list(folder.read_table("updates")) == [*ROWS, NEXT]
    assert not copies(file)
    assert not caplog.text


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_no_result_and_is_kept(edit, folder, file, caplog):
    log(folder, ROWS)
    file.write_text(EDITS[edit])
    assert list(folder.read_table("updates")) == ROWS
    go_on(folder)
    file.write_text(EDITS[edit] + "\n")
    go_on(folder)
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert copies(file) == [EDITS[edit], EDITS[edit] + "\n"]
    assert "kept as updates.edited-1.csv" in caplog.text


@pytest.mark.parametrize("edit", ["notes", "numbers", "a title", "a total", "semicolons"])
def test_a_run_with_no_record_is_read_from_its_edited_file_which_is_kept(edit, folder, file):
    file.write_text(EDITS[edit])
    go_on(folder)
    assert list(folder.read_table("updates").column("loss")) == [0.123456, 0.5, 0.25]
    assert copies(file) == [EDITS[edit]]


def test_rows_that_are_gone_for_good_are_never_missed_in_silence(folder, file, caplog):
    file.write_text(EDITS["a row deleted"] + "30,3,9.0\n")
    go_on(folder)
    assert "lost 1 rows of the 2" in caplog.text
    assert list(folder.read_table("updates")) == [ROWS[1], NEXT]


@pytest.mark.parametrize("edit", ["semicolons", "one digit"])
def test_an_edit_in_mid_run_is_kept(edit, folder, file):
    table, writer = log(folder, ROWS)
    file.write_text(EDITS[edit])
    table.append(NEXT | {"later": 1.0})
    writer.flush()
    assert list(read_csv_log(file)) == list(table)
    assert copies(file) == [EDITS[edit]]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "'=a", "'a", 'a,"b\r'])
def test_a_name_is_no_formula_and_reads_back_as_itself(name, folder, file):
    log(folder, [{"step": 1, name: 2.0}])
    assert file.read_text().removeprefix("step,").lstrip('"')[0] in "'a"
    assert list(folder.read_table("updates")) == [{"step": 1, name: 2.0}]


def test_rows_outlast_a_file_that_is_open_elsewhere(folder, file, monkeypatch, caplog):
    def refuse(path):
        if path == file:
            raise PermissionError(13, "The process cannot access the file")
        return atomic.open_to_append(path)

    table, writer = log(folder, ROWS)
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_PAUSES", (0, 0))
        patch.setattr(writing, "open_to_append", refuse)
        table.append(NEXT)
        writer.flush()
        writer.flush()
    assert caplog.text.count("open in another program") == 1
    assert (file.read_text(), len(folder.read_table("updates"))) == (CLEAN, 3)
    writer.flush(sync=True)
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert not copies(file)
