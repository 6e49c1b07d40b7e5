import subprocess
import sys
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest

from surefoot.core.errors import InputError
from surefoot.envs.making.atari import is_atari, make_atari, make_native_atari
from surefoot.envs.settings import AtariSettings
from surefoot.envs.wrappers.chain import wrapper_chain
from surefoot.envs.wrappers.rewards import LIFE_LOST, PAID

pytest.importorskip("ale_py")

BREAKOUT, INVADERS = "BreakoutNoFrameskip-v4", "SpaceInvadersNoFrameskip-v4"
NOOP, FIRE = 0, 1


def game(env_id=BREAKOUT, **settings):
    return make_atari(env_id, AtariSettings(**settings), {})


def play(env, action, limit):
    steps = [env.step(action)]
    while len(steps) < limit and not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(action))
    return steps


def test_ids_are_recognised_without_the_emulator(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert all(map(is_atari, [BREAKOUT, "PongNoFrameskip-v0", "ALE/Pong-v5", "ale_py:Pong-v4"]))
    assert not any(map(is_atari, ["CartPole-v1", "mine:PongNoFrameskip-v4", "ALE/env.py:Mine"]))
    with pytest.raises(InputError, match=r"\[atari\]"):
        game()


def test_importing_loads_no_simulator():
    script = (
        "import sys, surefoot.envs.making.atari, surefoot.envs.making.browser\n"
        "assert not {'ale_py', 'cv2', 'miniwob', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("grey", "skip", "size"), [(True, 4, 84), (False, 2, 40)])
def test_pictures_equal_gymnasiums_preprocessing(grey, skip, size):
    ours = game(
        INVADERS, noop_max=0, fire_on_reset=False, grey=grey, frame_skip=skip, screen_size=size
    )
    theirs = gym.wrappers.AtariPreprocessing(gym.make(INVADERS), 0, skip, size, grayscale_obs=grey)
    theirs = gym.wrappers.FrameStackObservation(theirs, 4)
    assert ours.observation_space == theirs.observation_space
    seen, expected = [ours.reset(seed=0)[0]], [theirs.reset(seed=0)[0]]
    for action in np.random.default_rng(0).integers(6, size=120):
        seen.append(ours.step(action)[0])
        expected.append(theirs.step(action)[0])
    np.testing.assert_array_equal(seen, expected)


def test_without_pooling_the_picture_is_the_last_frame():
    import cv2

    env = game(INVADERS, max_pool=False, frame_stack=1)
    env.reset(seed=0)
    for _ in range(60):
        [picture] = env.step(FIRE)[0]
        screen = env.unwrapped.ale.getScreenGrayscale()
        assert (picture == cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)).all()


@pytest.mark.parametrize(("env_id", "sticky"), [(BREAKOUT, 0), ("ale_py:ALE/Breakout-v5", 0.25)])
def test_a_step_is_four_frames_and_sticky_actions_are_the_ids(env_id, sticky):
    env = game(env_id)
    before = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(NOOP)[4]["episode_frame_number"] == before + 4
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == sticky


def test_games_start_after_a_varying_number_of_no_ops():
    env = game(noop_max=3, fire_on_reset=False)
    env.reset(seed=0)
    assert {env.reset()[1]["episode_frame_number"] for _ in range(20)} == {1, 2, 3}


@pytest.mark.parametrize("life_loss_ends", [True, False])
def test_fire_serves_each_ball_and_only_the_last_life_ends_the_game(life_loss_ends):
    env = game(life_loss_ends=life_loss_ends)
    env.reset(seed=0)
    steps = play(env, NOOP, 400)
    assert steps[-1][2:4] == (True, False)
    lives_left = [info["lives"] for *_, info in steps if info[LIFE_LOST]]
    assert lives_left == ([4, 3, 2, 1] if life_loss_ends else [])


def test_without_fire_the_game_waits_until_the_frame_limit():
    env = game(fire_on_reset=False, max_frames=300)
    env.reset(seed=0)
    *_, terminated, truncated, info = play(env, NOOP, 400)[-1]
    assert (terminated, truncated) == (False, True)
    assert (info["lives"], info["episode_frame_number"]) == (5, 300)


def test_the_score_is_raw_whatever_is_clipped():
    raw = game(INVADERS, clip_rewards=False)
    clipped = wrapper_chain([{"repeat_action": {"times": 1}}])(game(INVADERS))
    for seed in (0, None):
        raw.reset(seed=seed), clipped.reset(seed=seed)
        rewards = [step[1] for step in play(raw, FIRE, 150)]
        steps = play(clipped, FIRE, 150)
        assert max(rewards) > 1
        assert [step[1] for step in steps] == np.sign(rewards).tolist()
        assert [step[4][PAID] for step in steps] == np.cumsum(rewards).tolist()


@pytest.mark.parametrize("env_id", [BREAKOUT, "ALE/SpaceInvaders-v5"])
def test_an_episode_replays_from_the_state_before_its_reset(env_id):
    actions = np.random.default_rng(0).integers(4, size=150)

    def episode(env):
        record = [env.reset()[0].tobytes()]
        for action in actions:
            seen, reward, ended, _, info = env.step(action)
            record.append((seen.tobytes(), reward, ended, info[PAID], info[LIFE_LOST]))
        return record

    first, second = game(env_id), game(env_id)
    first.reset(seed=0)
    episode(first)
    generator = deepcopy(first.unwrapped.np_random.bit_generator.state)
    emulator = first.unwrapped.ale.cloneState(include_rng=True)
    second.reset(seed=1)
    second.unwrapped.np_random.bit_generator.state = generator
    second.unwrapped.ale.restoreState(emulator)
    assert episode(second) == episode(first)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("BrakeoutNoFrameskip-v4", {}, f"Did you mean '{BREAKOUT}'"),
        (BREAKOUT, {"frameskip": 2}, r"env\.atari\.frame_skip"),
        (BREAKOUT, {"dificulty": 1}, "Did you mean 'difficulty'"),
        (BREAKOUT, {"mode": 999}, "Cannot make"),
    ],
)
def test_bad_input_is_explained(env_id, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_atari(env_id, AtariSettings(), kwargs)


def test_native_refuses_what_it_cannot_do():
    with pytest.raises(InputError, match=r"'mode'.*native=false"):
        make_native_atari(BREAKOUT, AtariSettings(), {"mode": 4}, 2)
    with pytest.raises(InputError, match="max_pool=false"):
        make_native_atari(BREAKOUT, AtariSettings(frame_skip=1), {}, 2)


def test_native_reports_lives_and_resets_on_the_next_step():
    shared_metadata = dict(gym.vector.VectorEnv.metadata)
    games = make_native_atari(BREAKOUT, AtariSettings(), {}, 2)
    assert games.metadata["autoreset_mode"] == gym.vector.AutoresetMode.NEXT_STEP
    assert gym.vector.VectorEnv.metadata == shared_metadata
    games.reset(seed=2**64 - 1)
    steps = [games.step([NOOP, NOOP]) for _ in range(140)]
    for index in range(2):
        end = next(time for time, step in enumerate(steps) if step[2][index])
        infos = [step[4] for step in steps[: end + 2]]
        assert [info["lives"][index] for info in infos if info[LIFE_LOST][index]] == [4, 3, 2, 1]
        assert [info["lives"][index] for info in infos[-2:]] == [0, 5]


def test_native_has_the_same_spaces_and_raw_scores_for_each_game():
    settings = AtariSettings(grey=False, screen_size=32, frame_stack=2, noop_max=0, max_frames=600)
    kwargs = {"full_action_space": True}
    games = make_native_atari(INVADERS, settings, kwargs, 2)
    single = make_atari(INVADERS, settings, kwargs)
    assert games.single_observation_space == single.observation_space
    assert games.single_action_space == single.action_space == gym.spaces.Discrete(18)
    assert games.reset(seed=0)[0] in games.observation_space
    steps = [games.step([FIRE, NOOP]) for _ in range(160)]
    end = next(time for time, step in enumerate(steps) if step[3][0])
    hits = sum(step[1][0] for step in steps[: end + 1])
    assert end in (148, 149)
    assert steps[end][4][PAID][0] >= 5 * hits > 0
    assert steps[end][4][PAID][1] < steps[end][4][PAID][0]
    assert steps[end + 1][4][PAID].tolist() == [0, 0]
