"""An export speaks to the env itself, whatever wrappers its policy was trained behind."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import surefoot as sf
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.nesting import leaves, pick
from surefoot.policy.policy import inside
from tests.support import TINY_PPO, train
from tests.tools.exporting.policies import SMALL, THRUST, random_policy
from tests.tools.exporting.test_c_file import play, struct

onnxruntime = pytest.importorskip("onnxruntime")
GAUGES = Box(np.float32([0, -50, 900]), np.float32([10, 50, 1100]))


class Gauges(gym.Env):
    def __init__(self, observation_space=GAUGES):
        self.observation_space, self.action_space = observation_space, THRUST
        self.shown, self.taken = [], []

    def reset(self, *, seed=None, options=None):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], {}

    def step(self, action):
        self.taken.append(action)
        return self.shown[-1], 0.0, True, False, {}


class Doubled(gym.ObservationWrapper):
    def observation(self, observation):
        return 2 * observation


class Tipped(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


def behind(wrappers, env):
    """A random policy, and the env behind its wrappers."""
    source = EnvSource(EnvSettings.parse({"wrappers": wrappers}), env)
    wrapped = source.make()
    trained = inside(random_policy("ppo", wrapped.observation_space, wrapped.action_space, SMALL))
    settings = trained.settings.changed(env=source.settings)
    policy = sf.Policy(replace(trained, settings=settings, env_spaces=source.own_spaces))
    return policy, policy.make_env(env)


@pytest.mark.parametrize(
    ("space", "wrappers"),
    [
        (GAUGES, [{"type": "keep", "entries": [-1, 0]}, {"type": "scale", "low": -1}, Tipped]),
        (
            Dict(a=GAUGES, b=Discrete(3), c=Box(-1, 1, (2,))),
            [
                {"type": "keep", "entries": ["b", "c"]},
                {"type": "discretise_actions", "bins": [3, 4]},
            ],
        ),
        (
            GAUGES,
            [
                {"type": "scale", "factor": 0.1},
                {"type": "discretise", "bins": [4, 3, 2], "low": [None, -2, None], "joint": True},
                {"type": "discretise_actions", "joint": False},
                "clip_reward",
            ],
        ),
    ],
)
def test_a_file_takes_the_envs_observation_and_gives_its_action(space, wrappers, tmp_path):
    space.seed(0)
    policy, wrapped = behind(wrappers, env := Gauges(space))
    for _ in range(40):
        wrapped.step(policy.act(wrapped.reset()[0]))
    assert len(np.unique(env.taken, axis=0)) > 1
    columns = [[pick(row, path) for row in env.shown] for path, _ in leaves(space, "")]

    result = sf.export(policy, tmp_path / "policy.onnx", mask=False)
    feed = {
        x["name"]: np.array(own, x["dtype"]) for x, own in zip(result.inputs, columns, strict=True)
    }
    (actions,) = onnxruntime.InferenceSession(result.file).run(None, feed)
    np.testing.assert_allclose(actions, env.taken, atol=1e-4)

    result = sf.export(policy, tmp_path / "policy.c", mask=False)
    inputs = np.zeros(40, struct(result.inputs))
    for port, column in zip(result.inputs, columns, strict=True):
        inputs[port["name"]] = column
    np.testing.assert_allclose(play(result, inputs)["action"], env.taken, atol=1e-4)


@pytest.mark.parametrize("wrapper", ["frame_stack", "repeat_action", "ClipAction", Doubled])
def test_a_wrapper_that_no_file_can_hold_stops_the_export_until_it_is_left_out(wrapper, tmp_path):
    policy, _ = behind([wrapper], Gauges())
    with pytest.raises(sf.InputError, match=getattr(wrapper, "__name__", wrapper)):
        sf.export(policy, tmp_path / "policy.c")
    assert not list(tmp_path.iterdir())
    result = sf.export(policy, tmp_path / "policy.c", config={"wrappers": []})
    assert result.inputs[0]["shape"] == list(policy.observation_space.shape)


def test_a_stored_run_knows_its_envs_own_spaces(tmp_path):
    wrappers = [{"type": "keep", "entries": [0, 1]}, "scale"]
    train("ppo", Gauges, 50, out=tmp_path / "run", wrappers=wrappers, **TINY_PPO)
    for stored in (tmp_path / "run", max(tmp_path.glob("run/checkpoints/*.safetensors"))):
        assert sf.export(stored, tmp_path / "policy.c").inputs[0]["shape"] == [3]


def test_act_refuses_the_bare_envs_observation():
    policy, wrapped = behind(["scale"], Gauges())
    seen, unwarned = wrapped.reset()[0], sf.Policy(inside(policy))
    np.testing.assert_equal(unwarned.act(seen), policy.act(seen))
    for call, given in ((unwarned.act, GAUGES.high), (unwarned.act_batch, [GAUGES.high])):
        with pytest.raises(sf.InputError, match=r"scale.*make_env"):
            call(given)
