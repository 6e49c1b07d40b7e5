import subprocess
import sys

import psutil
import pytest

from tests.rollout.workers.helpers import running, wait_until

UNGUARDED_SCRIPT = """
import os, pathlib, re
import equinox as eqx, gymnasium as gym, jax
from gymnasium.envs.classic_control import CartPoleEnv
import surefoot as sf

class Jams(CartPoleEnv):
    def step(self, action):
        if os.path.exists("updated"):
            pathlib.Path("jammed").touch()
            re.match("(a+)+b", "a" * 99)  # Holds the interpreter's lock for good.
        return super().step(action)

class Tiny(sf.Network):
    layer: eqx.nn.Linear
    gain: float = eqx.field(static=True)

    def __init__(self, setup, gain):
        self.layer, self.gain = eqx.nn.Linear(4, 4, key=setup.key), gain

    def __call__(self, observation):
        return jax.nn.tanh(self.gain * self.layer(observation))

class Mine(sf.A2C):
    spare: int = 3

gym.register("Jams-v0", Jams)
sf.train(
    Mine(), "Jams-v0", workers=1, network={"custom": Tiny, "kwargs": {"gain": 2.0}},
    on_update=lambda step, row: pathlib.Path("updated").touch(), progress=False,
)
"""


@pytest.mark.end_to_end
def test_a_scripts_own_classes_reach_a_worker_which_does_not_outlive_kill_9(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    script, workers = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path), []
    try:
        wait_until(lambda: (tmp_path / "jammed").exists() or script.poll() is not None)
        assert script.poll() is None
        workers = psutil.Process(script.pid).children(recursive=True)
        assert len(workers) == 1
        script.kill()
        wait_until(lambda: not running(workers), 30)
    finally:
        script.kill()
        script.wait()
        for worker in running(workers):
            worker.kill()
