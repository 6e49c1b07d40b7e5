"""Every machine repeats the stored runs bit for bit, from their start and from midway.

After a change that is meant to alter them: `python -m tests.platforms.reference`.
"""

import json
import logging
import shutil

import pytest

import surefoot as sf
from surefoot.learning.compute.engines import tasks_on_jax
from tests.platforms.reference import DIGESTS, FOLDER, MIDWAY, RUNS, digests, start
from tests.support import Wander, stop_after, tiny_ppo

EXPECTED = json.loads(DIGESTS.read_text("utf-8"))


def as_if_from_another_machine(run):
    meta = json.loads((run / "meta.json").read_text("utf-8"))
    meta["hardware"] |= {"cpu": "Another", "threads": 99, "system": "Another"}
    meta["versions"] = {"python": "3.11.0"}
    (run / "meta.json").write_text(json.dumps(meta), "utf-8")
    return run


@pytest.mark.platform
@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_repeated_from_its_start(name, tmp_path):
    tasks_on_jax.clear()
    start(name, tmp_path / name)
    assert not tasks_on_jax
    assert digests(tmp_path / name) == EXPECTED[name]


@pytest.mark.platform
@pytest.mark.parametrize("name", RUNS)
def test_a_run_from_another_machine_resumes_to_the_same_end(name, tmp_path, caplog):
    run = as_if_from_another_machine(shutil.copytree(FOLDER / name, tmp_path / name))
    assert sf.resume(run, trust=True, progress=False).resumed_from == MIDWAY
    assert digests(run) == EXPECTED[name]
    assert [own.message for own in caplog.records if own.levelno >= logging.WARNING] == []


def test_a_run_on_jax_warns_on_another_machine(tmp_path, caplog):
    tiny_ppo(Wander, out=tmp_path / "run", engine="jax", on_episode=stop_after(3))
    sf.resume(as_if_from_another_machine(tmp_path / "run"), env=Wander, progress=False)
    assert "The platform has changed (python was 3.11.0" in caplog.text
    assert "cpu was Another" in caplog.text
