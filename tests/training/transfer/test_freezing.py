"""`network.freeze`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import surefoot as sf
from surefoot import kit
from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import Weights, bind
from surefoot.policy.policy import inside
from surefoot.runs.named_arrays import to_named
from surefoot.training.result import latest_policy
from tests.games import Wishes
from tests.support import TINY_DQN, TINY_PPO, Wander, train

FIRST_LAYER = "policy.actor.torso.stack.layers.0"


class Steer(Wander):
    action_space = Box(-1, 1, ())


class Drifting(sf.A2C):
    """Moves every weight, with no optimiser of ours."""

    def update(self, state, batch, key, clock):
        return kit.Update(replace(state, policy=jax.tree.map(lambda x: x + 1, state.policy)))


def first_weights(policy):
    bound = inside(policy).bound
    state, normaliser = bound.init(key_data(policy.config["seed"], "init"))
    return to_named(Weights(state.policy, normaliser))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "part"),
    [
        ("ppo", Wander, TINY_PPO | {"optimizer": "adamw", "weight_decay": 1}, FIRST_LAYER),
        ("trpo", Wander, {"n_steps": 20, "n_envs": 1, "hidden": [8]}, FIRST_LAYER),
        ("crossq", Steer, TINY_DQN | {"keep_lengths": True}, "policy.critics.members.0.stack"),
        (Drifting, Wander, {"hidden": [8]}, FIRST_LAYER),
        (
            "dqn",
            Wander,
            TINY_DQN | {"data": {"source": "random", "episodes": 3, "cloning_steps": 5}},
            "policy.torso",
        ),
    ],
)
def test_what_is_frozen_keeps_its_bits_and_the_rest_learns(algorithm, env, settings, part):
    run = train(algorithm, env, 100, freeze=part, normalize_observations=True, **settings)
    before, after = first_weights(run.policy), run.policy.weights
    kept = {name for name in before if before[name].tobytes() == after[name].tobytes()}
    assert kept == {
        name for name in before if name.startswith((part, "normaliser.observations"))
    } | {name for name in kept if name.endswith("_error")}
    if algorithm == "trpo":  # The step that it measured is the one that it kept.
        assert all(0 < row["kl"] <= 0.01 for row in run.statistics)


def bound_with(freeze, observations=Wander.observation_space):
    network = NetworkSettings(hidden=[2, 2], freeze=freeze)
    return bind(sf.PPO(), kit.Spaces(observations, Discrete(2)), network)


def test_a_frozen_gradient_takes_no_part_in_clipping():
    bound, sgd = bound_with(["policy.critic", "*.torso", "*.weight"]), kit.Adam(1.0, method="sgd")
    state, _ = bound.init(key_data(0))

    def update(state):
        actor = state.policy.actor
        stepped, _ = sgd.step(actor, jax.tree.map(jnp.ones_like, actor), sgd.init(actor), 1.0)
        return kit.Update(state, {"bias": stepped.head.output.bias})

    np.testing.assert_allclose(bound.frozen.update(update, state).statistics["bias"], -(0.5**0.5))
    assert (update(state).statistics["bias"] > -0.3).all()


def test_a_target_network_keeps_them_too():
    network = NetworkSettings(hidden=[2], freeze="policy.critics.members.1")
    bound = bind(sf.SAC(), kit.Spaces(Box(0, 1), Box(0, 1)), network)
    state, _ = bound.init(key_data(0))
    moved = bound.frozen.update(lambda s: kit.Update(jax.tree.map(lambda x: x + 1, s)), state)
    assert [float(own.head.bias[0]) for own in moved.state.target.members] == [1, 0]


def test_the_normaliser_stays_free_unless_a_frozen_layer_reads_it():
    both = Dict(camera=Box(0, 255, (8, 8, 3), np.uint8), speed=Box(0, 1))
    for bound in (bound_with("*.layers.1"), bound_with("*.convolutions", both)):
        assert bound.frozen.names and all(name.startswith("policy.") for name in bound.frozen.names)


def test_a_frozen_actor_corrects_a_rule_as_it_did():
    settings = TINY_PPO | {"improve": lambda observation, _: np.sin(observation[0]) / 2}
    first = latest_policy(train("ppo", Steer, 100, **settings))
    later = latest_policy(train("ppo", Steer, 100, load=first, freeze="policy.actor", seed=1))
    assert later.act([0.9]) == first.act([0.9]) != pytest.approx(np.sin(0.9) / 2)


def test_a_team_that_starts_afresh_is_not_frozen():
    cook = train("ppo", Wishes, max_episodes=1, hidden=[4]).policies["cook"]
    with pytest.raises(sf.InputError, match=r"would keep policy\.actor\.torso untrained"):
        train("ppo", Wishes, max_episodes=1, load=cook, freeze="policy.actor.torso")


def test_a_pattern_that_matches_nothing_gets_near_names():
    with pytest.raises(sf.InputError, match=r"matches no name.*policy\.actor\.head\.output\.bias"):
        bound_with("actor.head")
