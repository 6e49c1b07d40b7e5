"""Each command's work is a function, whose result is data and shows in a notebook."""

import json

import gymnasium as gym
import pytest
from IPython.core.formatters import DisplayFormatter

import surefoot as sf
from tests.support import Corridor, Wander, tiny_ppo


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(result):
    json.dumps(result.to_data())
    forms, _ = DisplayFormatter().format(result)
    assert forms["text/plain"] == str(result) == result.to_text()
    return forms["text/html"]


def test_a_check_reports_a_fault_as_text():
    def trouble(env):
        raise RuntimeError("<b>broken</b>")

    assert sf.check(Corridor, 20, env_kwargs={"length": 4}).episodes == 5
    report = sf.check(lambda: Corridor(trouble=trouble))
    assert not report.ok and "cannot be trained" in shown(report)


def test_a_run_is_diagnosed_compared_and_exported(tmp_path):
    run = tiny_ppo(Wander, out="a", eval={"every": 50, "episodes": 2})
    assert "No problems" in shown(sf.diagnose(run)) and sf.diagnose(run) == []
    result = sf.compare({"<b>mine</b>": run}, out="table.csv")
    assert result.to_data()["groups"][0]["iqm"] == run.evals[-1]["mean"]
    assert "<td>&lt;b&gt;mine" in shown(result) and (tmp_path / "table.csv").exists()
    assert sf.compare(run, env=Wander, episodes=3).to_data()["table"][0]["seeds"] == 1
    texts = {sf.export(each, "p.c").file.read_text() for each in (run, run.policy, "a")}
    assert len(texts) == 1 and "Wrote p.c" in shown(sf.export(run, "p.c", best=True))
    with pytest.raises(sf.InputError, match="no policy"):
        sf.export(Wander, "p.c")


@pytest.mark.end_to_end
def test_a_factory_is_tuned_and_its_winner_trains():
    class Bandit(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 1, float(action), True, False, {}

    effort = {"trials": 6, "trial_seeds": 1, "final_seeds": 1, "progress": False}
    tuned = sf.tune("q-learning", Bandit, 100, space={"learning_rate": (0.0, 0.5)}, **effort)
    assert (tuned.best_params, tuned.fresh_score) == ({"algorithm.learning_rate": 0.5}, 1)
    assert "Best: trial" in shown(tuned)
    run = sf.train(env=Bandit, config=tuned.config, progress=False)
    assert (run.steps, run.config["algorithm"]["learning_rate"]) == (100, 0.5)
