import json
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.policy.policy import inside
from surefoot.tools.explaining import api, playing
from tests import games
from tests.support import surefoot, tiny_ppo

pytest.importorskip("sklearn")
NAMES = ["idle </script><b id=x>", "tar$get$ 'é'\n", "class"]


class Echo(gym.Env):
    """Pays for an action of 10 times the second number, less a little of the third."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Box(-1, 10, (1,))

    def __init__(self, password=None):
        self.shown = np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.observe(), {}

    def observe(self):
        self.shown[:] = self.np_random.random(3)  # The same array each time.
        return self.shown

    def step(self, action):
        reward, self.left = -abs(float(action[0]) - echo(self.shown, {})[0]), self.left - 1
        return self.observe(), reward, False, not self.left, {}


def echo(observation, info):
    return [10 * float(observation[1]) - float(observation[2])]


def idle(observation, info):
    return [5.0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has hardly moved from its rule, which sees the env beneath the wrapper."""
    settings = {"env.names": NAMES, "env.kwargs.password": "hunter2", "learning_rate": 1e-9}
    wrappers, folder = [{"type": "frame_stack", "size": 2}], tmp_path_factory.mktemp("run")
    return tiny_ppo(Echo, 50, improve=echo, wrappers=wrappers, out=folder, **settings)


@pytest.fixture(scope="module")
def explained(run):
    return sf.explain(run, baseline=idle, steps=3000)


def test_inputs_are_ranked_by_the_reward_lost(explained):
    first, second, last = explained.importance
    assert [first["name"], second["name"], last["name"]] == [NAMES[1], NAMES[2], NAMES[0]]
    # Two uniform draws lie a third apart on average.
    assert (first["drop"], second["drop"]) == pytest.approx((100 / 3, 10 / 3), rel=0.2)
    assert last["drop"] == pytest.approx(0, abs=0.01)


def test_the_rules_mean_is_what_its_file_earns(run, explained):
    rule = explained.rule
    assert set(rule) == {"file", "kind", "mean", "policy_mean"}
    assert rule["kind"] == "formula"
    assert rule["mean"] > -0.2
    again = sf.evaluate(run.policy, episodes=18, baseline=f"{rule['file']}:rule")
    assert (again.baseline.mean, again.mean) == (rule["mean"], rule["policy_mean"])
    assert "It keeps 100% of the policy's gain over the baseline." in explained.to_text()


def test_a_rule_that_keeps_little_is_called_so(explained):
    found = explained._measurements
    behind = replace(found.rule.played.baseline, difference=-0.7 * found.gain.mean)
    rule = replace(found.rule, played=replace(found.rule.played, baseline=behind))
    assert "It keeps little (30%)" in " ".join(replace(found, rule=rule).rule_in_words())


def test_the_page_keeps_names_as_text_and_holds_no_secret_or_path(run, explained):
    page = explained.page.read_text("utf-8")
    assert "idle &lt;/script&gt;&lt;b id=x&gt;" in page
    assert "Ahead of the baseline" in page
    assert "surefoot eval RUN --trust --trace episode.csv --seed" in page
    for text in (page, (run.folder / "explanation/rule.py").read_text("utf-8")):
        for private in ("hunter2", str(run.folder.parent), "tests.tools", "<b id", "</script>"):
            assert private not in text


def test_it_repeats_itself_and_overwrites_nothing(run, explained, tmp_path, monkeypatch):
    responses, as_html = [], api.as_html
    monkeypatch.setattr(api, "as_html", lambda *own: responses.extend(own[2]) or as_html(*own))
    (tmp_path / "explanation.html").write_text("mine")
    again = sf.explain(run.folder, Echo, out=tmp_path, baseline=idle, steps=3000, trust=True)
    assert (tmp_path / "explanation.html").read_text() == "mine"
    assert again.page.name == "explanation-2.html"
    assert again.page.read_bytes() == explained.page.read_bytes()
    slopes = [np.polyfit(own.values, own.policy, 1)[0] for own in responses]
    assert slopes == pytest.approx([10, -1, 0], abs=0.01)
    assert all((own.baseline == 5).all() for own in responses)


def test_refusals_name_their_cause(run, tmp_path, monkeypatch):
    class NoSimulator(Echo):
        step = gym.Env.step

    with pytest.raises(sf.InputError, match="no step"):
        sf.explain(run, NoSimulator)
    with pytest.raises(sf.InputError, match="no simulator is stored"):
        sf.explain(run.folder, trust=True)
    with pytest.raises(sf.InputError, match="trust"):
        sf.explain(run.folder, Echo)
    with pytest.raises(sf.InputError, match="Cannot write in"):
        sf.explain(run, out=run.folder / "config.json" / "here")
    monkeypatch.setitem(sys.modules, "sklearn.tree", None)
    with pytest.raises(sf.InputError, match=r"pip install .*\[explain\]"):
        sf.explain(run)


def test_a_slow_env_gets_fewer_episodes_or_is_refused(caplog):
    assert playing._episodes_within(None, length=100, seconds=0.01) == 2000
    assert not caplog.text
    assert playing._episodes_within(None, length=100, seconds=1) == 125
    assert "slow" in caplog.text
    with pytest.raises(sf.InputError, match="--steps"):
        playing._episodes_within(None, length=100, seconds=60)
    assert playing._episodes_within(5000, length=100, seconds=60) == 50


class Wide(Echo):
    """The same among 200 numbers that mean nothing."""

    observation_space = spaces.Box(0, 1, (203,))

    def observe(self):
        return np.r_[super().observe(), self.np_random.random(200)].astype(np.float32)


class Masked(gym.Env):
    """Pays for the allowed option with the largest number. Only a method gives the mask."""

    observation_space = spaces.Dict(
        values=spaces.Box(0, 1, (3,)), camera=spaces.Box(0, 255, (8, 8, 1), np.uint8)
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.shut = self.np_random.random(3, np.float32), self.np_random.integers(3)
        return {"values": self.values, "camera": np.zeros((8, 8, 1), np.uint8)}, {}

    def action_masks(self):
        return np.arange(3) != self.shut

    def step(self, action):
        assert action != self.shut
        return self.observation_space.sample(), float(self.values[action]), True, False, {}


def greatest(observation, info):
    return np.where(info["action_mask"], observation["values"], -1).argmax()


@pytest.mark.end_to_end
def test_the_one_input_that_matters_is_found_among_hundreds(tmp_path):
    run = tiny_ppo(Wide, 50, improve=echo, learning_rate=1e-9)
    result = sf.explain(run, out=tmp_path, steps=3000)
    names = [own["name"] for own in result.importance]
    assert names[:2] == ["observation.1", "observation.2"]
    assert "the other 183 inputs" in names
    assert result.rule["mean"] > -0.2


@pytest.mark.end_to_end
def test_an_image_and_a_mask_from_a_method(tmp_path):
    run = tiny_ppo(Masked, 50, improve=greatest, learning_rate=1e-9)
    result = sf.explain(run, out=tmp_path, steps=2000)
    assert result.importance[-1] == {"name": "camera", "drop": 0}
    assert "leaves out: camera" in result.to_text()
    assert result.rule["mean"] == pytest.approx(result.rule["policy_mean"], abs=0.02)


@pytest.mark.end_to_end
def test_a_game_is_played_against_the_baseline(tmp_path):
    run = tiny_ppo(games.Nim, 50)
    result = sf.explain(run, out=tmp_path, baseline=games.one_stick, steps=1000)
    assert [own["name"] for own in result.importance] == ["sticks"]
    assert result.rule["mean"] >= result.rule["policy_mean"]
    assert "wins" in result.to_text()


@pytest.mark.end_to_end
def test_the_command_explains_a_policy_with_a_memory(tmp_path):
    layers = {"hidden": None, "layers": [{"type": "gru", "size": 8}], "batch_size": 50}
    run = tiny_ppo("CartPole-v1", 50, out=tmp_path, **layers)
    assert inside(run.policy).bound.sequence_length > 1
    ended = surefoot("explain", tmp_path, "--steps", "2k", "--set", "env.names=[a,b,c,d]", "--json")
    data = json.loads(ended.stdout)
    assert set(data) == {"importance", "rule"}
    assert sorted(own["name"] for own in data["importance"]) == ["a", "b", "c", "d"]
    assert "has a memory" in (tmp_path / "explanation/explanation.html").read_text("utf-8")
