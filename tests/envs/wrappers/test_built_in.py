import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from surefoot.core.errors import InputError, TrainingError
from surefoot.envs.wrappers.chain import wrapper_chain
from surefoot.envs.wrappers.rewards import LIFE_LOST, PAID

LINE = spaces.Box(0, 10, (1,))
RGB = spaces.Box(0, 255, (8, 12, 3), np.uint8)
UNBOUNDED = spaces.Box(np.float32([-1, -np.inf]), np.float32([1, np.inf]))


class Scripted(gym.Env):
    """Shows the given observations in turn, pays the given rewards, and notes the actions."""

    def __init__(self, space=LINE, seen=None, rewards=(4, 7), infos=None, cut=False, actions=None):
        self.observation_space, self.action_space = space, actions or spaces.Discrete(3, start=-1)
        self.seen = seen or [np.float32([n]) for n in range(len(rewards) + 1)]
        self.rewards, self.cut, self.taken = rewards, cut, []
        self.infos = infos or [{}] * len(rewards)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen[0], {}

    def step(self, action):
        self.taken.append(action)
        reward, info = self.rewards[self.time], self.infos[self.time]
        self.time += 1
        end = self.time == len(self.rewards)
        return self.seen[self.time], reward, end and not self.cut, end and self.cut, info


class Reusing(gym.ObservationWrapper):
    """Writes every observation into one array."""

    array = np.zeros(1, np.float32)

    def observation(self, observation):
        self.array[:] = observation
        return self.array


def wrap(env, *entries):
    return wrapper_chain(entries)(env)


def observe(space, value, *entries):
    env = wrap(Scripted(space, [value]), *entries)
    observation, _ = env.reset()
    assert observation in env.observation_space
    return observation


def test_learning_gets_clipped_rewards_and_the_log_gets_the_real_total():
    env = wrap(Scripted(), "clip_reward")
    for _ in range(2):
        env.reset()
        steps = [env.step(0), env.step(0)]
        assert [(step[1], step[4][PAID]) for step in steps] == [(1, 4), (1, 11)]


def test_an_envs_own_total_is_kept():
    env = wrap(Scripted(infos=[{PAID: 400}, {}]), "clip_reward")
    env.reset()
    assert env.step(0)[4][PAID] == 400


@pytest.mark.parametrize(
    ("when", "cut", "last"),
    [
        ("terminated", False, -3),
        ("terminated", True, 7),
        ("truncated", False, 7),
        ("truncated", True, -3),
        ("either", False, -3),
        ("either", True, -3),
    ],
)
def test_end_reward_is_paid_at_the_chosen_ending(when, cut, last):
    env = wrap(Scripted(cut=cut), {"end_reward": {"reward": -10, "when": when}})
    env.reset()
    assert env.step(0)[1] == 4
    _, reward, _, _, info = env.step(0)
    assert (reward, info[PAID]) == (last, 11)


def test_repeating_stops_when_the_mask_forbids_the_action():
    infos = [{"action_mask": np.int8([1, 1, n != 1])} for n in range(6)]
    env = wrap(Scripted(rewards=(1, 2, 4, 8, 16, 32), infos=infos), {"repeat_action": {"times": 3}})
    env.reset()
    assert [env.step(action)[1] for action in (1, 0)] == [1 + 2, 4 + 8 + 16]


def test_repeating_sums_rewards_and_stops_at_a_lost_life_or_the_end():
    infos = [{LIFE_LOST: n == 3} for n in range(6)]
    env = wrap(Scripted(rewards=(1, 2, 4, 8, 16, 32), infos=infos), {"repeat_action": {"times": 3}})
    env.reset()
    steps = [env.step(1) for _ in range(3)]
    assert [(s[0][0], s[1], s[2], s[4][LIFE_LOST]) for s in steps] == [
        (3, 7, False, False),
        (4, 8, False, True),
        (6, 48, True, False),
    ]


def test_a_stack_starts_with_the_first_frame_and_survives_a_reused_array():
    env = wrap(Reusing(Scripted()), {"frame_stack": {"size": 3}})
    for _ in range(2):
        seen = [env.reset()[0], env.step(0)[0], env.step(0)[0]]
        assert np.array(seen)[..., 0].tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2]]


def test_a_mask_is_not_stacked():
    space = spaces.Dict(x=LINE, action_mask=spaces.MultiBinary(3))
    seen = [{"x": np.float32([n]), "action_mask": np.eye(3, dtype=np.int8)[n]} for n in range(3)]
    env = wrap(Scripted(space, seen), {"frame_stack": {"size": 2}})
    env.reset()
    observation = env.step(0)[0]
    assert observation in env.observation_space
    assert observation["action_mask"].tolist() == [0, 1, 0]
    assert observation["x"].tolist() == [[0], [1]]


def test_previous_remembers_one_step_and_forgets_at_a_reset():
    env = wrap(Reusing(Scripted()), "previous")

    def read(seen):
        assert seen in env.observation_space
        return seen["observation"][0], seen["previous_observation"][0], *seen["previous_action"]

    for _ in range(2):
        assert read(env.reset()[0]) == (0, 0, 0, 0, 0)
        assert read(env.step(-1)[0]) == (1, 0, 1, 0, 0)
        assert read(env.step(1)[0]) == (2, 1, 0, 0, 1)


def test_previous_adds_to_a_dict_and_allows_the_first_action_of_zeros():
    inner = Scripted(spaces.Dict(x=LINE), [{"x": np.float32([1])}], actions=spaces.Box(2, 6, (2,)))
    env = wrap(inner, {"previous": {"observation": False}})
    observation, _ = env.reset()
    assert observation in env.observation_space
    assert observation.keys() == {"x", "previous_action"}


def test_images_turn_grey_and_shrink():
    pytest.importorskip("cv2")
    image = np.zeros(RGB.shape, np.uint8)
    image[:, 6:, 1] = 200
    assert observe(RGB, image, "grey", {"resize": {"size": [1, 2]}}).tolist() == [[0, 143]]
    kept = observe(RGB, image, {"grey": {"keep_dim": True}}, {"resize": {"size": 4}})
    assert kept.shape == (4, 4, 1)


def test_scaling_gives_floats_even_from_bytes():
    space, value = spaces.Box(0, 255, (3,), np.uint8), np.uint8([0, 51, 255])
    assert observe(space, value, "scale") == pytest.approx([0, 0.2, 1])
    assert observe(space, value, {"scale": {"low": -1}}) == pytest.approx([-1, -0.6, 1])
    assert observe(UNBOUNDED, np.float32([1, 8]), {"scale": {"factor": -2}}).tolist() == [-2, -16]


def test_keep_picks_indices_keys_or_places():
    box = spaces.Box(np.float32([0, 1, 2]), np.float32([3, 4, 5]))
    assert observe(box, np.float32([1, 2, 5]), {"keep": {"entries": [2, 0]}}).tolist() == [5, 1]
    parts = {"a": spaces.Discrete(2), "b": spaces.Discrete(9)}
    assert observe(spaces.Dict(parts), {"a": 1, "b": 7}, {"keep": {"entries": "b"}}) == {"b": 7}
    assert observe(spaces.Tuple(parts.values()), (1, 7), {"keep": {"entries": [1]}}) == (7,)


@pytest.mark.parametrize(
    ("value", "cells"),
    [([-1, 0.5], [0, 0]), ([-0.1, 1.5], [1, 1]), ([1, 1e9], [3, 2]), ([0.1, -1e9], [2, 0])],
)
def test_discretise_finds_the_bin_and_clips(value, cells):
    arguments = {"type": "discretise", "bins": [4, 3], "low": [None, 0], "high": [None, 3]}
    assert observe(UNBOUNDED, np.float32(value), arguments).tolist() == cells
    joint = observe(UNBOUNDED, np.float32(value), arguments | {"joint": True})
    assert joint == np.ravel_multi_index(cells, (4, 3))


def test_one_bin_ignores_an_unbounded_dimension():
    assert observe(UNBOUNDED, np.float32([1, 5]), {"discretise": {"bins": [2, 1]}}).tolist() == [
        1,
        0,
    ]


def test_discretise_does_not_hide_nan():
    with pytest.raises(TrainingError, match="not finite"):
        observe(LINE, np.float32([np.nan]), "discretise")


@pytest.mark.parametrize(("joint", "choice"), [(True, 4), (False, [1, 1])])
def test_discretised_actions_reach_the_env_in_its_shape(joint, choice):
    inner = Scripted(actions=spaces.Box(0, 12, (2, 1), np.float64))
    env = wrap(inner, {"discretise_actions": {"bins": [2, 3], "joint": joint}})
    assert env.action_space == (spaces.Discrete(6) if joint else spaces.MultiDiscrete([2, 3]))
    env.reset()
    action = np.array(choice)
    env.step(action)
    assert inner.taken[0] in inner.action_space
    assert inner.taken[0].tolist() == [[9], [6]]
    assert action.tolist() == choice


@pytest.mark.parametrize(
    ("space", "entries", "reason"),
    [
        (UNBOUNDED, ["discretise"], "dimension 1 is unbounded"),
        (UNBOUNDED, ["scale"], "dimension 1 is unbounded"),
        (LINE, [{"discretise": {"bins": [2, 2]}}], "one for each of 1 dimensions"),
        (LINE, [{"discretise": {"low": 10}}], "low below its high"),
        (RGB, [{"discretise": {"joint": True}}], "too many combinations"),
        (RGB, ["grey", "frame_stack", "resize"], "before scale and frame_stack"),
        (RGB, ["grey", "grey"], "RGB"),
        (LINE, [{"keep": {"entries": [1]}}], "indices below 1"),
        (spaces.Dict(x=LINE), [{"keep": {"entries": ["y"]}}], "no key 'y'"),
        (LINE, ["previous", "previous"], "already have the key"),
    ],
)
def test_misfits_say_why(space, entries, reason):
    with pytest.raises(InputError, match=reason):
        wrap(Scripted(space), *entries)
