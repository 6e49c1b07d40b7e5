"""Resuming and writing a log lose nothing that the user put in it."""

import pytest

from surefoot.runs import atomic
from surefoot.runs.logs import writing
from surefoot.runs.logs.reading import read_log
from surefoot.runs.logs.resuming import ResumedLog, describe_log, read_checked, read_to_resume
from surefoot.runs.logs.tables import Table
from surefoot.runs.logs.writing import LogFile

CLEAN = "step,updates,loss\n10,1,0.123456\n20,2,0.5\n"
NEXT = {"step": 30, "updates": 3, "loss": 0.25}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "updates.csv").write_text(CLEAN)
    return tmp_path / "updates.csv"


@pytest.fixture
def checkpoint(file):
    logs = {"updates": describe_log(read_log(file).table)}
    return {"history": {"step": 25, "tables": {"updates": [2, 3]}}, "logs": logs}


def go_on(file, checkpoint, text):
    file.write_text(text)
    log = read_to_resume(file, checkpoint)
    writer = LogFile(file, log)
    writer.flush()
    log.table.append(NEXT)
    writer.flush(sync=True)
    return log.table


def copies(file):
    return [copy.read_text() for copy in sorted(file.parent.glob("*.edited-*"))]


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "loss;step;updates\r0,5;20;2\r;;\r0,123456;10;1",
        CLEAN + "30,3,9.0\n40,4",
        "step,updates,loss,later\n10,1,0.123456,\n20,2,0.5,\n30,3,9.0,1.0\n",
    ],
)
def test_the_log_goes_on_from_the_checkpoint_as_a_clean_one(
    text, is_format_1, file, checkpoint, caplog
):
    go_on(file, checkpoint | ({"logs": {}} if is_format_1 else {}), text)
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert not copies(file)
    assert not caplog.text


def test_a_users_columns_stay_beside_their_rows_and_out_of_the_run(file, checkpoint):
    text = 'id,step,note,updates,loss\n007,20,"a, b",2,0.5\n1,10,,1,0.123456\n'
    table = go_on(file, checkpoint, text)
    assert list(table.columns) == ["step", "updates", "loss"]
    assert file.read_text().splitlines() == [
        "step,updates,loss,id,note",
        "10,1,0.123456,1,",
        '20,2,0.5,007,"a, b"',
        "30,3,0.25,,",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "My best run\n" + CLEAN,
        CLEAN + "mean,1.5,0.31\n",
        ",step,updates,loss\n0,10,1,0.123456\n1,20,2,0.5\n",
        CLEAN + "30,3,9.0,a note after the checkpoint\n",
    ],
)
def test_what_has_no_place_in_the_log_is_kept_in_a_copy(text, file, checkpoint, caplog):
    go_on(file, checkpoint, text)
    go_on(file, checkpoint, text + "\n")
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert copies(file) == [text, text + "\n"]
    assert "kept as updates.edited-1.csv" in caplog.text


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (CLEAN.replace("0.123456", "0.12"), "under 'loss' have been rounded or edited"),
        ("step,updates,loss\n10,1,0.5\n20,2,0.123456\n", "under 'loss'"),
        (CLEAN.replace("loss", "error"), "lost its column 'loss'"),
        (CLEAN.replace("10,1,0.123456\n", "") + "30,3,9.0\n", "lost 1 rows"),
        (CLEAN.replace("0.123456", "0.12345600000000001"), None),
    ],
)
def test_changed_numbers_are_never_used_in_silence(text, told, file, checkpoint, caplog):
    file.write_text(text)
    read_checked(file, checkpoint)
    assert told in caplog.text if told else not caplog.text
    assert list(go_on(file, checkpoint, text).column("step"))[-2:] == [20, 30]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "'=a", "'a", 'a,"b\r'])
def test_a_name_is_no_formula_and_reads_back_as_itself(name, file):
    table = Table(["step"])
    table.append({"step": 1, name: 2.0})
    LogFile(file, ResumedLog(table)).flush()
    assert file.read_text().removeprefix("step,").lstrip('"')[0] in "'a"
    assert list(read_log(file, ["step", name]).table) == [{"step": 1, name: 2.0}]


def test_a_log_saved_over_in_mid_run_is_kept_and_written_afresh(file, checkpoint):
    log = read_to_resume(file, checkpoint)
    writer = LogFile(file, log)
    writer.flush()
    file.write_text("step;updates;loss\n10;1;0,12\n")
    log.table.append(NEXT)
    writer.flush()
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert copies(file) == ["step;updates;loss\n10;1;0,12\n"]


@pytest.mark.parametrize("is_freed_in_time", [True, False])
def test_rows_outlast_a_log_that_is_open_elsewhere(
    is_freed_in_time, file, checkpoint, monkeypatch, caplog
):
    def refuse(path):
        raise PermissionError(13, "The process cannot access the file")

    log = read_to_resume(file, checkpoint)
    writer = LogFile(file, log)
    writer.flush()
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_PAUSES", (0, 0))
        patch.setattr(writing, "open_to_append", refuse)
        log.table.append(NEXT)
        writer.flush()
    assert caplog.text.count("open in another program") == 1
    assert (file.read_text(), len(read_log(file).table)) == (CLEAN, 3)
    (writer if is_freed_in_time else LogFile(file, ResumedLog(read_log(file).table))).flush(True)
    assert file.read_text() == CLEAN + "30,3,0.25\n"
    assert [own.name for own in file.parent.iterdir()] == ["updates.csv"]
