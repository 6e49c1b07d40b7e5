"""Each fault is caused and found, and its remedy then gives a better policy."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.core.config.files import parse_assignments
from surefoot.training.diagnosis.faults import FAULTS as KINDS
from tests.support import train
from tests.training.diagnosis.faults import DQN, FAULTS, PPO, Endless, Pick


def settings_in(remedy):
    flags = remedy.removeprefix("Train again with ").split(". ")[0].removesuffix(".")
    return parse_assignments(shlex.split(flags)[1::2])


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_found_and_its_remedy_helps(kind):
    algorithm, env, steps, settings = FAULTS[kind]
    run = train(algorithm, env, steps, **settings)
    (finding,) = [each for each in sf.diagnose(run) if each.kind == kind]
    changed = {"steps": steps} | settings | settings_in(finding.remedy)
    fixed = train(algorithm, env, **changed)
    assert kind not in [each.kind for each in sf.diagnose(fixed)]
    assert sf.evaluate(fixed.policy, episodes=50, baseline=run.policy).baseline.low > 0


def test_every_kind_is_tested():
    assert KINDS.keys() - FAULTS.keys() == {"no-episodes"}
    (finding,) = sf.diagnose(train("ppo", Endless, 10_000, **PPO))
    assert finding.kind == "no-episodes"
    assert train("ppo", Endless, 10_000, **PPO | settings_in(finding.remedy)).episodes


@pytest.mark.parametrize(("algorithm", "settings"), [("ppo", PPO), ("dqn", DQN)])
@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_run_has_no_finding(algorithm, settings, seed):
    assert sf.diagnose(train(algorithm, Pick, 10_000, seed=seed, **settings)) == []


def test_fading_exploration_is_not_taken_for_learning():
    assert (
        sf.diagnose(train("dqn", Pick, 10_000, **DQN | {"epsilon": {"start": 1, "end": 0}})) == []
    )


def test_a_run_that_learns_nothing_is_told_so():
    run = train("dqn", Pick, 4000, **DQN | {"learning_rate": 0.0, "epsilon": 1.0})
    assert [each.kind for each in sf.diagnose(run)] == ["no-progress"]


def test_training_ends_with_the_worst_finding_and_the_folder_gives_the_same(tmp_path, capsys):
    algorithm, env, steps, settings = FAULTS["observation-scale"]
    run = train(algorithm, env, steps, out=tmp_path, progress=True, **settings)
    worst, *_ = found = sf.diagnose(run)
    assert capsys.readouterr().err.splitlines()[-1].startswith(worst.message)
    printed = CliRunner().invoke(app, ["diagnose", str(tmp_path), "--json"]).stdout
    assert json.loads(printed) == {"findings": [vars(each) for each in found]}


def test_a_run_that_ended_in_nan_is_found_from_its_folder(tmp_path):
    with pytest.raises(sf.TrainingError, match="diverged"):
        train("ppo", Pick, 2000, out=tmp_path, **PPO | {"learning_rate": 1e30})
    assert sf.diagnose(tmp_path)[0].kind == "diverging-values"
