"""Which devices a run gets, and which sizes they can share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from surefoot import kit
from surefoot.core.errors import InputError
from surefoot.learning import placement
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.compute.devices import CPU, Devices
from surefoot.settings.resolving import resolve
from tests.support import train

GPU = Devices("gpu")
VECTOR, PICTURE = Box(-1, 1, (4,)), Box(0, 255, (84, 84, 1), np.uint8)


def devices_for(name, observations=VECTOR, is_compiled=False, had_gpu=None, **values):
    settings = resolve(name, None, [values], preset=False).settings
    actions = Box(-1, 1, (1,)) if name == "sac" else Discrete(2)
    bound = bind(settings.algorithm, kit.Spaces(observations, actions), settings.network)
    return placement.placed(bound, settings, is_compiled, had_gpu).devices


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("ppo", {}, CPU),
        ("ppo", {"batch_size": 2048}, GPU),
        ("ppo", {"n_envs": 1024}, CPU),
        ("ppo", {"n_envs": 1024, "is_compiled": True}, GPU),
        ("a2c", {"n_envs": 64, "n_steps": 64}, GPU),
        ("sac", {}, GPU),
        ("sac", {"hidden": [64, 64]}, CPU),
        ("dqn", {"observations": PICTURE, "batch_size": 4}, GPU),  # It has 1.7 million weights.
        ("q-learning", {"observations": Discrete(9), "n_envs": 1024, "is_compiled": True}, CPU),
        ("sac", {"device": "cpu"}, CPU),
        ("sac", {"had_gpu": False}, CPU),
        ("ppo", {"had_gpu": True}, GPU),
    ],
)
def test_auto_takes_a_gpu_only_for_large_work(name, values, expected, monkeypatch):
    monkeypatch.setattr(placement, "first_gpu", lambda _: GPU)
    assert devices_for(name, **values) == expected


def test_a_run_that_began_on_a_gpu_goes_on_without_one():
    assert devices_for("sac", had_gpu=True, device="auto") == CPU


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("ppo", {"n_envs": 6}, "n_envs=6 .* such as 8"),
        ("a2c", {"n_envs": 1}, "n_envs=1 .* such as 4"),
        ("dqn", {"n_envs": 2, "is_compiled": True}, "n_envs=2"),
        ("ppo", {"batch_size": 50}, "batch_size=50 .* such as 52"),
        ("dqn", {"batch_size": 32, "memory": "gru", "sequence_length": 16}, "of 16 .* such as 64"),
        ("q-learning", {"observations": Discrete(9)}, "table of values .* use dqn"),
    ],
)
def test_what_cannot_be_split_is_refused(name, values, message, monkeypatch):
    monkeypatch.setattr(placement, "find_devices", lambda _, count: Devices("gpu", 0, count))
    with pytest.raises(InputError, match=message):
        devices_for(name, n_devices=4, **values)
    assert devices_for("dqn", n_devices=4, n_envs=2).count == 4


def test_too_few_devices_are_refused():
    with pytest.raises(InputError, match=r"n_devices is 64, .* JAX_NUM_CPU_DEVICES=64"):
        train("ppo", "CartPole-v1", n_devices=64)


@pytest.mark.end_to_end
def test_on_four_simulated_devices(monkeypatch):
    """JAX counts its devices once, so those tests need a process of their own."""
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    file = Path(__file__).with_name("four_devices.py")
    done = subprocess.run([sys.executable, "-m", "pytest", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
