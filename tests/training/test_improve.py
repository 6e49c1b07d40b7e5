"""`improve`: a policy that starts as a rule, and is the best only once it has beaten that."""

import subprocess
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.core.errors import InputError
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from tests import support
from tests.games import Nim
from tests.support import TINY_DQN, TINY_PPO, assert_same_runs, stop_after

SETTINGS = {"ppo": TINY_PPO, "dqn": TINY_DQN, "sac": TINY_DQN, "td3": TINY_DQN}
JUDGED = {"eval": {"every": 10**6, "episodes": 5}}


def table(rows, columns=2):
    return spaces.Box(-500, 500, (rows, columns))


class Showing(gym.Env):
    """Shows random observations in large units. Its `info` has a random action, for `copying`."""

    def __init__(self, seen=None, actions=None, has_masks=False, total=None):
        self.seen, self.actions = seen or spaces.Box(-500, 500, (3,)), actions or spaces.Discrete(4)
        self.observation_space, self.action_space = self.seen, self.actions
        self.has_masks, self.total = has_masks, total

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show()

    def show(self):
        self.seen.seed(seed := int(self.np_random.integers(2**30)))
        self.actions.seed(seed)
        info = {"action": (action := self.actions.sample())}
        if self.total:
            action[0] = 0
            action *= self.total / action.sum()
        if self.has_masks:
            info["joint_mask"] = self.np_random.random(self.actions.nvec) < 0.5
            info["joint_mask"][tuple(action)] = True
        return self.seen.sample(), info

    def step(self, action):
        self.count += 1
        observation, info = self.show()
        return observation, 0.0, False, self.count == 6, info


def copying(observation, info):
    return info["action"]


class Dial(gym.Env):
    """Pays for an amount near the one that it shows."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def show(self):
        self.wanted = self.np_random.uniform(30, 70, 1).astype(np.float32)
        return self.wanted.copy()

    def step(self, action):
        reward, self.count = -abs(float(action[0] - self.wanted[0])), self.count + 1
        return self.show(), reward, False, self.count == 7, {}


def perfect(observation, info):
    return observation


def too_low(observation, info):
    return observation - 5


class Smoothing:
    """A rule with a memory."""

    def reset(self):
        self.level = 50.0

    def __call__(self, observation, info):
        self.level += (float(observation[0]) - self.level) / 2
        return [self.level]


def train(env, rule, steps=100, algorithm="ppo", **settings):
    settings = SETTINGS.get(algorithm, {}) | JUDGED | settings
    return support.train(algorithm, env, steps, improve=rule, **settings)


def the_rule_itself(algorithm, make, **settings):
    """The best policy of a run that is stopped before it has learned or evaluated anything."""
    return train(make, copying, 1000, algorithm, on_episode=stop_after(1), **settings).best_policy


ROWS, ORDERED = {"rows": True, "row_size": 4}, {"actions": {"ordered": True}}
TWO_TABLES = spaces.Dict(jobs=table(6), machines=table(3))
MIXED = spaces.Dict(
    what=spaces.MultiDiscrete([3, 5], start=[1, -2]), much=spaces.Box(-9, 300, (2,))
)
EVERY_HEAD = {
    "mixed": ("ppo", {"actions": MIXED}, {"mean_init": 0.5}),
    "quantities": (
        "ppo",
        {"seen": table(6), "actions": spaces.MultiDiscrete([9] * 6)},
        ORDERED | ROWS,
    ),
    "pointer": ("ppo", {"seen": table(6), "actions": spaces.Discrete(7)}, ROWS),
    "partners": ("ppo", {"seen": TWO_TABLES, "actions": spaces.MultiDiscrete([4] * 6)}, ROWS),
    "pair": (
        "ppo",
        {"seen": TWO_TABLES, "actions": spaces.MultiDiscrete([6, 3]), "has_masks": True},
        ROWS,
    ),
    "shares": (
        "ppo",
        {"seen": table(6), "actions": spaces.Box(0, 80, (6,)), "total": 80},
        ROWS | {"actions": {"total": 80}},
    ),
    "sequence": (
        "ppo",
        {"seen": spaces.Sequence(spaces.Box(0, 9, (2,)), stack=True)},
        {"max_rows": 64},
    ),
    "values": ("dqn", {}, {"dueling": True, "quantiles": 3}),
    "pair's values": ("dqn", {"seen": TWO_TABLES, "actions": spaces.MultiDiscrete([6, 3])}, ROWS),
    "sac": ("sac", {"seen": table(6), "actions": spaces.Box(0, 7, (6,))}, ROWS),
    "td3": ("td3", {"actions": spaces.Box(0, 300, (2,), np.int64)}, {}),
}


def maker(**arguments):
    return lambda: Showing(**arguments)


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", EVERY_HEAD)
def test_starts_as_exactly_the_rule(head):
    algorithm, arguments, settings = EVERY_HEAD[head]
    policy, env = the_rule_itself(algorithm, maker(**arguments), **settings), Showing(**arguments)

    for seed in range(20):
        observation, info = env.reset(seed=seed)
        action = policy.act(observation, info=info)
        np.testing.assert_equal(action, info["action"])
        assert action in env.action_space


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", ["quantities", "shares"])
def test_acts_on_other_numbers_of_rows(head):
    algorithm, arguments, settings = EVERY_HEAD[head]
    policy = the_rule_itself(algorithm, maker(**arguments), **settings)
    more = spaces.Box(0, 80, (11,)) if head == "shares" else spaces.MultiDiscrete([9] * 11)
    observation, info = Showing(**arguments | {"seen": table(11), "actions": more}).reset(seed=0)

    assert data_equivalence(policy.act(observation, info=info), info["action"], exact=True)
    assert (policy.act_batch([observation], info=[info])[0] == info["action"]).all()


@pytest.fixture(scope="module")
def improved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("improved") / "run"
    return train(Dial, too_low, 3000, out=folder, gamma=0.0, learning_rate=0.003)


def test_learns_to_beat_a_rule_that_is_its_baseline(improved):
    assert improved.best_policy.steps == 3000
    assert improved.best_score.baseline.mean == pytest.approx(-35)
    assert improved.best_score.mean > -15


def test_the_rule_stays_best_until_it_is_beaten_and_the_last_line_says_so(tmp_path, capsys):
    run = train(Dial, perfect, 500, out=tmp_path / "run", progress=True)

    latest = sf.load(tmp_path / "run" / "policy.safetensors", trust=True)
    assert sf.evaluate(latest, Dial).mean < 0
    for best in (run.policy, sf.load(tmp_path / "run", trust=True)):
        assert (best.steps, sf.evaluate(best, Dial).mean) == (0, 0)
    assert capsys.readouterr().err.splitlines()[-1].startswith("No policy beat the rule")


def test_a_lead_on_the_usual_episodes_alone_does_not_beat_the_rule():
    class Rigged(Dial):
        """Pays for leaving the rule on the first seeds that it gets, and charges on later ones."""

        seeds = set()

        def reset(self, *, seed=None, options=None):
            if len(self.seeds) < 7:
                self.seeds.add(seed)
            self.sign = -1 if seed in self.seeds else 1
            return super().reset(seed=seed)

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, self.sign * np.sign(reward), *rest

    run = train(Dial, perfect, 200, eval_env=Rigged)

    assert run.evals[-1]["mean"] == 7 > run.evals[-1]["baseline_mean"]
    assert run.best_policy.steps == 0


def test_another_baseline_does_not_lower_the_bar():
    run = train(Dial, perfect, 200, baseline=too_low)

    assert run.best_policy.steps == 0
    assert run.best_score.baseline.difference == pytest.approx(35)


def test_the_rule_sees_each_state_once_with_the_last_of_a_cut_episode():
    states = []

    def noting(observation, info):
        states.append(float(observation[0]))
        return observation

    train(Dial, noting, 100, eval={"every": 0, "final_episodes": 0})

    assert len(states) == len(set(states)) == 2 * (50 + 1 + 50 // 7)


def test_a_rule_may_fail_where_it_never_acts():
    class Ending(Dial):
        def step(self, action):
            *result, is_cut, _ = super().step(action)
            return *result, is_cut, {"is_over": is_cut}

    def rule(observation, info):
        assert not info.get("is_over")
        return observation

    assert train(Ending, rule).steps == 100


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.end_to_end)])
def test_resumes_exactly_with_a_rule_that_remembers(tmp_path, workers, caplog):
    settings = {"workers": workers, "eval": {"every": 100, "episodes": 5}}
    train(Dial, Smoothing(), 300, out=tmp_path / "whole", **settings)
    train(Dial, Smoothing(), 300, out=tmp_path / "cut", on_episode=stop_after(17), **settings)

    with pytest.raises(InputError, match="trust"):
        sf.resume(tmp_path / "cut", env=Dial)
    sf.resume(tmp_path / "cut", env=Dial, improve=Smoothing(), progress=False)

    assert "could not be restored" not in caplog.text
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_acting_keeps_a_memory_for_each_episode_and_row():
    policy = train(Dial, Smoothing(), on_episode=stop_after(1)).best_policy

    assert policy.act([70])[0] == 60
    policy.value([0])
    assert policy.act([70])[0] == 65
    policy.reset()
    assert policy.act([70])[0] == 60
    assert policy.act_batch([[70], [30]]).ravel().tolist() == [60, 40]
    assert policy.act_batch([[70], [30]], first=[False, True]).ravel().tolist() == [65, 40]


def test_takes_a_vector_envs_info():
    policy, envs = the_rule_itself("ppo", Showing), gym.vector.SyncVectorEnv([Showing] * 5)
    observations, info = envs.reset(seed=0)

    assert policy.act_batch(observations, info=info).tolist() == info["action"].tolist()
    with pytest.raises(KeyError, match="pass that to the policy as info="):
        policy.act(observations[0])


def test_a_stored_rule_runs_only_if_it_is_trusted_or_named(improved):
    with pytest.raises(InputError, match=r"name the rule .*too_low.*trust=True"):
        sf.load(improved.folder).act([50])
    with pytest.raises(InputError, match="trust=True"):
        sf.evaluate(sf.load(improved.folder), Dial)
    for given in ({"trust": True}, {"improve": too_low}):
        assert sf.load(improved.folder, **given).act([50]) == improved.policy.act([50])


def test_log_prob_is_a_density_in_the_envs_units(improved):
    amounts = np.linspace(30, 70, 201)
    densities = np.exp([improved.policy.log_prob([50], [amount]) for amount in amounts])

    assert densities.sum() * 0.2 == pytest.approx(1, abs=0.01)
    assert amounts[densities.argmax()] == pytest.approx(improved.policy.act([50])[0], abs=0.2)


def test_loading_carries_the_rule_over(improved):
    run = support.train("ppo", Dial, 50, load=improved.folder, trust=True, **JUDGED)

    assert run.best_policy.steps == run.steps
    assert run.best_score.baseline.mean == pytest.approx(-35)
    with pytest.raises(InputError, match="neither added nor dropped"):
        support.train("ppo", Dial, 50, load=improved.folder, improve=None)


def test_the_rule_reads_the_env_beneath_its_wrappers():
    run = train(Dial, perfect, wrappers=["scale"])
    policy = sf.Policy(run.best_policy._trained)

    assert (policy.steps, run.best_score.mean) == (0, 0)
    with pytest.raises(InputError, match="make_env"):
        policy.act([0.5])
    env = policy.make_env()
    observation, info = env.reset(seed=0)
    assert policy.act(observation, info=info) == env.unwrapped.wanted != observation


@pytest.mark.end_to_end
def test_a_limit_that_the_rule_breaks_comes_before_its_reward():
    class Metered(Dial):
        def step(self, action):
            return *super().step(action)[:4], {"used": float(action[0]), "hours": 2.0}

    settings = {"limits": {"used": 7 * 45}, "step_time": "hours", "learning_rate": 0.003}
    run = train(Metered, perfect, 3000, **settings)

    assert run.best_policy.steps == 3000
    assert run.best_score.baseline.info["used"].difference < 0


def test_the_command_line_takes_the_rule_again_in_place_of_trust(improved):
    command = ["eval", str(improved.folder), "--env", f"{__name__}:Dial", "--episodes", "2"]

    assert "--trust" in CliRunner().invoke(app, command).output
    named = CliRunner().invoke(app, [*command, "--set", f"improve={__name__}:too_low"])
    assert named.exit_code == 0, named.output


def test_a_jax_env_runs_on_the_host():
    run = train("CartPole-v1", lambda observation, info: int(observation[2] + observation[3] > 0))

    assert run.best_score.mean > 400


@pytest.mark.end_to_end
def test_exports_take_the_proposal_and_need_no_trust(improved, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    expected = improved.policy.act([50], info={PROPOSAL_KEY: [33]})[0]

    exported = sf.export(improved.folder, tmp_path / "policy.onnx")
    sf.export(improved.folder, tmp_path / "policy.c")

    assert [spec["name"] for spec in exported.inputs] == ["obs", "proposal"]
    feed = {"obs": np.float32([[50]]), "proposal": np.float32([[33]])}
    (action,) = runtime.InferenceSession(exported.file).run(None, feed)
    assert action[0, 0] == pytest.approx(expected, abs=1e-3)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "policy.c"\n'
        "int main(void) { static policy_state state; policy_output output;"
        "policy_input input = {.obs = {50}, .proposal = {33}}; policy_reset(&state);"
        'policy_act(&state, &input, &output); printf("%f", output.action[0]); }'
    )
    subprocess.run(["cc", "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(expected, abs=1e-3)


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", ["mixed", "quantities", "partners", "pair", "shares", "values"])
def test_every_head_exports(head, tmp_path):
    pytest.importorskip("onnxruntime")
    algorithm, arguments, settings = EVERY_HEAD[head]
    run = train(maker(**arguments), copying, 50, algorithm, **settings)

    for name in ("policy.onnx", "policy.c"):  # Writing the first checks it against the policy.
        inputs = sf.export(run, tmp_path / name).inputs
        assert any(spec["name"].startswith("proposal") for spec in inputs)


def forgetful(observation, info):
    return observation


forgetful.reset = lambda: None
MASKED = maker(actions=spaces.MultiDiscrete([6, 3]), has_masks=True)


@pytest.mark.parametrize(
    ("env", "rule", "settings", "words"),
    [
        (Dial, "random", {}, "a rule of your own"),
        (Dial, perfect, {"data": perfect}, "cannot go with data"),
        (Dial, perfect, {"eval": {"steps": 10}}, "whole episodes"),
        (Showing, copying, {"algorithm": "q-learning"}, "q-learning cannot improve"),
        (Dial, perfect, {"algorithm": "bc"}, "bc cannot improve"),
        (Nim, copying, {}, "improve is for envs of one agent"),
        ("CartPole-v1", copying, {"backend": "compiled"}, "run on the host"),
        (partial(gym.make_vec, "CartPole-v1", 2), copying, {}, "inside this vector env"),
        (Dial, perfect, {"wrappers": [{"repeat_action": {"times": 2}}]}, "repeat its actions"),
        (Dial, forgetful, {}, "Make the rule an object"),
        (Dial, lambda *_: [np.nan], {}, r"The rule gave \[nan\], which is no action"),
        (Showing, lambda *_: 4, {}, "The rule gave 4, which is no action"),
        (MASKED, lambda _, info: np.argwhere(~info["joint_mask"])[0], {}, "mask forbids"),
        (Dial, perfect, {"actions": {"total": 99}}, "that adds up to 99"),
    ],
)
def test_refuses_before_the_first_step(env, rule, settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        train(env, rule, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_error_in_the_rule_is_laid_at_its_door():
    with pytest.raises(ZeroDivisionError, match="Raised in the rule"):
        train(Dial, lambda *_: 1 / 0)


def test_a_policy_that_never_faced_its_rule_is_not_called_the_rule(capsys):
    unjudged = {"eval": {"every": 0, "final_episodes": 0}, "progress": True}
    support.train("ppo", Showing, 100, improve=copying, **TINY_PPO | unjudged)
    assert "its policy may be behind the rule" in " ".join(capsys.readouterr().err.split())
