"""What any release stored still opens, and carries on as that release would have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import surefoot as sf
from tests.fixtures.make import STEPS, STOP, play, steer
from tests.support import read_csv

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = sorted(FIXTURES.glob("format-*"))
# Another CPU, or another JAX, rounds otherwise.
CLOSE = {"rel": 2e-3, "abs": 1e-4}
EACH_KIND_OF_STATE = (
    *("ppo-lstm", "ppo-workers", "trpo-compiled", "reinforce"),
    *("q-learning", "dqn-prioritized-compiled", "dqn-frames", "sac"),
)
QUICK_TODAY = ("ppo-lstm", "crossq", "ppo-agents-past-central")


def expected(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


def is_quick_to_resume(folder, name):
    """Today's format is resumed all through the tests, so a few of its runs are enough."""
    return name in (EACH_KIND_OF_STATE if folder != FOLDERS[-1] else QUICK_TODAY)


def runs(is_quick=lambda folder, name: True):
    return [
        pytest.param(
            folder / name,
            facts,
            id=f"{folder.name}/{name}",
            marks=() if is_quick(folder, name) else pytest.mark.exhaustive,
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


@pytest.mark.parametrize(("stored", "facts"), runs(is_quick_to_resume))
def test_a_stored_run_goes_on_as_it_would_have(stored, facts, tmp_path, caplog):
    folder = Path(shutil.copytree(stored, tmp_path / "run"))
    names_a_module = "agents" in stored.name
    assert sf.resume(folder, trust=names_a_module, progress=False).resumed_from == facts["steps"]
    assert "afresh" not in caplog.text
    for log in ("episodes.csv", "updates.csv", "evals.csv"):
        before = read_csv(stored / log)
        for old, new in zip(before, read_csv(folder / log)[: len(before)], strict=True):
            assert old.items() <= new.items()
    # The last losses depend on the optimiser, the replay, the normaliser and the envs alike.
    last = read_csv(folder / "updates.csv")[-1]
    wanted = facts["last_update"]
    assert {name: float(last[name]) for name in wanted} == pytest.approx(wanted, **CLOSE)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_agent_goes_on_as_it_would_have(folder):
    agent, facts = sf.Agent.load(folder / "agent.safetensors"), expected(folder)["agent"]
    assert steer(agent, range(STOP, STEPS)) == facts["actions"]
    q_values = agent.policy.q_values(np.float32([0.5]))
    assert q_values.tolist() == pytest.approx(facts["q_values"], **CLOSE)
