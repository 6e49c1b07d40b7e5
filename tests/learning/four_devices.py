"""Tests that need four CPU devices, which `test_placement.py` runs. The second plays a GPU."""

import re

import gymnasium as gym
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.learning import acting, placement
from surefoot.learning.compute import engines
from surefoot.learning.compute.devices import Devices
from surefoot.learning.learners import off_policy
from surefoot.runs import tensor_file
from surefoot.runs.tensor_file import read_tree
from surefoot.training.session import opening_words
from tests.support import Wander, assert_same_runs, stop_after, surefoot, train

# A hidden layer of 20 units and minibatches of 48 rows are easy to find in a compiled program.
SIZES = {"hidden": [20], "batch_size": 48}
PPO = SIZES | {"n_envs": 8, "n_steps": 18, "n_epochs": 2}
REPLAY = SIZES | {"learning_starts": 60, "buffer_size": 1000}
CLONING = {"data": {"source": "random", "episodes": 1, "cloning_steps": 3}}
CARD = Devices("cpu", start=1)


class Bespoke(sf.A2C):
    """A user's algorithm, which picks its own rows."""

    def update(self, state, batch, key, clock):
        rows = jax.tree.map(lambda x: x[-12:, 4:], batch)
        return super().update(state, rows, key, clock)


@pytest.fixture
def programs(monkeypatch):
    """Each runner on JAX with its state's length, and the text of what it compiled."""
    found, call = {}, engines._JaxRunner.__call__

    def spy(runner, state, arguments):
        state, results = call(runner, state, arguments)
        if runner not in found:
            lowered = runner._jitted.lower(state, runner._courier.send(arguments))
            found[runner] = len(state), lowered.compile().as_text()
        assert runner._jitted._cache_size() == 1
        return state, results

    monkeypatch.setattr(engines._JaxRunner, "__call__", spy)
    return found


def assert_alike(first, second, start):
    """The same change from `start`, but for rounding."""
    first, second, start = (run.policy.weights for run in (first, second, start))
    assert any((first[name] != start[name]).any() for name in first if "weight" in name)
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("algorithm", "env", "steps", "settings"),
    [
        ("ppo", "CartPole-v1", 144, PPO),
        ("ppo", Wander, 144, PPO | {"workers": 2}),
        (
            "sac",
            "Pendulum-v1",
            70,
            REPLAY | {"backend": "gymnasium", "batch_norm": True, **CLONING},
        ),
        ("dqn", Wander, 70, REPLAY | {"memory": "gru", "sequence_length": 4}),
        (Bespoke, Wander, 144, {"hidden": [20], "n_envs": 8, "n_steps": 18}),
    ],
)
def test_updates_are_split_and_equal_one_devices(algorithm, env, steps, settings, programs):
    spread = train(algorithm, env, steps, n_devices=4, **settings)
    text = "\n".join(text for _, text in programs.values())
    shapes = re.findall(r"= f32\[([\d,]+)\]\S* dot\(", text)
    products = {tuple(map(int, shape.split(","))) for shape in shapes}
    assert (12, 20) in {shape[-2:] for shape in products}
    # Batch norms read two batches at once, and cloning's have 128 rows.
    assert not any({48, 2 * 48, 128, 2 * 128} & {*shape} for shape in products), products
    sums = re.findall(r"= (.*) all-reduce(?:-start)?\(", text)
    assert any(re.search(r"\d,20\]|20,\d+\]", shapes) for shapes in sums), "No weight's gradient."
    assert not re.search(r"\[\d{3,},\d+\]\S* all-\w+\(", text), "Replay crosses between devices."
    alone = train(algorithm, env, steps, **settings)
    assert_alike(spread, alone, train(algorithm, env, steps, **settings, learning_rate=0))


def test_a_run_resumes_exactly_and_goes_on_anywhere(tmp_path, monkeypatch):
    def spread(name, **more):
        return train("ppo", "CartPole-v1", 576, out=tmp_path / name, n_devices=4, **PPO, **more)

    whole = spread("whole")
    for name in ("resumed", "moved"):
        assert 144 < spread(name, on_episode=stop_after(10)).steps < 432
    sf.resume(tmp_path / "resumed", progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "resumed")
    moved = sf.resume(tmp_path / "moved", n_devices=1, progress=False)
    assert_alike(whole, moved, train("ppo", "CartPole-v1", 144, **PPO))

    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")
    for command in (("eval", "--episodes", 1), ("export", "--out", tmp_path / "policy.c")):
        done = surefoot(command[0], tmp_path / "whole", *command[1:])
        assert done.returncode == 0, done.stderr


@pytest.fixture
def card(monkeypatch):
    """`auto` takes the second device, and acting on JAX treats it as far away."""
    for module in (placement, opening_words):
        monkeypatch.setattr(module, "first_gpu", lambda _: CARD)
    monkeypatch.setattr(placement, "_LEAST_WORK_FOR_A_GPU", 0)
    monkeypatch.setattr(acting, "runs_on_cpu", lambda: False)


def play(agent, steps):
    observation = np.ones(
        agent.policy.observation_space.shape, agent.policy.observation_space.dtype
    )
    for _ in range(steps):
        agent.act(observation)
        agent.observe(observation, 1.0, False)


@pytest.mark.parametrize(
    ("space", "settings", "uploads"),
    [
        (gym.spaces.Box(-1, 1, (4,)), {}, 1),  # Acting is native, and stays on the host.
        (gym.spaces.Box(-1, 1, (4,)), {"engine": "jax"}, 2),
        # Storing the step, drawing a minibatch, sending its frames, and the report.
        (gym.spaces.Box(0, 255, (8, 8, 1), np.uint8), {}, 4),
    ],
)
def test_a_step_makes_few_copies_to_the_card(space, settings, uploads, card, programs, capfd):
    settings = REPLAY | {"train_freq": 1, "learning_starts": 2} | settings
    play(agent := sf.Agent("dqn", space, gym.spaces.Discrete(2), **settings), 3)
    capfd.readouterr()
    with jax.transfer_guard_host_to_device("log"):
        play(agent, 10)
    assert capfd.readouterr().err.count("host-to-device transfer") == 10 * uploads
    assert agent.updates == 12
    assert max(n_buffers for n_buffers, _ in programs.values()) <= 5
    (weights,) = agent._loop.device_state.weight_leaves  # One copy brings them back.
    assert weights.devices() == set(CARD.members)


def test_a_checkpoint_fetches_only_filled_rows_a_piece_at_a_time(card, tmp_path, monkeypatch):
    spaces = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)
    play(agent := sf.Agent("dqn", *spaces, **REPLAY | {"buffer_size": 100_000}), 60)
    (held,) = agent._loop.device_state.state.replay.rows
    fetched, asarray = [], np.asarray

    def spy(array, *args, **kwargs):
        if isinstance(array, jax.Array) and array.shape[1:] == held.shape[1:]:
            fetched.append(len(array))
        return asarray(array, *args, **kwargs)

    monkeypatch.setattr(tensor_file, "_PIECE_BYTES", 16 * held[0].nbytes)
    monkeypatch.setattr(off_policy.np, "asarray", spy)
    agent.save(tmp_path / "agent.safetensors")
    assert fetched == [16] * 4
    stored = read_tree(tmp_path / "agent.safetensors", "agent")["learner"]["state"]
    np.testing.assert_equal(stored["replay.rows.0"][:], asarray(held)[:60])


def test_a_run_says_that_it_leaves_the_gpu_and_keeps_to_that(card, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(placement, "_LEAST_WORK_FOR_A_GPU", 10**7)
        train("ppo", "CartPole-v1", 144, out=tmp_path, progress=True, **PPO)
    assert "leaves the GPU idle" in "".join(capsys.readouterr())
    sf.resume(tmp_path, 288)
    assert "leaves the GPU idle" in "".join(capsys.readouterr())
