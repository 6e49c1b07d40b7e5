"""Policies exported to C compile without warnings, and act as `policy.act` does."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.envs.spaces.nesting import leaves, pick
from surefoot.policy.policy import inside
from surefoot.settings.resolving import resolve
from tests.tools.exporting.compiler import build, run
from tests.tools.exporting.policies import (
    MASKED,
    SMALL,
    THRUST,
    UNMASKED,
    VECTOR,
    SortingNetwork,
    random_policy,
)

# Two instances take turns, and each starts a new episode after every fourth step.
STEPS, INSTANCES = 4, 2
PLAYER = """
#include <stdio.h>
#include <string.h>
#define POLICY_DECLARATIONS_ONLY
#include "policy.c"

static policy_state states[2];
static policy_input input;
static policy_output output;

int main(void) {
    memset(states, 0x7f, sizeof states);
    for (int turn = 0; fread(&input, sizeof input, 1, stdin); turn++) {
        if (turn / 2 % 4 == 0) policy_reset(&states[turn % 2]);
        policy_act(&states[turn % 2], &input, &output);
        fwrite(&output, sizeof output, 1, stdout);
    }
    return sizeof *states != STATE_BYTES;
}
"""


class SpectrumNetwork(sf.Network):
    def __init__(self, setup):
        pass

    def __call__(self, observation):
        return jnp.fft.rfft(observation).real


def struct(ports):
    return np.dtype([(x["name"], x["dtype"], tuple(x["shape"])) for x in ports], align=True)


def names(ports):
    return [port["name"] for port in ports]


def stated_bytes(file, what):
    return int(re.search(rf"{what} takes? ([\d,]+) bytes", file.read_text())[1].replace(",", ""))


def play(result, inputs):
    folder, size = result.file.parent, stated_bytes(result.file, "_state")
    (folder / "main.c").write_text(PLAYER)
    player = build(folder / "main", "-O2", f"-DSTATE_BYTES={size}", folder / "main.c", result.file)
    return np.frombuffer(run(player, inputs.tobytes()), struct(result.outputs)).reshape(
        inputs.shape
    )


def filled_leaves(space):
    return [path for path, leaf in leaves(space, "") if 0 not in leaf.shape]


def assert_acts_alike(policy, folder, *, masked=False):
    result = sf.export(policy, folder / "policy.c", mask=masked)
    space, inputs = policy.observation_space, np.zeros((3, STEPS, INSTANCES), struct(result.inputs))
    space.seed(0)
    observations = {place: space.sample() for place in np.ndindex(inputs.shape)}
    for place, observation in observations.items():
        for path, name in zip(filled_leaves(space), names(result.inputs), strict=False):
            inputs[name][place] = pick(observation, path)
    if masked:
        inputs["mask"] = np.random.default_rng(0).random(inputs["mask"].shape) < 0.4
        inputs["mask"][..., [0, -1]] = True
    outputs = play(result, inputs)
    for episode, instance in np.ndindex(len(inputs), INSTANCES):
        policy.reset()
        for place in ((episode, step, instance) for step in range(STEPS)):
            action = policy.act(observations[place], mask=inputs["mask"][place] if masked else None)
            paths = filled_leaves(policy.action_space)
            for path, name in zip(paths, names(result.outputs), strict=True):
                np.testing.assert_allclose(outputs[name][place], pick(action, path), atol=1e-4)
    assert len({row.tobytes() for row in outputs.ravel()}) > 1, "the policy never varies"
    assert "double" not in result.file.read_text()
    return result


@pytest.mark.parametrize("name", UNMASKED | MASKED)
def test_agrees_with_the_policy(name, tmp_path):
    assert_acts_alike(random_policy(*(UNMASKED | MASKED)[name]), tmp_path, masked=name in MASKED)


def test_keeps_only_the_actors_memory(tmp_path):
    policy = random_policy("ppo", VECTOR, THRUST, SMALL | {"memory": "lstm"})
    assert "float memory[16];" in assert_acts_alike(policy, tmp_path).file.read_text()


def test_takes_what_onnx_cannot(tmp_path):
    policy = random_policy("pg", VECTOR, THRUST, SMALL | {"custom": SortingNetwork})
    assert_acts_alike(policy, tmp_path)


def test_weights_in_bfloat16_are_not_copied_into_the_state(tmp_path):
    file = sf.export(random_policy(*UNMASKED["bfloat16"]), tmp_path / "policy.c").file
    assert stated_bytes(file, "_state") < 32 * 32 * 4 < stated_bytes(file, "tables")


def test_each_leaf_is_a_field_and_users_text_stays_text(tmp_path):
    text = "*/\n#error ??/\n/* é {name} \\"
    observation_space = Dict(
        {
            text: Box(-1, 1, (2, 2), np.float64),
            "a b": Discrete(3),
            "a-b": Box(-1, 1, ()),
            "a_b_2": Tuple([Discrete(3), MultiBinary(2)]),
            "empty": Box(-1, 1, (0,)),
            "int": VECTOR,
            "速度": VECTOR,
        }
    )
    action_space = Dict(aim=THRUST, fire=MultiBinary(2), gear=Discrete(3, start=1))
    trained = inside(random_policy("ppo", observation_space, action_space, SMALL))
    settings = resolve("ppo", None, [{"network": SMALL, "env": {"id": text}}]).settings
    result = assert_acts_alike(sf.Policy(replace(trained, settings=settings)), tmp_path)
    assert names(result.inputs) == [
        *("obs_error_name", "obs_a_b", "obs_a_b_2", "obs_a_b_2_0", "obs_a_b_2_1", "obs_int", "obs")
    ]
    assert names(result.outputs) == ["action_aim", "action_fire", "action_gear"]


def test_reads_a_mask_in_the_observation(tmp_path):
    space = Dict(action_mask=MultiBinary(3), memory=VECTOR)
    result = sf.export(random_policy("ppo", space, Discrete(3), SMALL), tmp_path / "policy.c")
    inputs = np.zeros(3, struct(result.inputs))
    inputs["obs_action_mask"] = np.eye(3)
    assert names(result.inputs) == ["obs_action_mask", "obs_memory"]
    assert play(result, inputs)["action"].tolist() == [0, 1, 2]


def test_an_optional_mask_may_be_left_blank(tmp_path):
    policy = random_policy("q-learning", Discrete(3), Discrete(3))
    result = sf.export(policy, tmp_path / "policy.c")
    best, worst = policy.q_table.argmax(1), policy.q_table.argmin(1)
    inputs = np.zeros((2, 3), struct(result.inputs))
    inputs["obs"], inputs["mask"][1] = np.arange(3), np.eye(3)[worst]
    assert play(result, inputs)["action"].tolist() == [[*best], [*worst]]


def test_two_policies_link_into_one_cpp_program(tmp_path):
    policies = {
        "left-arm": random_policy("q-learning", Discrete(3), Discrete(3)),
        "2 legs": random_policy("q-learning", Discrete(4), Discrete(9, start=5)),
    }
    objects = []
    for stem, policy in policies.items():
        file = sf.export(policy, tmp_path / f"{stem}.c", mask=False).file
        objects.append(build(file.with_suffix(".o"), "-c", file))
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #define LEFT_ARM_DECLARATIONS_ONLY
        #define POLICY_2_LEGS_DECLARATIONS_ONLY
        #include "left-arm.c"
        #include "2 legs.c"
        #define ACT(name) { name##_state s; name##_input i = {2}; name##_output o; \\
            name##_reset(&s); name##_act(&s, &i, &o); std::printf("%d ", int(o.action)); }
        int main() { ACT(left_arm) ACT(policy_2_legs) }
    """)
    main = build(
        tmp_path / "main", tmp_path / "main.cpp", *objects, compiler="c++", standard="c++11"
    )
    assert [*map(int, run(main).split())] == [policy.act(2) for policy in policies.values()]


def test_names_an_unsupported_operation_and_writes_nothing(tmp_path):
    policy = random_policy("pg", VECTOR, THRUST, SMALL | {"custom": SpectrumNetwork})
    with pytest.raises(sf.InputError, match=r"'fft'.* no C form"):
        sf.export(policy, tmp_path / "policy.c")
    assert not list(tmp_path.iterdir())


def test_the_manuals_program_runs_a_file_made_without_onnx_or_a_compiler(tmp_path, monkeypatch):
    policy, file = random_policy("dqn", Box(-3, 3, (4,)), Discrete(2), SMALL), tmp_path / "policy.c"
    policy.save(saved := tmp_path / "policy.safetensors")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        for module in ("onnx", "onnxruntime"):
            patch.setitem(sys.modules, module, None)
        command = ["export", str(saved), "--out", str(file), "--no-mask", "--json"]
        result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout) == {
        "file": str(file),
        "inputs": [{"name": "obs", "dtype": "float32", "shape": [4], "optional": False}],
        "outputs": [{"name": "action", "dtype": "int32", "shape": [], "optional": False}],
    }
    page = (Path(__file__).parents[3] / "docs/models/export.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search("```c\n(.*?)```", page, re.DOTALL)[1])
    printed = run(build(tmp_path / "main", tmp_path / "main.c", file))
    assert int(printed) == policy.act(np.float32([0, 0.5, -0.1, 0]))
