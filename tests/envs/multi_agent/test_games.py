"""Reading PettingZoo envs as they are written, and refusing what cannot be read."""

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from pettingzoo import ParallelEnv

import surefoot as sf
from surefoot.envs.multi_agent.agent_turns import AgentTurns
from surefoot.envs.multi_agent.apis import as_game
from surefoot.envs.multi_agent.contests import is_competitive
from surefoot.envs.multi_agent.policy_mapping import map_agents
from surefoot.rollout.opponents import PastOpponents
from tests.games import Drift, Exchange, Nim, Recall, Shifts, Teams, Turns, perfect_nim, seen


class WinnerOnly(Nim):
    def move(self, agent, action):
        rewards, following = super().move(agent, action)
        return {own: max(reward, 0) for own, reward in rewards.items()}, following


class Unpaid(Exchange):
    def move(self, agent, action):
        return {}, super().move(agent, action)[1]


@pytest.mark.parametrize("env", [Nim, Exchange, WinnerOnly, Recall, Drift, Shifts])
def test_random_play_tells_contests_from_teamwork(env):
    assert is_competitive(as_game(env())) == (env not in (Recall, Drift, Shifts))


class Relay(Turns):
    """Eight right moves in a row earn `prize`, and a wrong one ends it with nothing."""

    def __init__(self, prize):
        self.prize = prize

    def move(self, agent, action):
        if action and self.moves < 8:
            return {}, "ab"[self.moves % 2]
        winner, other = self.random.permutation(["a", "b"])
        return dict(zip((winner, other), self.prize, strict=True)) if action else {}, None


@pytest.mark.parametrize(("prize", "competes"), [((1, 1), False), ((1, -1), True), ((1, 0), True)])
def test_random_play_goes_on_until_a_rare_reward_tells(prize, competes):
    assert is_competitive(as_game(Relay(prize))) == competes


def test_a_turn_based_game_that_shows_nothing_must_be_declared(monkeypatch):
    monkeypatch.setattr("surefoot.envs.multi_agent.contests._MOST_STEPS", 300)
    with pytest.raises(sf.InputError, match=r"agents\.competitive"):
        sf.evaluate("random", Unpaid, 1)
    assert sf.evaluate("random", Unpaid, 1, agents={"competitive": True}).info["draws"] == 1


class UnpaidAtOnce(Drift):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, 0.0), *rest


def test_a_parallel_game_that_shows_nothing_is_said_to_be_taken_for_teamwork(monkeypatch, caplog):
    monkeypatch.setattr("surefoot.envs.multi_agent.contests._MOST_STEPS", 300)
    assert not is_competitive(as_game(Drift()))
    sf.evaluate("random", UnpaidAtOnce, 1, agents={"competitive": False})
    assert "agents.competitive" not in caplog.text

    sf.evaluate("random", UnpaidAtOnce, 1)
    assert caplog.text.count("taken for a team") == caplog.text.count("agents.competitive") == 1


class SettledByReset(Shifts):
    """Its agents and spaces exist only after a reset, and c's only once it has joined."""

    possible_agents = ()

    def observation_space(self, agent):
        return self.known[agent]

    def reset(self, seed=None, options=None):
        self.possible_agents = ["a", "b", "c"]
        self.known = dict.fromkeys("ab", super().observation_space("a"))
        return super().reset(seed)


class Undeclared(Drift):
    """Its observations come with a mask, which their space leaves out."""

    def observations(self):
        mask = np.int8([0, 1])
        return {
            a: {"observation": x, "action_mask": mask} for a, x in super().observations().items()
        }

    def step(self, actions):
        assert all(actions.values())
        return super().step(actions)


class NoSubclass:
    def __init__(self):
        self.env = Shifts()

    def __getattr__(self, name):
        return getattr(self.env, name)

    def observation_space(self, agent):
        return self.env.observation_space(agent)

    def action_space(self, agent):
        return self.env.action_space(agent)

    def reset(self, seed=None, options=None):
        return self.env.reset(seed)

    def step(self, actions):
        return self.env.step(actions)


@pytest.mark.parametrize("env", [SettledByReset, NoSubclass])
def test_pettingzoos_api_is_all_that_an_env_needs(env):
    assert sf.evaluate("random", env, 1).info == sf.evaluate("random", Shifts, 1).info


def test_a_mask_that_the_space_leaves_out_is_obeyed():
    assert sf.evaluate("random", Undeclared, 3).lengths == sf.evaluate("random", Drift, 3).lengths


class Loose(ParallelEnv):
    """Numbered agents, spaces in dicts, no seed, no infos, one flag, and agents that never go."""

    possible_agents = agents = [0, 1]
    observation_spaces = dict.fromkeys(agents, Drift().observation_space("a"))
    action_spaces = dict.fromkeys(agents, Drift().action_space("a"))

    def reset(self):
        self.time = 0
        return {0: [0], 1: 0.0}, None

    def step(self, actions):
        self.time += actions[0].item() * 0 + 1
        rewards = {0: np.array([1.0]), 1: 2}
        return {0: [self.time], 1: self.time}, rewards, {"__all__": self.time == 3}, False, None


def test_a_loosely_written_env_is_taken_as_it_is():
    result = sf.evaluate("random", Loose, 2)

    assert result.lengths == [3, 3]
    assert result.info == {"reward_of_0": 3, "reward_of_1": 6}
    assert sf.evaluate("random", Loose, 1, agents={"learn": 1}).returns == [6]


class Masked(Drift):
    """b may do nothing on every other step, though the env looks up its action."""

    def step(self, actions):
        *rest, _ = super().step(actions)
        return *rest, {"b": {"action_mask": np.int8([self.left % 2] * 2)}}


def test_an_agent_whose_mask_allows_nothing_waits():
    asked = []

    def rule(observation, info):
        asked.append(info["agent"])
        return 0

    (length,) = sf.evaluate(rule, Masked, 1).lengths
    assert (asked.count("a"), asked.count("b")) == (length, 1 + length // 2)


class Folds(Turns):
    def move(self, agent, action):
        return {"a": -1, "b": 1}, None


def test_an_episode_that_ends_before_the_learner_moves_still_counts():
    assert sf.evaluate("random", Folds, 4).returns == [-1, 1, -1, 1]


def test_a_learner_that_never_has_a_turn_is_an_error():
    with pytest.raises(sf.SurefootError, match=r"No learning agent \(b\) has had a turn in 1,000"):
        sf.evaluate("random", Folds, 2000, agents={"learn": "b"})


def test_a_rule_plays_every_seat_against_its_baseline():
    result = sf.evaluate(perfect_nim, Nim, 6, baseline=perfect_nim)

    assert result.returns == [1, -1] * 3
    assert (result.info["reward_of_a"], result.info["reward_of_b"]) == (1, -1)
    assert (result.info["wins"], result.info["losses"], result.baseline.difference) == (0.5, 0.5, 0)


def test_a_rule_that_remembers_has_a_memory_for_each_agent():
    class Remembers:
        def reset(self):
            self.bit = None

        def __call__(self, observation, info):
            self.bit = int(observation[0] > 0) if self.bit is None else self.bit
            return self.bit

    assert sf.evaluate(Remembers(), Recall, 12).mean == 1
    as_other = sf.evaluate("random", Recall, 12, agents={"learn": "a", "others": Remembers()})
    assert as_other.info["reward_of_b"] == 1


def changed(env, **methods):
    return type("Faulty", (env,), methods)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (changed(Drift, possible_agents=[]), "Faulty has no possible_agents"),
        (changed(Drift, action_space=lambda *_: 2), r"action_space\('a'\) must return"),
        (changed(Drift, reset=lambda *_, **__: {"a": seen(0)}), "reset returns .observations, in"),
        (changed(Drift, reset=lambda *_, **__: ({}, {})), "no agent to play after reset"),
        (changed(Drift, step=lambda *_: ({}, {}, {}, {})), "Its step gave"),
        (changed(Shifts, possible_agents=["a", "b"]), "'c' is not among possible_agents"),
        (changed(Exchange, move=lambda *_: ({"a": np.nan}, None)), "reward is NaN"),
    ],
)
def test_a_fault_is_named(env, words):
    with pytest.raises(sf.InputError, match=words):
        sf.evaluate("random", env, 1)


@pytest.mark.parametrize(
    ("pay", "competes"),
    [
        (lambda event, own: {"a": event, "b": 3 * own - 2 * event}, True),
        (lambda event, own: {"a": event, "b": own}, False),
        (lambda event, own: {"a": event * own, "b": (1 - event) * own}, False),
    ],
    ids=["a catch costs the prey", "each for itself", "paid by turns"],
)
def test_teams_compete_if_a_step_that_pays_one_costs_the_other(pay, competes):
    class Chase(Teams):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, pay(self.random.integers(2), 1 + self.random.random()), *rest

    assert ("wins" in sf.evaluate("random", Chase, 1).info) == competes


def test_the_past_keeps_a_bounded_pool_of_copies_and_favours_the_newest():
    past, weights = PastOpponents(), [np.zeros(1)]
    for step in range(0, 1_000_000, 500):
        weights[0][:] = step
        past.follow(step, weights)
    random = np.random.default_rng(0)
    picks = [past.draw_weights(random)[0].item() for _ in range(2000)]

    assert len(past.kept) == 20
    assert set(picks) == set(past.kept)
    assert min(picks) < 500_000 < 950_000 < max(picks)
    assert picks.count(max(picks)) / 2000 == pytest.approx(0.5 + 0.5 / 20, abs=0.04)


class OneArray(Exchange):
    """Writes each agent's number into the same array. It is cut after `cut_at` moves."""

    def __init__(self, cut_at):
        self.cut_at, self.sight = cut_at, seen(0)

    def observe(self, agent):
        self.sight[0] = "ab".index(agent)
        return self.sight

    def move(self, agent, action):
        self.truncations = dict.fromkeys(self.agents, self.moves == self.cut_at)
        return super().move(agent, action)


@pytest.mark.parametrize(("cut_at", "limit"), [(2, 9), (9, 2)])
def test_agents_that_share_one_array_are_each_cut_with_their_own_observation(cut_at, limit):
    game = TimeLimit(as_game(OneArray(cut_at)), limit)
    turns = AgentTurns(game, map_agents(game), {})
    turns.reset(seed=0)
    assert [turns.step(0)[3] for _ in range(2)] == [False, True]
    assert {own.turn.agent: own.turn.observation[0] for own in turns.closed} == {"a": 0, "b": 1}


def test_a_game_that_asks_for_an_exact_int_gets_one():
    class Strict(Exchange):
        def step(self, action):
            self.got_an_int = type(action) is int
            return super().step(action)

    game = as_game(raw := Strict())
    game.reset(seed=0)
    game.step({"a": 1})
    assert raw.got_an_int
