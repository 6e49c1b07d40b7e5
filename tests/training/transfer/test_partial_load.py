"""Starting from a policy that fits only in part."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import surefoot as sf
from surefoot.training.launch import Launch
from surefoot.training.new_run import NewRun
from tests.support import Corridor, train

FIRST, SECOND = (f"policy.actor.torso.stack.layers.{n}" for n in range(2))
HEAD = "policy.actor.head.output"


def env_with(n_inputs=1, actions=Corridor.action_space):
    class Env(Corridor):
        observation_space, action_space = Box(-9, 9, (n_inputs,)), actions

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0].repeat(n_inputs), {}

        def step(self, action):
            seen, *rest = super().step(action)
            return seen.repeat(n_inputs), *rest

    return Env


@pytest.fixture(scope="module")
def saved():
    return sf.Agent("ppo", Corridor.observation_space, Discrete(2), hidden=[4, 4], seed=7).policy


@pytest.mark.parametrize(
    ("env", "settings", "taken", "said"),
    [
        (env_with(actions=Box(0, 1, (2,))), {}, [FIRST, SECOND], "Afresh: policy.actor.head,"),
        (env_with(3), {}, [SECOND, HEAD], f"Afresh: {FIRST},"),
        (Corridor, {"hidden": [4, 5]}, [FIRST], f"Afresh: {SECOND},"),
        (Corridor, {"hidden": [4]}, [FIRST], f"Not used: {SECOND},"),
    ],
)
def test_it_takes_what_fits_and_says_so(saved, env, settings, taken, said, caplog):
    new = train("ppo", env, max_episodes=1, load=saved, **settings).policy.weights
    for layer in (FIRST, SECOND, HEAD):
        name = f"{layer}.weight"
        assert np.array_equal(new.get(name), saved.weights[name]) == (layer in taken), layer
    assert said in caplog.text


@pytest.mark.parametrize(
    ("key", "value", "before", "after", "is_kept"),
    [
        ("ordered", True, Discrete(4), Box(0, 1, (2,)), False),
        ("ordered", True, Discrete(4), Discrete(5), True),
        ("total", 1.0, Box(0, 1, (2,)), Discrete(2), False),
        ("joint_mask", True, MultiDiscrete([2, 2]), MultiDiscrete([2, 2, 2]), False),
    ],
)
def test_settings_for_actions_carry_over_only_to_their_kind(key, value, before, after, is_kept):
    spaces = Corridor.observation_space, before
    policy = sf.Agent("ppo", *spaces, hidden=[4], actions={key: value}).policy
    with NewRun("ppo", [], Launch(env=env_with(actions=after)), False, policy).built() as parts:
        assert parts.settings.actions.in_force == ({key: value} if is_kept else {})


def test_a_whole_policy_gets_no_warning(saved, caplog):
    train("ppo", Corridor, max_episodes=1, load=saved)
    assert "in part" not in caplog.text


def test_a_q_network_takes_an_actors_torso_and_explores_anew(saved):
    run = train("dqn", Corridor, 1, load=saved)
    name = "policy.torso.stack.layers.1.weight"
    assert (run.policy.weights[name] == saved.weights[f"{SECOND}.weight"]).all()
    assert run.config["algorithm"]["random_play"] is None
    assert run.config["algorithm"]["epsilon"]["start"] == 1


def test_a_head_start_clones_into_the_layers_that_did_not_fit(saved):
    data = {"source": lambda *_: 2, "episodes": 2, "cloning_steps": 200}
    settings = {"load": saved, "data": data, "freeze": "policy.actor.torso"}
    policy = train("ppo", env_with(actions=Discrete(3)), max_episodes=1, **settings).policy
    assert policy.probabilities([1])[2] > 0.4
    assert (policy.weights[f"{FIRST}.weight"] == saved.weights[f"{FIRST}.weight"]).all()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"hidden": [5, 5]}, "No layer of the loaded policy fits"),
        ({"normalize_observations": False}, "on another scale"),
        ({"hidden": [4, 5], "freeze": "policy.actor.torso"}, f"would keep {SECOND} untrained"),
    ],
)
def test_what_would_mislead_is_refused(saved, settings, reason):
    with pytest.raises(sf.InputError, match=reason):
        train("ppo", Corridor, 1, load=saved, **settings)
