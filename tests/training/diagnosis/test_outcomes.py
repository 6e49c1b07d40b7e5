"""Findings about how good a policy is, from logs that are written by hand."""

import numpy as np
import pytest

import surefoot as sf
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table
from surefoot.settings.resolving import resolve
from surefoot.training.diagnosis.findings import findings_of
from surefoot.training.diagnosis.logs import Logs
from surefoot.training.diagnosis.outcomes import doubts
from tests.support import Corridor, Wander, tiny_ppo

RISING = np.minimum(np.arange(100.0), 30) + np.arange(100) % 2


def logs(rewards=RISING, evals=({}, {}), settings=None, wear=0.0, **facts):
    """A run of one-step episodes that levels off at 30, as do its evaluations."""
    tables = {name: Table(columns) for name, columns in FIRST_COLUMNS.items()}
    for step, reward in enumerate(rewards, 1):
        row = {"step": step, "episode": step, "reward": reward, "length": 1, "wear": wear}
        tables["episodes"].append(row)
    for step, row in zip((80, 100), evals, strict=False):
        tables["evals"].append({"step": step, "mean": 30, "std": 1, "episodes": 10} | row)
    config = resolve("ppo", None, [{"steps": 100} | (settings or {})]).settings.to_data()
    return Logs(config, tables, None, **facts)


def kinds(run):
    return [finding.kind for finding in findings_of(run)]


def fresh(theirs, reach):
    ends = {"difference_low": 30 - theirs - reach, "difference_high": 30 - theirs + reach}
    return {"reward": 30, "baseline_reward": theirs} | ends


def test_a_healthy_run_has_neither_findings_nor_doubts():
    run = logs(best_score=fresh(20, 1))
    assert (kinds(run), [*doubts(run)]) == ([], [])


def test_a_policy_that_was_loaded_good_need_not_gain():
    run = logs(rewards=RISING[-2:].tolist() * 50, was_loaded=True)
    assert (kinds(run), [*doubts(run)]) == ([], [])


def test_a_run_that_improves_a_rule_is_judged_by_its_best_policy():
    improving = {"rewards": RISING[-2:].tolist() * 50, "settings": {"improve": "rules.py:today"}}
    run = logs(evals=[{"baseline_mean": 31}] * 2, best_score=fresh(20, 1), **improving)
    assert (kinds(run), [*doubts(run)]) == ([], [])
    run = logs(best_score=fresh(30, 0), **improving)
    assert [*doubts(run)] == ["It is not shown to be ahead of its baseline: reward 30 against 30."]


def test_a_lost_lead_over_an_improved_rule_is_not_called_one_over_random_play():
    leads = {"training_lead": 9, "training_lead_reach": 1, "final_lead": -3, "final_lead_reach": 1}
    leads |= {"final_yardstick": 30, "final_yardstick_length": 1, "training_yardstick_length": 1}
    (finding,) = findings_of(logs(best_score=leads, settings={"improve": "rules.py:today"}))
    assert "over its baseline is +9" in finding.message


def test_a_run_behind_its_baseline_is_found_with_or_without_a_fresh_score():
    for run in (logs(best_score=fresh(50, 5)), logs(evals=[{"baseline_mean": 50}] * 2)):
        (finding,) = findings_of(run)
        assert finding.kind == "behind-baseline" and "30 against 50" in finding.message
        assert "--improve" in finding.remedy
    assert kinds(logs(best_score=fresh(20, 5), settings={"eval.mode": "min"})) == [
        "behind-baseline"
    ]


def test_too_close_to_tell_is_a_doubt_but_beside_random_play_a_finding():
    close = logs(best_score=fresh(33, 5))
    assert kinds(close) == [] and "not shown to be ahead" in next(doubts(close))
    random = logs(best_score=fresh(28, 5), settings={"baseline": "random"})
    assert kinds(random) == ["no-better-than-random"]


def test_a_baseline_that_breaks_a_limit_is_not_one_to_reach():
    limited = {"best_score": fresh(50, 5), "settings": {"limits.wear": 1}}
    assert kinds(logs(evals=[{"wear": 0.5, "baseline_wear": 9}], **limited)) == []
    assert kinds(logs(evals=[{"wear": 0.5, "baseline_wear": 1}], **limited)) == ["behind-baseline"]


def test_limits_excuse_a_flat_reward_only_if_they_bind():
    flat = {"rewards": RISING[-2:].tolist() * 50, "settings": {"limits.wear": 1}}
    assert kinds(logs(evals=[{"wear": 0.5}], wear=0.5, **flat)) == ["no-progress"]
    assert kinds(logs(evals=[{"wear": 0.5}], wear=2.0, **flat)) == []


def test_the_best_policy_and_the_latest_are_both_held_to_the_limits():
    limited = {"evals": [{"wear": 0.5}, {"wear": 3}], "settings": {"limits.wear": 1}}
    assert kinds(logs(best_score={"info_wear": 2}, **limited)) == ["unmet-limits"]
    run = logs(best_score={"info_wear": 0.5}, **limited)
    assert kinds(run) == [] and "latest policy has wear 3" in next(doubts(run))


def test_a_greedy_gap_gives_both_scores_and_names_the_flag():
    (finding,) = findings_of(logs(evals=[{"mean": 2}] * 2))
    assert "earns 30.5" in finding.message and "evaluation 2 " in finding.message
    assert "--sample" in finding.remedy
    assert kinds(logs(evals=[{"mean": 28, "std": 0}] * 2)) == []


@pytest.mark.parametrize(("clone", "expected"), [(3, ["failed-clone"]), (9, [])])
def test_a_clone_near_chance_is_found(clone, expected):
    means = {"data": 10, "chance": 2, "clone": clone}
    scores = {name: {"mean": mean, "error": 0.1} for name, mean in means.items()}
    assert kinds(logs(settings={"data": "random"}, data_scores=scores)) == expected


def test_too_little_evidence_is_not_called_healthy():
    assert kinds(logs(rewards=[], evals=[{}])) == ["no-episodes"]
    text = sf.diagnose(tiny_ppo(Wander)).to_text()
    assert "No problems found" not in text and "too few" in text and "never evaluated" in text


def test_the_folder_of_a_run_behind_its_rule_says_so(tmp_path):
    class Rigged(Corridor):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action + self.np_random.random(), *rest

    tiny_ppo(Rigged, baseline=lambda *_: 9, eval={"every": 50}, out=tmp_path)
    (finding,) = [each for each in sf.diagnose(tmp_path) if each.kind == "behind-baseline"]
    assert "on fresh episodes" in finding.message
