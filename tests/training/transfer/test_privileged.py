"""Keys of an observation that the critic alone reads."""

import equinox as eqx
import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence

import surefoot as sf
from tests.games import Wishes
from tests.support import assert_same_runs, stop_after, tiny_ppo, train

REAL = Box(-1, 1, (2,))
CRITIC = {"critic": {"privileged": ["a_prize", "kind"]}}


class Lottery(gym.Env):
    """Pays a prize that only its privileged keys show, which sort before and between the rest."""

    action_space = Discrete(2)

    def __init__(self, shows_prize=True, **beside):
        hidden = {"a_prize": Box(-1, 1, ()), "kind": Discrete(3)} if shows_prize else {}
        self.observation_space = Dict(hidden | {"door": Discrete(2), "place": REAL} | beside)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        return self.shown, float(self.shown.get("a_prize", 0)), True, False, {}


class Steered(Lottery):
    action_space = Box(-1, 1)


def assert_only_the_critic_reads_them(policy):
    shown = policy.observation_space.sample()
    without = {key: value for key, value in shown.items() if key not in ("a_prize", "kind")}
    variants = [without | {"a_prize": x, "kind": n} for x, n in ((-1, 0), (1, 0), (1, 2))]
    chances = []
    for own in (*variants, without, without | {"a_prize": np.nan, "kind": None}):
        policy.reset(0)
        actions = [policy.act(own, greedy=False) for _ in range(3)]
        chances.append((np.ravel(actions).tolist(), policy.log_prob(own, actions[0])))
    assert all(own == chances[0] for own in chances)
    assert len({policy.value(own) for own in variants}) == 3
    with pytest.raises(sf.InputError, match=r"a_prize.*missing"):
        policy.value(without)


def test_the_critic_learns_the_prize_and_the_policy_does_without_it(tmp_path):
    settings = {"learning_rate": 0.01, "scale_rewards": False, "network": CRITIC}
    tiny_ppo(Lottery, 1000, out=tmp_path / "whole", **settings)
    policy = sf.load(tmp_path / "whole")
    assert_only_the_critic_reads_them(policy)
    seen = {"door": 0, "place": [0, 0]}
    for prize in (-0.7, 0.7):
        assert policy.value(seen | {"a_prize": prize, "kind": 1}) == pytest.approx(prize, abs=0.15)
    assert policy.act_batch([seen, seen]).shape == (2,)
    assert sf.evaluate(policy, lambda: Lottery(False), episodes=2).mean == 0
    inputs = sf.export(policy, tmp_path / "policy.c").inputs
    assert [own["name"] for own in inputs if "obs" in own["name"]] == ["obs_door", "obs_place"]

    tiny_ppo(Lottery, 1000, out=tmp_path / "cut", on_episode=stop_after(120), **settings)
    sf.resume(tmp_path / "cut", env=Lottery, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")

    real = train("ppo", lambda: Lottery(False), max_episodes=1, load=policy).policy
    assert real.config["network"]["critic"]["privileged"] == []
    assert (real.probabilities(seen) == policy.probabilities(seen)).all()


class Flattening(sf.Network):
    layer: eqx.nn.Linear

    def __init__(self, setup):
        assert list(setup.observation_space) == ["door", "place"]
        self.layer = eqx.nn.Linear(3, 4, key=setup.key)

    def __call__(self, observation):
        return self.layer(jnp.hstack(list(observation.values())))


@pytest.mark.parametrize(
    ("name", "beside", "network"),
    [
        ("sac", {}, {"memory": "gru"}),
        ("a2c", {"camera": Box(0, 255, (8, 8, 3), np.uint8)}, {}),
        ("ppo", {"jobs": Box(0, 1, (6, 2))}, {"rows": True}),
        ("ppo", {}, {"custom": Flattening}),
    ],
)
def test_it_goes_beside_memory_images_tables_and_a_custom_network(name, beside, network):
    spaces = Steered(**beside).observation_space, Steered.action_space
    agent = sf.Agent(name, *spaces, network=CRITIC | network | {"hidden": [4]})
    assert_only_the_critic_reads_them(agent.policy)


class JaxLottery(sf.JaxEnv):
    observation_space, action_space = Lottery().observation_space, Discrete(2)

    def reset(self, key):
        return sf.JaxStep((), {"a_prize": 0.5, "kind": 1, "door": 0, "place": jnp.zeros(2)})

    def step(self, state, action, key):
        return sf.JaxStep((), self.reset(key).observation, 1.0, True)


def test_the_compiled_loop_shows_them_to_the_critic():
    policy = tiny_ppo(JaxLottery(), network=CRITIC).policy
    assert policy.weights["normaliser.observations.mean"][0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "keys", "reason"),
    [
        ("dqn", "a_prize", "needs a critic apart from the network that acts, and dqn"),
        ("ppo", "prize", "'prize' is none"),
        ("ppo", ["a_prize", "kind", "door", "place", "queue"], "fixed size"),
    ],
)
def test_what_cannot_be_is_refused(name, keys, reason):
    space = Lottery(queue=Sequence(REAL)).observation_space
    with pytest.raises(sf.InputError, match=reason):
        sf.Agent(name, space, Discrete(2), network={"critic": {"privileged": keys}})


def test_check_lists_only_algorithms_with_a_critic_to_read_them():
    fitting = sf.check(Lottery, config={"network": CRITIC}, steps=20).algorithms
    assert "ppo" in fitting and not {"dqn", "pqn"} & {*fitting}


class Secrets(Wishes):
    def observation_space(self, agent):
        return Dict(own=super().observation_space(agent), secret=REAL)

    def reset(self, seed=None, options=None):
        sights, infos = super().reset(seed, options)
        self.sights = {x: {"own": own, "secret": np.float32([0, 1])} for x, own in sights.items()}
        return self.sights, infos


def test_they_carry_over_to_a_game_that_has_them():
    network = {"hidden": [4], "critic": {"privileged": "secret"}}
    saved = train("ppo", Secrets, max_episodes=1, network=network).policy
    loaded = train("ppo", Secrets, max_episodes=1, load=saved, seed=1).policy
    assert loaded.config["network"]["critic"]["privileged"] == ["secret"]
    np.testing.assert_equal(loaded.weights, saved.weights)


def test_training_needs_them():
    agent = sf.Agent("ppo", Lottery().observation_space, Discrete(2), network=CRITIC)
    with pytest.raises(sf.InputError, match=r"a_prize.*missing"):
        agent.act({"door": 0, "place": [0, 0], "kind": 0})
