"""What any release stored still opens whole, acts as it did, and trains on."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from tests.fixtures.make import STEPS, STOP, play, steer
from tests.support import read_csv

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = [FIXTURES / f"format-{number}" for number in range(1, FORMAT + 1)]
# Another CPU, or another JAX, rounds otherwise.
CLOSE = {"rel": 2e-3, "abs": 1e-4}
QUICK_TO_RESUME = {
    "format-1": ("ppo-lstm", "trpo-compiled", "q-learning", "dqn-prioritized-compiled"),
    "format-2": ("ppo-lstm", "dqn-frames", "td3-gru", "ppo-agents-past-central"),
    # Today's format is resumed all through the tests.
    "format-3": ("ppo-lstm", "td3-gru"),
}


def expected(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


def is_quick_to_resume(folder, name):
    return name in QUICK_TO_RESUME[folder.name]


def names_code(stored):
    return "agents" in stored.name or "factory" in stored.name


def runs(is_quick=lambda folder, name: True):
    return [
        pytest.param(
            folder / name,
            facts,
            id=f"{folder.name}/{name}",
            marks=() if is_quick(folder, name) else pytest.mark.end_to_end,
        )
        for folder in FOLDERS
        for name, facts in expected(folder)["runs"].items()
    ]


@pytest.mark.parametrize(("stored", "facts"), runs())
def test_a_stored_policy_acts_as_it_did(stored, facts):
    for best, actions in ((False, facts["actions"]), (True, facts["best_actions"])):
        assert np.array(play(sf.load(stored, best=best))) == pytest.approx(
            np.array(actions), **CLOSE
        )


def assert_resumes_whole(stored, folder):
    """Stop it at once: all that its checkpoint held must be in the one that it then saves."""
    shutil.copytree(stored, folder)
    before = arrays_of(RunFolder(folder).checkpoints.load_newest())
    sf.resume(folder, trust=names_code(stored), progress=False, max_seconds=1e-9)
    (saved,) = RunFolder(folder).checkpoints.files()
    assert f'"format": {FORMAT}'.encode() in saved.read_bytes().replace(b"\\", b"")
    after = arrays_of(RunFolder(folder).checkpoints.load_newest())
    assert before.keys() == after.keys()
    for name, array in before.items():
        np.testing.assert_array_equal(after[name], array, err_msg=name)


def arrays_of(checkpoint):
    learned = [checkpoint["loop"], checkpoint["blocks"], checkpoint["evaluations"]["best"]]
    named = {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(learned)}
    # A collector's last row is scratch space.
    return {
        name: x[:-1] if "['collector']['arrays']" in name else x
        for name, x in named.items()
        if isinstance(x, np.ndarray)
    }


@pytest.mark.parametrize(("stored", "facts"), runs(is_quick_to_resume))
def test_a_stored_run_opens_whole_and_trains_on(stored, facts, tmp_path, caplog):
    assert_resumes_whole(stored, folder := tmp_path / "run")
    run = sf.resume(folder, trust=names_code(stored), progress=False, max_seconds=None)
    assert (run.resumed_from, run.stopped_by) == (facts["steps"], "steps")
    assert "afresh" not in caplog.text
    assert "edited" not in caplog.text
    for log in ("episodes.csv", "updates.csv", "evals.csv"):
        before = read_csv(stored / log)
        for old, new in zip(before, read_csv(folder / log)[: len(before)], strict=True):
            assert old.items() <= new.items()
    last, wanted = run.statistics[-1], facts["last_update"]
    assert (last["step"], last["updates"]) == (wanted["step"], wanted["updates"])
    assert np.isfinite([last[name] for name in wanted]).all()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_agent_goes_on_as_it_would_have(folder):
    agent, facts = sf.Agent.load(folder / "agent.safetensors"), expected(folder)["agent"]
    assert steer(agent, range(STOP, STEPS)) == facts["actions"]
    q_values = agent.policy.q_values(np.float32([0.5]))
    assert q_values.tolist() == pytest.approx(facts["q_values"], **CLOSE)
