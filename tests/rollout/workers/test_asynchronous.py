import time

import gymnasium as gym
import numpy as np
import pytest
from safetensors.numpy import load_file

import surefoot as sf
from tests.rollout.workers.helpers import (
    IMPALA,
    SMALL,
    Signs,
    claim,
    knows_the_signs,
    recent_accuracy,
    wait_until,
)

DQN = {
    **SMALL,
    "n_envs": 2,
    "learning_starts": 40,
    "train_freq": 4,
    "batch_size": 16,
    "buffer_size": 1000,
    "learning_rate": 0.02,
    "gamma": 0.5,
    "n_steps": 2,
    "epsilon": 0.2,
    "log": {"every": 0},
}


def train_with_a_straggler(algorithm, steps, folder, **settings):
    """One worker stands still until the other has fed 12 updates, and then the other waits."""
    rows = []

    def hold_up(steps):
        if claim(folder / "straggler"):
            wait_until((folder / "go").exists)
        elif (folder / "go").exists() and not (folder / "dropped").exists():
            time.sleep(0.01)

    def note(step, row):
        rows.append(row)
        if len(rows) == 12:
            (folder / "go").touch()
        if row["dropped_segments"]:
            (folder / "dropped").touch()

    run = sf.train(algorithm, lambda: Signs(hold_up), steps, workers=2, on_update=note, **settings)
    return run, rows


def test_impala_learns_past_a_straggler_and_drops_what_is_too_old(tmp_path):
    run, rows = train_with_a_straggler("impala", 3000, tmp_path, parallel={"max_lag": 4}, **IMPALA)

    assert 1 <= max(row["policy_lag"] for row in rows) <= 4
    assert rows[11]["dropped_segments"] == 0 < rows[-1]["dropped_segments"]
    assert recent_accuracy(run) > 0.9


@pytest.mark.end_to_end
def test_workers_feed_one_replay_at_the_set_ratio_and_resume(tmp_path):
    parallel = {"max_lag": 4, "segment_steps": 16}
    run, rows = train_with_a_straggler(
        "dqn", 1000, tmp_path, parallel=parallel, out=tmp_path / "run", **DQN
    )
    longer = sf.resume(tmp_path / "run", 1500, env=Signs, progress=False)

    assert 1 <= max(row["policy_lag"] for row in rows) <= 4
    assert rows[-1]["dropped_segments"] > 0
    assert longer.resumed_from == run.steps
    for each, steps in ((run, 1000), (longer, 1500)):
        assert steps <= each.steps < steps + 16
        assert each.updates == each.steps // 4 - 9
        assert knows_the_signs(each.policy)


def test_replay_holds_each_step_once_when_the_envs_do_not_divide_evenly(tmp_path):
    settings = DQN | {"n_envs": 3, "parallel": {"max_lag": 1000, "segment_steps": 8}}
    run = sf.train("dqn", Signs, 600, workers=2, out=tmp_path, **settings)

    stored = load_file(max((tmp_path / "checkpoints").glob("*.safetensors")))
    assert [x for name, x in stored.items() if name.endswith("replay.count")] == [run.steps]


@pytest.mark.exhaustive
def test_workers_wait_for_a_slow_learner(tmp_path):
    def count(steps):
        with (tmp_path / "steps").open("a") as file:
            file.write(".")

    def dawdle(step, row):
        time.sleep(0.05)
        ahead.append((tmp_path / "steps").stat().st_size - step)

    ahead = []
    settings = DQN | {"parallel": {"segment_steps": 16}}
    sf.train("dqn", lambda: Signs(count), 600, workers=2, on_update=dawdle, **settings)
    assert 0 < max(ahead) <= 2 * 2 * 16


@pytest.mark.exhaustive
@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_continuous_control_runs_on_workers(algorithm):
    run = sf.train(algorithm, "Pendulum-v1", 256, workers=2, learning_starts=200, **SMALL)
    assert run.config["env"]["n_envs"] == 2
    assert run.updates == run.steps - 199


@pytest.mark.exhaustive
def test_vector_envs_of_images_feed_the_frame_store():
    def pictures():
        def draw(sign):
            return np.full((36, 36, 1), 255 * (sign[0] > 0), np.uint8)

        space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        return gym.wrappers.TransformObservation(Signs(), draw, space)

    settings = {name: value for name, value in DQN.items() if name != "n_envs"}
    run = sf.train(
        "dqn", lambda: gym.vector.SyncVectorEnv([pictures] * 2), 128, workers=2, **settings
    )
    assert run.config["env"]["n_envs"] == 4
    assert (run.steps, run.updates) == (128, 128 // 4 - 9)
