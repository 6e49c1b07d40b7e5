"""How `auto` shares out a budget, on envs whose pace is given and not timed."""

import itertools
import time
from dataclasses import replace

import pytest
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.kit import Spaces
from surefoot.rollout.history import History
from surefoot.settings.resolving import resolve
from surefoot.settings.schema import EvalSettings
from surefoot.training.auto import reading, shortlist
from surefoot.training.auto.budget import Budget, Pace
from surefoot.training.auto.reading import Reading
from surefoot.training.launch import Launch
from tests.support import Corridor

BOX, CHOICE = Box(-1, 1, (1,)), Discrete(2)


def recipes(monkeypatch, actions, settings, **traits):
    fast = Reading(Spaces(BOX, actions), 1e-5, 0.0, 200, False, False, True)
    monkeypatch.setattr(shortlist, "read_env", lambda *_: replace(fast, **traits))
    found = shortlist.Shortlist(shortlist.AutoRequest([settings], Launch(env=Corridor), True))
    return list(found.recipes.values())


@pytest.mark.parametrize(("actions", "name"), [(BOX, "sac"), (CHOICE, "dqn")])
def test_few_steps_go_to_one_recipe_that_replays_them(actions, name, monkeypatch):
    (recipe,) = recipes(monkeypatch, actions, {"steps": 5000})
    assert (recipe.algorithm, recipe.settings["learning_starts"]) == (name, 200)


@pytest.mark.parametrize(("steps", "first"), [(20_000, "sac"), (1_000_000, "ppo")])
def test_sac_leads_a_race_of_few_steps(steps, first, monkeypatch):
    names = [recipe.algorithm for recipe in recipes(monkeypatch, BOX, {"steps": steps})]
    assert names[0] == first and "ppo" in names and names.count("sac") == 1


@pytest.mark.parametrize(("traits", "races"), [({}, True), ({"has_ended": False}, False)])
def test_a_race_needs_episodes_that_can_be_scored_in_time(traits, races, monkeypatch):
    found = recipes(monkeypatch, CHOICE, {"max_seconds": 120}, step_seconds=1e-3, **traits)
    assert (len(found) > 1) == races


@pytest.mark.parametrize(("length", "steps"), [(12, 12), (1000, 10_000)])
def test_a_look_that_ends_mid_episode_is_not_taken_for_its_length(length, steps, monkeypatch):
    monkeypatch.setattr(reading.time, "perf_counter", itertools.count(0, 0.005).__next__)
    settings = resolve("ppo", None, env_is_object=True).settings
    assert reading.read_env(settings, lambda: Corridor(length), False).episode_steps == steps


@pytest.mark.parametrize("episode_seconds", [0.1, 5, 20, 500])
def test_training_leaves_time_for_the_evaluations_that_fit(episode_seconds):
    budget = Budget(None, 60, time.monotonic())
    seen = Reading(Spaces(BOX, CHOICE), 0.005, 0.0, episode_seconds / 0.005, False, False, True)
    pace = Pace(180, seen.length, episode_seconds)
    plan = budget.for_the_winner(0, pace, seen, EvalSettings(), set())
    episodes = plan["eval.episodes"] + plan["eval.final_episodes"]
    if episode_seconds < 30:
        assert 30 < plan["max_seconds"] < 60 - episodes * episode_seconds
    else:
        assert plan["max_seconds"] > 45 and budget.deadline - budget.began < 63


def test_a_run_whose_time_ends_before_an_update_is_an_error(monkeypatch):
    monkeypatch.setattr(History, "seconds_here", property(lambda history: history.step))
    with pytest.raises(sf.TrainingError, match="Nothing was learned"):
        sf.train("auto", Corridor, max_seconds=1, progress=False, n_steps=10**6, clip_range=0.1)


@pytest.mark.parametrize(
    ("settings", "step_seconds", "updates"),
    [
        ({"max_calls": 5000}, 1e-5, "most"),
        ({"max_calls": 100_000}, 1e-5, 1),
        ({"max_calls": 5000, "max_seconds": 10}, 1e-5, 1),
        ({"max_seconds": 600}, 0.1, "most"),
    ],
)
def test_time_that_steps_leave_goes_to_more_updates(settings, step_seconds, updates, monkeypatch):
    (recipe,) = recipes(monkeypatch, BOX, settings, step_seconds=step_seconds)
    count = recipe.settings["gradient_steps"]
    assert count > 1 if updates == "most" else count == updates


def test_a_large_cap_has_a_race_and_ties_with_a_rule_fall_to_the_usual_recipe(monkeypatch):
    first, *_ = recipes(monkeypatch, CHOICE, {"max_calls": 10**6})
    assert str(first) == "ppo"
    first, *others = recipes(monkeypatch, CHOICE, {"max_calls": 10**6, "improve": lambda *_: 0})
    assert str(first) == "quick ppo" and others


def test_the_time_of_a_rule_that_is_improved_is_part_of_a_step(monkeypatch):
    clock = [0.0]

    def slow_rule(observation, info):
        clock[0] += 0.25
        return 0

    monkeypatch.setattr(reading.time, "perf_counter", lambda: clock[0])
    settings = resolve("ppo", None, [{"improve": slow_rule}], env_is_object=True).settings
    assert reading.read_env(settings, Corridor, False).step_seconds == 0.25
