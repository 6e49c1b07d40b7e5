"""Hindsight: the copies that it makes, and what they teach."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from benchmarks.guided.envs import Bits
from surefoot import kit
from surefoot.envs.goals import find_goals
from surefoot.envs.spaces.arrays import Observation
from surefoot.envs.wrappers.observations import FrameStack, Previous
from surefoot.learning.device_state import DeviceState
from surefoot.learning.guidance.hindsight import COPIES, Arrivals, relabelled
from tests.support import TINY_DQN, Corridor, assert_same_runs, train


class Line(gym.Env):
    """Walk to a place on a line."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-99, 99, (1,)))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.time = np.zeros(1, "f"), self.np_random.uniform(-3, 3, 1), 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.time = self.place + action, self.time + 1
        reward = self.compute_reward(self.place, self.goal, {})
        return (
            {"achieved_goal": self.place, "desired_goal": self.goal},
            reward,
            False,
            self.time == 7,
            {},
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(abs(achieved_goal - desired_goal)[0] > 0.5)


class EndingLine(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.compute_reward(achieved_goal, desired_goal, info) == 0


def copies_of_a_walk(env, last_reward, success, seed=0, arrivals=None):
    """From 0 to 4 in steps of 1, toward a goal at 50. Its last step terminates."""

    def seen(places):
        reals = np.stack([places, np.full(4, 50)], -1).astype("f")[:, None]
        return kit.Seen(
            Observation(reals, reals[..., :0], ()), reals[..., :0], (places == 0)[:, None]
        )

    places, last = np.arange(4), (np.arange(4) == 3)[:, None]
    reward, signals = np.where(last, last_reward, -1.0), np.full((4, 1, 1), success)
    parts = seen(places), {}, None, {}, reward, last, last & False, seen(places + 1), last | True
    goals = find_goals(env, kit.Spaces(env.observation_space, env.action_space).observation)
    episode = kit.Batch(*parts, signals=signals)
    return relabelled(episode, goals, arrivals or Arrivals(), np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env", [Line(), EndingLine()])
def test_each_piece_leads_to_its_goal_and_is_paid_for_it(env, seed):
    copies = copies_of_a_walk(env, -1, success=1, seed=seed)
    (_, goal), (reached, same) = (
        x.observation.reals[:, 0].T for x in (copies.seen, copies.next_seen)
    )
    assert reached.tolist() == [1, 2, 3, 4] * COPIES
    assert (goal == same).all() and (goal >= reached).all()
    assert copies.reward[:, 0].tolist() == (-1.0 * (goal != reached)).tolist()
    # An n-step return must stop where the goal changes.
    assert copies.ended[:, 0].tolist() == (goal == reached).tolist()
    assert copies.terminated.any() == isinstance(env, EndingLine)


@pytest.mark.parametrize(("highest_that_went_on", "ends"), [(-1, True), (0, False)])
def test_a_copy_ends_at_its_goal_if_real_episodes_always_have(highest_that_went_on, ends):
    copies = copies_of_a_walk(Line(), -1, success=0, arrivals=Arrivals(0, highest_that_went_on))
    arrived, crashed = copies.reward[:, 0] == 0, np.arange(4 * COPIES) % 4 == 3
    assert (arrived & ~crashed).any()
    assert copies.terminated[:, 0].tolist() == (crashed | (ends & arrived)).tolist()


def test_a_crash_is_no_arrival():
    copies_of_a_walk(Line(), -11, success=0, arrivals=(arrivals := Arrivals()))
    assert arrivals == Arrivals(np.inf, -1)


def test_a_crash_and_its_cost_remain_whatever_the_goal():
    copies = copies_of_a_walk(Line(), -11, success=0)
    assert copies.terminated[:, 0].tolist() == [False, False, False, True] * COPIES
    assert copies.reward[3::4, 0].tolist() == [-10] * COPIES


def showing(env, change, space=Line.observation_space):
    def show(seen):
        return {key: change(value) for key, value in seen.items()}

    return gym.wrappers.TransformObservation(env, show, space)


class InMetres(gym.Wrapper):
    """It rescales by hand, and passes `compute_reward` on unchanged."""

    def reset(self, **options):
        seen, info = self.env.reset(**options)
        return {key: value / 100 - 1 for key, value in seen.items()}, info

    def step(self, action):
        seen, *rest = self.env.step(action)
        return {key: value / 100 - 1 for key, value in seen.items()}, *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(achieved_goal, desired_goal, info)


class KnowsItsUnits(InMetres):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.env.compute_reward(100 * achieved_goal, 100 * desired_goal, info)


class Stairs(gym.Env):
    """Climbs a stair at each step, and never reaches the ninth. It is written as SB3 asks."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, show=lambda stair: stair, fare=0):
        self.observation_space = spaces.Dict(achieved_goal=space, desired_goal=space)
        self.show, self.fare = show, fare

    def reset(self, *, seed=None, options=None):
        self.stair, self.miss = 0, -1.0
        return {"achieved_goal": self.show(0), "desired_goal": self.show(9)}, {}

    def step(self, action):
        self.stair += 1
        seen = {"achieved_goal": self.show(self.stair), "desired_goal": self.show(9)}
        return seen, self.miss, False, self.stair == 4, {"prize": self.fare * self.stair}

    def compute_reward(self, achieved_goal, desired_goal, infos):
        differs = (achieved_goal != desired_goal).reshape(len(infos), -1).any(axis=1)
        prizes = [info["prize"] if self.fare else 0 for info in infos]
        return np.where(differs, self.miss, prizes)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


def stairs(**options):
    return Stairs(spaces.Box(0, 9, (2,)), lambda stair: np.float32([stair, 0]), **options)


class StairsByPairs(Stairs):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.abs(achieved_goal - desired_goal).sum() > 0.5)


def by_pairs():
    return StairsByPairs(spaces.Box(-9, 9, (2,)), lambda stair: np.float32([stair, 0]))


def picture(stair):
    return np.arange(128, dtype=np.uint8).reshape(8, 8, 2) + np.uint8(stair)


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    ("env", "arriving", "missing"),
    [
        (stairs, 0, -1),
        (partial(stairs, fare=2), [2, 4, 6, 8] * COPIES, -1),
        (partial(Stairs, spaces.Discrete(10)), 0, -1),
        (partial(Stairs, spaces.Box(0, 255, (8, 8, 2), np.uint8), picture), 0, -1),
        (lambda: showing(stairs(), lambda x: x / 100, stairs().observation_space), 0, -1),
        (lambda: InMetres(by_pairs()), 0, -1),
        (lambda: KnowsItsUnits(by_pairs()), 0, -1),
        (lambda: FrameStack(size=3).wrap(by_pairs()), 0, -1),
        (lambda: gym.wrappers.TransformReward(by_pairs(), lambda r: 10 * r + 3), 3, -7),
    ],
    ids=[
        "batches",
        "info",
        "discrete",
        "images",
        "scaled",
        "passed-on",
        "own-units",
        "stacked",
        "scaled-reward",
    ],
)
def test_a_copy_is_paid_as_the_env_would_have_paid(env, arriving, missing, monkeypatch):
    copies = first_copies(env, monkeypatch)
    assert np.array_equal(copies.truncated[3::4], np.ones((COPIES, 1)))
    assert not copies.truncated.all()
    expected = np.where(copies.truncated[:, 0], arriving, missing)
    assert copies.reward[:, 0] == pytest.approx(expected)


def first_copies(env, monkeypatch):
    def stop(*arguments):
        raise Stop(relabelled(*arguments))

    monkeypatch.setattr("surefoot.learning.guidance.hindsight.relabelled", stop)
    # Nothing is learned, so nothing but acting need be compiled.
    monkeypatch.setattr(DeviceState, "_run", lambda *_: [np.zeros(1)])
    monkeypatch.setattr(DeviceState, "_learn_from_frames", lambda *_: np.zeros(1))
    with pytest.raises(Stop) as stopped:
        train("dqn", env, 8, hindsight=True, **TINY_DQN | {"layers": [], "hidden": None})
    return stopped.value.args[0]


def test_the_new_goal_is_shown_in_every_frame_and_every_repeat(monkeypatch):
    def env():
        halved = showing(by_pairs(), lambda x: x / 2, by_pairs().observation_space)
        return Previous(action=False).wrap(FrameStack(size=2).wrap(halved))

    copies = first_copies(env, monkeypatch)
    last = copies.next_seen.observation.reals[copies.truncated].reshape(-1, 4, 2, 2)
    achieved, desired, _, previous_desired = last.swapaxes(0, 1)
    assert (desired == achieved[:, -1:]).all() and (previous_desired == desired).all()


def test_it_solves_what_random_play_never_reaches():
    env, settings = partial(Bits, 10), {"hidden": [64], "batch_size": 64, "preset": True}
    settings |= {"epsilon": 0.2, "learning_starts": 200}
    solved = [
        sf.evaluate(train("dqn", env, 12_000, hindsight=on, **settings).policy, env, 50).info
        for on in (True, False)
    ]
    assert solved[0]["is_success"] > 0.9 > 0.2 > solved[1]["is_success"]


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("sac", {"n_envs": 2}),
        *(pytest.param(n, {}, marks=pytest.mark.end_to_end) for n in ("ddpg", "td3", "crossq")),
        pytest.param("sac", {"workers": 1}, marks=pytest.mark.end_to_end),
        pytest.param("sac", {"engine": "jax", "memory": "gru"}, marks=pytest.mark.end_to_end),
    ],
)
def test_it_resumes_exactly_in_mid_episode(name, more, tmp_path):
    settings = TINY_DQN | more | {"hindsight": True, "n_steps": 3, "log.every": 20}
    whole = train(name, Line, 200, out=tmp_path / "a", **settings)
    train(name, Line, 200, out=tmp_path / "b", on_update=lambda step, _: step < 60, **settings)
    assert 0 < sf.resume(tmp_path / "b", env=Line, progress=False).resumed_from < whole.steps
    if "workers" not in more:  # With replay, their order is the clock's.
        assert_same_runs(tmp_path / "a", tmp_path / "b")


@pytest.mark.end_to_end
def test_it_resumes_exactly_with_pictures(tmp_path):
    env = partial(Stairs, spaces.Box(0, 255, (8, 8, 2), np.uint8), picture, fare=1)
    settings = TINY_DQN | {"hindsight": True, "log.every": 10}
    train("dqn", env, 60, out=tmp_path / "a", **settings)
    train("dqn", env, 60, out=tmp_path / "b", on_episode=lambda e: e.step < 30, **settings)
    sf.resume(tmp_path / "b", env=env, progress=False)
    assert_same_runs(tmp_path / "a", tmp_path / "b")


def test_what_is_known_of_arriving_survives_a_stop(tmp_path):
    env, settings = partial(Bits, 4), TINY_DQN | {"hindsight": True, "log.every": 20}
    train("dqn", env, 200, out=tmp_path / "a", **settings)
    train("dqn", env, 200, out=tmp_path / "b", on_update=lambda step, _: step < 100, **settings)
    sf.resume(tmp_path / "b", env=env, progress=False)
    assert_same_runs(tmp_path / "a", tmp_path / "b")


class NeedsInfo(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["distances"][0]


class NoReward(gym.Env):
    observation_space, action_space, step = Line.observation_space, Line.action_space, Line.step


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("dqn", Corridor, "observation space is Box.*achieved_goal and desired_goal"),
        ("sac", NoReward, "no compute_reward"),
        ("sac", NeedsInfo, "single numbers from info"),
        ("sac", lambda: showing(Line(), np.cbrt), "more than rescale.*compute_reward of its own"),
        ("ppo", Line, "ppo has no replay"),
    ],
)
def test_what_lacks_the_convention_is_refused_before_step_1(name, env, message, tmp_path):
    with pytest.raises(sf.InputError, match=message):
        train(name, env, 10, hindsight=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
