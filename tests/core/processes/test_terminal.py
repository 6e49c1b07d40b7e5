import logging
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.core.errors import printable
from surefoot.core.processes.terminal import say
from tests.tools.analysis.logs import write_run

HOSTILE = "\x1b[2J\x9b\r\x07\u202e\udce9"
SPELLED = r"\x1b[2J\x9b\r\x07\u202e\udce9"
needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Linux")  # noqa: PTH110


def test_what_a_terminal_would_obey_is_spelled_out_everywhere(capsys, caplog):
    assert printable("λ ± 1\tb\r\nc\n") == "λ ± 1\tb\r\nc\n"
    say(HOSTILE)
    logging.getLogger("surefoot").warning("%s", HOSTILE)
    assert capsys.readouterr().err == f"{SPELLED}\n"
    assert caplog.messages == [SPELLED]
    assert str(sf.InputError(HOSTILE)) == SPELLED


@pytest.mark.parametrize("flags", [[], ["--metric", "absent"], ["--metric", "absent", "--debug"]])
def test_a_stored_name_stays_text_in_results_and_errors(flags, tmp_path):
    run = write_run(tmp_path / "run", name="\x1b[2J", on="\x1b]0;title\x07")
    (run / "updates.csv").write_text("step,\x1b[2J\n1,1\n")
    result = CliRunner().invoke(app, ["compare", str(run), *flags], color=True)
    assert result.exit_code == 2 * bool(flags)
    assert "[2J" in result.output
    assert not {"\x1b", "\x07"} & set(result.output)


@needs_dev_full
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_a_result_that_cannot_be_written_is_one_message(redirection):
    command = ["sh", "-c", f'"$0" -m surefoot --version {redirection}', sys.executable]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot write the result to standard output")
    assert result.stderr.count("\n") == 1


@needs_dev_full
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_messages_that_cannot_be_written_end_nothing(redirection, tmp_path):
    script = """
import os, sys
from surefoot.core.processes.terminal import guarded_streams, say
say("from the library")
with guarded_streams(), open("log", "w"):
    print("from an env", file=sys.stderr, flush=True)
    assert not os.path.samefile("/dev/fd/2", "log")
    print("done")
"""
    command = ["sh", "-c", f'"$0" -c "$1" {redirection}', sys.executable, script]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "done\n")
