"""Videos, the live window, and Weights & Biases (offline)."""

import ctypes.util
import json

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import surefoot as sf
from tests.support import Corridor, surefoot, tiny_ppo, train


class Drawn(Corridor):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}
    frames = 0

    def render(self):
        Drawn.frames += 1
        return np.full((31, 45, 3), 60 * self.position, np.uint8)


def brightness(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    next(reader)
    return [round(np.median(np.frombuffer(frame, np.uint8)) / 60) for frame in reader]


@pytest.mark.parametrize("name", ["play.mp4", "play.gif"])
def test_an_evaluation_is_recorded_frame_by_frame(name, tmp_path):
    sf.evaluate(tiny_ppo(Drawn, 50).policy, episodes=2, video=tmp_path / name)
    assert brightness(tmp_path / name) == [0, 1, 2] * 2


def test_training_records_evaluations_and_every_so_many_episodes(tmp_path):
    watching = {"eval": {"every": 50, "video": True}, "log": {"video_every": 20}}
    run = tiny_ppo(Drawn, 100, out=tmp_path, **watching)
    videos = sorted((tmp_path / "videos").iterdir())
    assert [video.stem for video in videos] == [
        *("episode-000021", "episode-000041", "eval-0000000050", "eval-0000000100")
    ]
    assert all(brightness(video) == [0, 1, 2] for video in videos)
    assert run.statistics == tiny_ppo(Drawn, 100).statistics


def test_the_window_shows_every_step():
    before = Drawn.frames
    tiny_ppo(Drawn, 50, render=True)
    assert Drawn.frames - before > 25


def test_what_cannot_be_rendered_is_refused_before_training(tmp_path):
    with pytest.raises(sf.InputError, match="cannot be rendered"):
        tiny_ppo(Corridor, out=tmp_path / "run", eval={"every": 50, "video": True})
    assert not (tmp_path / "run").exists()


@pytest.mark.end_to_end
def test_mujoco_is_recorded_without_a_display(tmp_path, monkeypatch):
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("OSMesa is not installed")
    monkeypatch.delenv("DISPLAY", raising=False)
    env = gym.make("Hopper-v5")
    sf.Agent("a2c", env.observation_space, env.action_space).policy.save(tmp_path / "policy")
    arguments = "--env", "Hopper-v5", "--steps", 2, "--video", tmp_path / "hop.mp4"
    result = surefoot("eval", tmp_path / "policy", *arguments)
    assert result.returncode == 0, result.stderr
    assert len(brightness(tmp_path / "hop.mp4")) == 3


def test_wandb_keeps_one_id_across_resumes(tmp_path, monkeypatch):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    run = tmp_path / "run"
    try:
        train("q-learning", "FrozenLake-v1", 50, out=run, log={"to": ["wandb"]})
        sf.resume(run, 100, progress=False)
    finally:
        import wandb

        wandb.teardown()
    logs = list(run.glob("wandb/offline-run-*/*.wandb"))
    assert {log.stem for log in logs} == {
        f"run-{json.loads((run / 'meta.json').read_text())['id']}"
    }
    assert all(b"episode/reward" in log.read_bytes() for log in logs)


@pytest.mark.parametrize("fps", [30, 125])
def test_a_gif_plays_at_the_envs_speed_and_nothing_forks(fps, tmp_path, monkeypatch, recwarn):
    monkeypatch.setitem(Drawn.metadata, "render_fps", fps)
    monkeypatch.setattr(Drawn, "render", lambda env: np.full((8, 8, 3), env.position, np.uint8))
    policy = tiny_ppo(Corridor, 50).policy
    sf.evaluate(policy, Drawn(fps - 1), episodes=1, video=tmp_path / "second.gif")
    assert not [warning for warning in recwarn if "fork" in str(warning.message)]
    with Image.open(tmp_path / "second.gif") as gif:
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert min(delays) >= 20  # Viewers stretch anything shorter.
    assert sum(delays) == pytest.approx(1000, abs=20)
