"""Measures from `info`: those that come only sometimes, nested ones, and misspelt ones."""

import json
import logging

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.envs.compatibility.info import lookalikes
from surefoot.policy.evaluation.results import standings_of
from surefoot.policy.evaluation.verdicts import verdicts
from tests.support import Corridor, read_csv, tiny_ppo


class Mill(Corridor):
    """Four steps. In every third episode, or never, the second step has a snag of size 2."""

    def __init__(self, has_snags=True):
        super().__init__(length=4)
        self.has_snags, self.number = has_snags, -1

    def reset(self, **arguments):
        self.number += 1
        return super().reset(**arguments)

    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"costs": {"wear": action}}
        if self.has_snags and self.number % 3 == 2:
            info |= {2: {"snag": 2.0, "dip": -2.0}, 4: {"is_success": True}}.get(self.position, {})
        return *outcome, info


class Opaque(gym.vector.SyncVectorEnv):
    pass


def rest(observation, info):
    return 0


def work(observation, info):
    return 1


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


@pytest.mark.parametrize("env", [Mill, lambda: Opaque([Mill] * 2)], ids=["single", "vector"])
@pytest.mark.parametrize(
    ("reduction", "snag", "dip"),
    [("sum", 2, -2), ("mean", 0.5, -0.5), ("max", 2, 0), ("min", 0, -2), ("last", 2, -2)],
)
def test_steps_and_episodes_without_the_event_count_as_zero(env, reduction, snag, dip):
    result = sf.evaluate(rest, env, 6, info={"snag": reduction, "dip": reduction})
    assert result.info == pytest.approx({"snag": snag / 3, "dip": dip / 3, "is_success": 1 / 3})


def test_a_run_logs_zeros_from_its_first_episode(tmp_path):
    evaluation = {"every": 50, "episodes": 2, "metric": "is_success"}
    run = tiny_ppo(Mill, limits={"snag": 1}, eval=evaluation, out=tmp_path)
    rows = read_csv(tmp_path / "episodes.csv")[:6]
    assert [(row["snag"], row["is_success"]) for row in rows] == [
        *[("0.0", "0.0")] * 4,
        *[("2.0", "1.0")] * 2,
    ]
    assert (run.evals[0]["snag"], run.evals[0]["is_success"]) == (0, 0)
    score = sf.compare(tmp_path, metric="snag", last=6).to_data()["table"][0]["mean"]
    assert score == pytest.approx(2 / 3)

    policy = sf.load(tmp_path)
    spared = sf.evaluate(policy, lambda: Mill(has_snags=False))
    assert spared.info == {"snag": 0, "is_success": 0}
    assert standings_of(spared)[0].is_met is True


def test_a_baseline_that_alone_has_the_event_is_compared_with_zero():
    class Risky(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"snag": 1} if action else {}

    found = sf.evaluate(rest, Risky, baseline=work, info={"snag": "sum"}).baseline.info["snag"]
    assert (found.mean, found.difference) == (2, -2)


@pytest.mark.parametrize("key", ["Wear", "waer", "wears", "war", "we_ar", "costs.wear"])
def test_a_slip_is_told_from_another_word(key):
    others = ("tear", "worn", "wear_rate", "cost")
    assert lookalikes(key, ("wear", *others)) == ("wear",)
    assert not lookalikes("fault_1", ("fault_2", "fault", "fault_1"))


@pytest.mark.parametrize(("one", "many"), [("crash", "crashes"), ("penalty", "penalties")])
def test_a_plural_is_a_slip(one, many):
    assert lookalikes(many, (one, "cost")) == (one,)


@pytest.mark.parametrize("times", [[4], [2], [2, 2]])
@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "last"])
def test_a_repeated_action_counts_each_of_its_steps(reduction, times):
    info = dict.fromkeys(["snag", "dip", "costs.wear"], reduction)
    wrappers = [{"type": "repeat_action", "times": own} for own in times]
    repeated = sf.evaluate(work, Mill, 6, info=info, wrappers=wrappers)
    assert repeated.lengths[0] < 4
    assert repeated.info == pytest.approx(sf.evaluate(work, Mill, 6, info=info).info)


def test_a_limit_sees_a_cost_in_the_middle_of_a_repeated_action():
    wrappers = [{"type": "repeat_action", "times": 4}]
    run = tiny_ppo(Mill, 512, limits={"snag": 0.01}, wrappers=wrappers)
    free = tiny_ppo(Mill, 512, limits={"snag": 100}, wrappers=wrappers)
    assert run.statistics[-1]["snag_multiplier"] > 5 * free.statistics[-1]["snag_multiplier"]


def test_a_misspelt_key_stops_the_run_early():
    steps = []

    def make():
        return Corridor(trouble=lambda env: steps.append(1))

    with pytest.raises(sf.InputError, match=r"limits names 'Cost'.*Did you mean 'cost'"):
        tiny_ppo(make, 10**7, limits={"Cost": 1})
    assert len(steps) < 10**5
    with pytest.raises(sf.InputError, match=r"log.info names 'wear'.*Did you mean 'costs.wear'"):
        sf.evaluate(rest, Mill, info={"wear": "sum"})
    assert sf.evaluate(rest, Corridor, info={"coast": "sum", "cost": "sum"}).info["coast"] == 0


def test_a_key_that_never_came_trains_and_is_never_met(tmp_path):
    run = tiny_ppo("tests.support:Corridor", limits={"snag": 1}, eval={"every": 50}, out=tmp_path)
    printed = json.loads(command("eval", tmp_path, "--trust", "--json").stdout)
    assert printed["limits"]["snag"]["met"] is None
    for subject in (run, tmp_path):
        assert sf.diagnose(subject)[0].kind == "unseen-measure"
    sf.compare(tmp_path, out=tmp_path / "report.html")
    assert "<td>never reported</td>" in (tmp_path / "report.html").read_text("utf-8")


def test_a_nested_key_is_named_with_dots_or_by_nesting(tmp_path):
    (tmp_path / "run.toml").write_text("[limits]\ncosts.wear = 1\n[log.info]\ncosts.wear = 'max'")
    by_flags = ["--set", "limits.costs.wear=1", "--set", "log.info.costs.wear=max"]
    for arguments in (by_flags, ["--config", tmp_path / "run.toml"]):
        config = json.loads(command("config", "ppo", *arguments, "--json").stdout)
        assert (config["limits"], config["log"]["info"]) == (
            {"costs.wear": 1},
            {"costs.wear": "max"},
        )
    assert sf.evaluate(work, Mill, info={"costs": {"wear": "sum"}}).info["costs.wear"] == 4


def test_the_compiled_loop_reads_a_nested_key():
    class Belt(sf.JaxEnv):
        observation_space, action_space = Corridor.observation_space, spaces.Discrete(2)
        max_episode_steps = 3

        def reset(self, key):
            return sf.JaxStep(0, jnp.zeros(1), info={"costs": {"wear": 0.0}})

        def step(self, state, action, key):
            return sf.JaxStep(0, jnp.zeros(1), 0.0, False, info={"costs": {"wear": 2.0}})

    run = tiny_ppo(Belt(), 50, log={"info": {"costs.wear": "sum"}})
    assert run.episodes[0].info == {"costs.wear": 6}
    with pytest.raises(sf.InputError, match=r"Did you mean 'costs\.wear'"):
        tiny_ppo(Belt(), 50, limits={"costs.waer": 1})


def test_the_metric_is_set_beside_the_baselines_and_gives_the_verdict(caplog):
    class Toll(Corridor):
        def step(self, action):
            observation, _, *flags, _ = super().step(action)
            is_rule = action == 7  # Outside the space, so that no policy can do as the rule does.
            return observation, 50.0 if is_rule else 1.0, *flags, {"toll": 4 if is_rule else 1}

    caplog.set_level(logging.INFO, "surefoot")
    evaluation = {"every": 50, "metric": "toll", "mode": "min"}
    run = tiny_ppo(Toll, baseline=lambda *_: 7, eval=evaluation, log={"info": {"toll": "sum"}})
    assert "reward 2 ± 0 (baseline 100), toll 2 (baseline 8)\n" in caplog.text
    first, second = verdicts(run.best_score)
    assert first.startswith("Ahead of the baseline: toll 2 against 8")
    assert second.startswith("  reward is lower: 2 against 100")
    assert "behind-baseline" not in [each.kind for each in sf.diagnose(run)]
    levels = [axes.lines[-1].get_ydata()[0] for axes in run.plot(metric=["eval", "toll"]).axes]
    assert np.array_equal(levels, [100, 8])


def test_a_metric_that_the_env_names_otherwise_stops_the_run():
    def make():
        return Corridor(trouble=lambda env: {"info": {"success": 1}})

    assert tiny_ppo(make).episodes[0].info == {}
    with pytest.raises(sf.InputError, match=r"eval.metric names 'is_success'.*mean 'success'"):
        tiny_ppo(make, eval={"every": 50, "metric": "is_success"})
