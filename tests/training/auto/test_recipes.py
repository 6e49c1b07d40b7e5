"""What `auto` makes of tables, windows and uneven steps, and how it combines answers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete

from surefoot.settings.schema import EvalSettings
from surefoot.training.auto import shortlist
from surefoot.training.auto.race import judge, with_other_answers
from surefoot.training.auto.recipes import USUAL, Recipe
from surefoot.training.launch import Launch
from surefoot.training.trials.scoring import TrialScore


class Shop(gym.Env):
    """A table of products beside a window of past prices. Each step lasts ten hours."""

    observation_space = Dict(prices=Box(0, 1, (8, 2)), products=Box(0, 1, (6, 2)))
    action_space = MultiDiscrete([5] * 6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices, self.day = self.np_random.random((8, 2)), 0
        return {"prices": self.prices, "products": self.np_random.random((6, 2))}, {}

    def step(self, action):
        self.prices, self.day = np.r_[self.prices[1:], self.np_random.random((1, 2))], self.day + 1
        observation = {"prices": self.prices, "products": self.np_random.random((6, 2))}
        return observation, 0.0, self.day == 12, False, {"hours": 10}


def recipes(monkeypatch, **settings):
    monkeypatch.setattr(shortlist, "runs_at_once", lambda *_: 2)
    found = shortlist.Shortlist(
        shortlist.AutoRequest([settings | {"max_seconds": 300}], Launch(env=Shop), True)
    )
    return list(found.recipes.values())


def test_it_reads_the_table_and_not_the_window_and_races_what_is_in_doubt(monkeypatch):
    usual, *others = recipes(monkeypatch)
    assert usual.settings["rows"] == ["products"]
    assert usual.settings["actions.ordered"]
    assert [str(recipe).removeprefix("quick ppo, ") for recipe in others] == [
        "gamma=1.0",
        "gamma=0.9",
        "actions.ordered=false",
        "layers=attention+dense, shared=true",
        "flat_rows=true",
    ]


def test_what_the_user_has_said_is_not_raced(monkeypatch):
    found = recipes(monkeypatch, actions={"ordered": False}, gamma=0.5)
    assert not any({"gamma", "actions.ordered"} & recipe.settings.keys() for recipe in found)


def test_discounts_are_for_a_step_of_the_usual_length(monkeypatch):
    found = recipes(monkeypatch, env={"step_time": "hours"})
    over_a_step = [recipe.settings["gamma"] ** 10 for recipe in found[:3]]
    assert over_a_step == pytest.approx([0.97, 1, 0.9], abs=0.005)


def test_a_recipe_must_clearly_beat_the_leader_and_other_answers_join_the_winner():
    noise = np.random.default_rng(0).normal(size=(5, 30))
    noise -= noise.mean(1, keepdims=True)
    found = {
        "usual": (0, Recipe("ppo", {}, {"n_epochs": 2}, USUAL)),
        "long": (9, Recipe("ppo", {"gamma": 1}, {"n_epochs": 2}, "horizon")),
        "short": (9.1, Recipe("ppo", {"gamma": 0.9}, {"n_epochs": 2}, "horizon")),
        "ordered": (3, Recipe("ppo", {"actions.ordered": True}, {"n_epochs": 2}, "order")),
        "flat": (0.1, Recipe("ppo", {"flat_rows": True}, {"n_epochs": 2}, "reading")),
    }
    raced = {name: recipe for name, (_, recipe) in found.items()}
    outcomes = {
        name: TrialScore(scores=(mean + own).tolist())
        for (name, (mean, _)), own in zip(found.items(), noise, strict=True)
    }
    assert judge(outcomes, EvalSettings())[0] == "long"
    winner = with_other_answers(raced["long"], raced, outcomes, EvalSettings())
    assert winner.settings == {"n_epochs": 2, "gamma": 1, "actions.ordered": True}


@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({"max_calls": 5000}, "svg"),
        ({"max_calls": 50_000}, "sac"),
        ({"max_calls": 5000, "memory": "gru"}, "sac"),
    ],
)
def test_a_small_process_gets_a_model_only_when_steps_are_very_few(settings, algorithm):
    found = shortlist.Shortlist(shortlist.AutoRequest([settings], Launch(env="Pendulum-v1"), True))
    assert next(iter(found.recipes.values())).algorithm == algorithm
