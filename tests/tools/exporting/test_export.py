"""Policies exported to ONNX act as `policy.act` does."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.envs.spaces.nesting import leaves, pick
from surefoot.policy.policy import inside
from tests.tools.exporting.policies import (
    MASKED,
    SMALL,
    THRUST,
    UNMASKED,
    VECTOR,
    SortingNetwork,
    random_policy,
)

onnxruntime = pytest.importorskip("onnxruntime")


def open_exported(policy, folder, **options):
    result = sf.export(policy, folder / "policy.onnx", **options)
    return result, onnxruntime.InferenceSession(result.file)


def assert_acts_alike(policy, folder, *, masked=False, episodes=6, steps=4):
    """Plays the episodes side by side in one batch, and then one at a time with the policy."""
    result, session = open_exported(policy, folder, mask=masked)
    space, random = policy.observation_space, np.random.default_rng(0)
    space.seed(0)
    observations = [[space.sample() for _ in range(episodes)] for _ in range(steps)]
    ports = {port["name"]: port for port in result.inputs}
    masks = np.full((steps, episodes), None)
    if masked:
        masks = random.random((steps, episodes, *ports["mask"]["shape"][1:])) < 0.4
        masks[..., [0, -1]] = True
    feed, outputs = {}, []
    if "memory" in ports:
        feed["memory"] = np.zeros((episodes, ports["memory"]["shape"][1]), np.float32)
    for rows, mask in zip(observations, masks, strict=True):
        for (path, _), port in zip(leaves(space, ""), result.inputs, strict=False):
            feed[port["name"]] = np.array([pick(row, path) for row in rows], port["dtype"])
        outputs.append(session.run(None, feed | ({"mask": mask} if masked else {})))
        if "memory" in ports:
            feed["memory"] = outputs[-1][-1]
    for episode in range(episodes):
        policy.reset()
        for step in range(steps):
            action = policy.act(observations[step][episode], mask=masks[step][episode])
            for index, (path, _) in enumerate(leaves(policy.action_space, "")):
                found = outputs[step][index][episode]
                np.testing.assert_allclose(found, pick(action, path), atol=1e-4)
    assert len(np.unique(np.array([row[0] for row in outputs]))) > 1, "the policy never varies"
    return result


def names(ports):
    return [port["name"] for port in ports]


@pytest.mark.parametrize("name", UNMASKED)
def test_agrees_with_the_policy(name, tmp_path):
    assert_acts_alike(random_policy(*UNMASKED[name]), tmp_path)


@pytest.mark.parametrize("name", MASKED)
def test_obeys_masks(name, tmp_path):
    assert_acts_alike(random_policy(*MASKED[name]), tmp_path, masked=True)


def test_carries_only_the_actors_memory(tmp_path):
    policy = random_policy("ppo", VECTOR, THRUST, SMALL | {"memory": "lstm"})
    result = assert_acts_alike(policy, tmp_path)
    assert names(result.outputs) == ["action", "next_memory"]
    assert result.inputs[1]["shape"] == ["batch", 16]


def test_names_each_leaf_of_nested_spaces(tmp_path):
    observation_space = Dict(
        pose=Box(-1, 1, (2, 2), np.float64), tool=Tuple([Discrete(3), MultiBinary(2)])
    )
    action_space = Dict(aim=THRUST, fire=MultiBinary(2), gear=Discrete(3, start=1))
    result = assert_acts_alike(random_policy("ppo", observation_space, action_space), tmp_path)
    assert names(result.inputs) == ["pose", "tool.0", "tool.1"]
    assert names(result.outputs) == ["action.aim", "action.fire", "action.gear"]


def test_reads_a_mask_in_the_observation_and_avoids_taken_names(tmp_path):
    space = Dict(action_mask=MultiBinary(3), memory=VECTOR)
    result, session = open_exported(random_policy("ppo", space, Discrete(3), SMALL), tmp_path)
    assert names(result.inputs) == ["obs.action_mask", "obs.memory"]
    feed = {"obs.action_mask": np.eye(3, dtype=np.int8), "obs.memory": np.zeros((3, 5), "float32")}
    assert session.run(None, feed)[0].tolist() == [0, 1, 2]


def test_the_mask_is_optional_where_the_env_is_unknown(tmp_path):
    policy = random_policy("q-learning", Discrete(3), Discrete(3))
    _, session = open_exported(policy, tmp_path)
    feed = {"obs": np.arange(3)}
    assert session.run(None, feed)[0].tolist() == policy.q_table.argmax(1).tolist()
    worst = policy.q_table.argmin(1)
    assert session.run(None, feed | {"mask": np.eye(3, dtype=bool)[worst]})[0].tolist() == [*worst]


@pytest.mark.parametrize("name", ["policy.onnx", "policy.c"])
def test_a_file_holds_no_argument_or_path_of_the_users(name, tmp_path):
    trained = inside(random_policy("q-learning", Discrete(3), Discrete(3)))
    settings = trained.settings.changed(
        env={"id": "/secret/shop.py:Shop", "kwargs": {"api_key": "secret"}},
        eval={"env_kwargs": {"api_key": "secret"}},
    )
    policy = sf.Policy(replace(trained, settings=settings))
    content = sf.export(policy, tmp_path / name).file.read_bytes()
    assert b"Shop" in content and b"q-learning" in content
    assert b"secret" not in content


def test_names_an_unsupported_operation_and_writes_nothing(tmp_path):
    policy = random_policy("pg", VECTOR, THRUST, SMALL | {"custom": SortingNetwork})
    with pytest.raises(sf.InputError, match="'sort'"):
        sf.export(policy, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    policy = random_policy("q-learning", Discrete(3), Discrete(3))
    assert sf.export(policy, "~/policy.c").file == tmp_path / "policy.c"
    policy.save("~/policy.safetensors")
    assert {file.name for file in tmp_path.iterdir()} == {"policy.c", "policy.safetensors"}


def test_the_runtimes_telemetry_is_off_before_it_is_imported(tmp_path, monkeypatch):
    def stop(*_):
        raise ImportError(os.environ.get("ORT_DISABLE_TELEMETRY"))

    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr("surefoot.tools.exporting.export.import_extra", stop)
    with pytest.raises(ImportError, match=r"^1$"):
        sf.export(random_policy("q-learning", Discrete(3), Discrete(3)), tmp_path / "a.onnx")


def test_refuses_bad_requests(tmp_path):
    policy = random_policy("pg", VECTOR, THRUST, SMALL)
    with pytest.raises(sf.InputError, match=r"\.onnx"):
        sf.export(policy, tmp_path / "policy.safetensors")
    with pytest.raises(sf.InputError, match="discrete actions"):
        sf.export(policy, tmp_path / "policy.onnx", mask=True)
    with pytest.raises(sf.InputError, match="sizes from a PettingZoo env"):
        sf.export(policy, tmp_path / "policy.c", config={"env.id": "tests.games:Drift"})


def test_a_model_that_disagrees_is_not_written(tmp_path, monkeypatch):
    from surefoot.tools.exporting.onnx import tracing

    monkeypatch.setitem(tracing._RULES, "argmax", tracing._RULES["argmin"])
    with pytest.raises(sf.SurefootError, match="act differently"):
        sf.export(random_policy("q-learning", Discrete(3), Discrete(3)), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.platform
def test_a_trained_policy_scores_the_same_in_the_example_without_jax(tmp_path):
    run = sf.train("q-learning", "Taxi-v4", 10_000, out=tmp_path / "run", eval={"every": 0})
    file = tmp_path / "new" / "taxi.onnx"
    result = CliRunner().invoke(app, ["export", str(run.folder), "--out", str(file), "--json"])
    assert result.exit_code == 0, result.output
    inputs = json.loads(result.stdout)["inputs"]
    assert {port["name"]: port["optional"] for port in inputs} == {"obs": False, "mask": False}

    example = Path(__file__).parents[3] / "examples" / "run_onnx.py"
    without_jax = (
        "import runpy, sys; sys.modules.update(jax=None, surefoot=None); "
        f"runpy.run_path({str(example)!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", without_jax, str(file), "Taxi-v4"]
    played = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(played.stdout.split()[-1]) == pytest.approx(sf.evaluate(run.policy).mean)
