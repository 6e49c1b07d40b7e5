"""An env whose copies can be made to misbehave, and ways to watch a run's processes."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

QUIET = {"progress": False, "eval": {"every": 0}}
SMALL = {"network": {"hidden": [8]}, **QUIET}
PPO = {"n_envs": 3, "n_steps": 16, "batch_size": 48, "n_epochs": 4, "learning_rate": 0.02, **SMALL}
IMPALA = {"n_envs": 3, "n_steps": 8, "learning_rate": 0.02, "gamma": 0.5, **SMALL}
ROLLOUT = 3 * 16


class Signs(gym.Env):
    """Pays for naming the sign of the observation. `before_step` is given the steps so far."""

    observation_space = gym.spaces.Box(-1.0, 1.0, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, before_step: Callable[[int], object] = lambda steps: None):
        self._before_step, self._steps = before_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            print(f"process {os.getpid()} seeded with {seed}")
        self._left = self.np_random.integers(4, 10)
        return self._observe(), {}

    def step(self, action):
        self._before_step(self._steps)
        self._steps, self._left = self._steps + 1, self._left - 1
        reward = float(action == (self._sign > 0))
        return self._observe(), reward, bool(self._left == 0), False, {}

    def _observe(self):
        self._sign = self.np_random.choice([-1.0, 1.0])
        return np.array([self._sign], np.float32)


def claim(marker: Path) -> bool:
    """Whether this process was the first to ask."""
    with suppress(FileExistsError), marker.open("x") as file:
        file.write(str(os.getpid()))
    return marker.read_text() == str(os.getpid())


def knows_the_signs(policy) -> bool:
    return [policy.act(np.array([sign], np.float32)) for sign in (-1, 1)] == [0, 1]


def recent_accuracy(run) -> float:
    episodes = list(run.episodes)[-30:]
    return sum(episode.reward for episode in episodes) / sum(e.length for e in episodes)


def running(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def local_workers() -> list[psutil.Process]:
    children = running(psutil.Process().children())
    return [child for child in children if "processes.child" in " ".join(child.cmdline())]


def signal_the_job(number: int) -> None:
    """Signal this process and all that it has started, as a scheduler does."""
    for process in running([*psutil.Process().children(recursive=True), psutil.Process()]):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
