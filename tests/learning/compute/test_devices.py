"""What a GPU needs, as far as that can be seen without one."""

import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import surefoot as sf
from surefoot.learning.compute import devices
from surefoot.learning.compute.transfer import Bundle
from surefoot.runs.tensor_file import read_tree, write_tree
from tests.support import TINY_DQN

SPACES = Box(-1, 1, (2,)), Discrete(2)


def test_products_on_a_gpu_are_true_float32_unless_the_user_chose_otherwise(monkeypatch):
    monkeypatch.setattr(jax, "default_device", nullcontext)

    def precision(platform):
        with devices.on_device(SimpleNamespace(platform=platform)):
            (product,) = jax.make_jaxpr(jax.lax.dot)(np.eye(2), np.eye(2)).eqns
        return product.params["precision"] and product.params["precision"][0].name

    assert (precision("gpu"), precision("cpu")) == ("HIGHEST", None)
    with jax.default_matmul_precision("tensorfloat32"):
        assert precision("gpu") == "HIGH"


def test_jax_starts_without_reserving_the_card(monkeypatch):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(jax, "devices", lambda: os.environ.get(name))
    assert devices.start_jax() == "false" and name not in os.environ
    monkeypatch.setenv(name, "true")
    assert devices.start_jax() == "true"


def test_an_agent_that_was_saved_on_a_gpu_loads_without_one(tmp_path, caplog):
    agent, file = sf.Agent("dqn", *SPACES, **TINY_DQN), tmp_path / "agent.safetensors"
    agent.save(file)
    tree = read_tree(file, "agent")
    tree["settings"]["device"] = "gpu:7"
    write_tree(file, "agent", tree)
    np.testing.assert_equal(sf.Agent.load(file).policy.weights, agent.policy.weights)
    assert "no gpu:7" in caplog.text


def test_the_weights_are_fetched_without_the_replay(monkeypatch):
    agent, fetched = sf.Agent("dqn", *SPACES, **TINY_DQN | {"buffer_size": 5000}), []
    to_host = Bundle.to_host
    monkeypatch.setattr(Bundle, "to_host", lambda self, x: fetched.extend(x) or to_host(self, x))
    weights = agent.policy.weights
    assert 0 < sum(x.size for x in fetched) == sum(x.size for x in weights.values())


CARD = """
from jax.extend.backend import register_backend_factory

def initialize():
    register_backend_factory("card", lambda: print("The card was started."), priority=400)
"""
PROGRAM = """
import jax.numpy as jnp
import surefoot as sf

settings = {"steps": 8, "n_envs": 1, "eval": {"every": 0}, "progress": False}
sf.train("q-learning", "FrozenLake-v1", out="run", device="cpu", **settings)
policy, kept = sf.load("run"), jnp.ones(2)
policy.q_values(0), sf.export("run", "policy.c")
print("So far, the CPU alone.")
sf.Agent("q-learning", policy.observation_space, policy.action_space)
print((kept + jnp.ones(2)).tolist(), policy.q_values(0).shape)
"""


@pytest.mark.end_to_end
def test_other_back_ends_start_only_once_a_device_setting_asks_for_them(tmp_path, monkeypatch):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/card.py").write_text(CARD)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    expected = ["So far, the CPU alone.", "The card was started.", "[2.0, 2.0] (4,)"]
    assert done.stdout.splitlines() == expected, done.stderr
