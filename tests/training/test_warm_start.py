"""Starting from a saved policy."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import kit
from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import Weights, bind
from surefoot.learning.resizing.layers import take_layers
from surefoot.learning.resizing.weights import resized_arrays
from surefoot.policy.policy import inside
from surefoot.runs.named_arrays import from_named, to_named
from surefoot.settings.resolving import resolve
from surefoot.training.warm_start import WarmStart
from tests.games import Exchange
from tests.support import TINY_DQN, TINY_PPO, Corridor, train
from tests.training.tabular import table, write_pay

FALLING = {"type": "linear", "start": 1.0, "end": 0.2}


def test_its_settings_carry_over_and_what_differs_is_printed(capsys):
    first = table(gamma=0.8, initial_value=0.5, n_envs=2)
    second = table(load=first.policy, initial_value=0.25, progress=True).config
    assert (second["algorithm"]["gamma"], second["env"]["n_envs"]) == (0.8, 2)
    assert second["algorithm"]["learning_rate"] == first.config["algorithm"]["learning_rate"]
    said = capsys.readouterr().err
    assert "algorithm.initial_value was 0.5 and is now 0.25" in said
    assert "gamma" not in said


def test_only_a_keyword_that_is_given_a_value_stops_being_drawn(tmp_path):
    saved = table(write_pay(tmp_path), 10, randomize={"pay": [1, 2]}).policy
    for key, drawn in (("size", {"pay": [1, 2]}), ("pay", None)):
        base = WarmStart(saved, trust=True).settings_under(None, None, [{"env.kwargs": {key: 3}}])
        assert base["env"]["randomize"] == drawn


@pytest.mark.parametrize(
    ("epsilon", "continued"),
    [
        (FALLING, 0.2),
        (FALLING | {"over": 50}, 0.2),
        (FALLING | {"over": 400}, FALLING | {"start": 0.8, "over": 300, "unit": "steps"}),
        (FALLING | {"over": 5, "unit": "episodes"}, 0.2),
        (
            {"type": "piecewise", "points": [[0, 1], [200, 0.5], [300, 0]]},
            {"type": "piecewise", "unit": "steps", "points": [[0, 0.75], [100, 0.5], [200, 0]]},
        ),
    ],
)
def test_exploration_goes_on_from_where_it_was(epsilon, continued):
    assert table(load=table(epsilon=epsilon).policy).config["algorithm"]["epsilon"] == continued


def test_exploration_that_the_user_asks_for_starts_as_asked():
    run = table(load=table().policy, epsilon=FALLING)
    assert run.config["algorithm"]["epsilon"] == FALLING | {"unit": "steps"}


def test_another_algorithm_gets_the_settings_that_all_have():
    loaded = WarmStart(train("dqn", Corridor, 4, gamma=0.8, **TINY_DQN).policy, trust=False)
    for name, batch_size in (("DQN", 8), ("ppo", 64)):
        base = loaded.settings_under(name, Corridor, [])
        resolved = resolve(name, None, base=base, env_is_object=True)
        algorithm = loaded.with_exploration_continued(resolved).algorithm
        assert (algorithm.gamma, algorithm.batch_size) == (0.8, batch_size)
        assert name == "ppo" or algorithm.epsilon.start == pytest.approx(1 - 0.95 * 4 / 10_000)


class Noting(Corridor):
    """Keeps the actions that it is given at each episode's second step."""

    def __init__(self, action_space=Corridor.action_space):
        super().__init__()
        self.action_space, self.actions = action_space, []

    def step(self, action):
        if self.position == 1:
            self.actions.append(float(np.sum(action)))
        return super().step(action)


@pytest.mark.parametrize(
    ("name", "actions", "quiet"),
    [("dqn", spaces.Discrete(2), {"epsilon": 0}), ("td3", spaces.Box(-1, 1), {"noise_std": 0})],
)
def test_it_plays_from_step_1_and_learns_from_learning_starts(name, actions, quiet, tmp_path):
    settings = TINY_DQN | quiet | {"learning_starts": 40}
    first = train(name, Noting(actions), 4, **settings).policy
    stop = {"on_episode": lambda episode: episode.step < 10, "out": tmp_path}
    train(name, env := Noting(actions), 38, load=first, **stop)
    assert sf.resume(tmp_path, env=env, progress=False).updates == 0
    assert len(env.actions) >= 19
    assert env.actions == pytest.approx([np.sum(first.act(np.ones(1)))] * len(env.actions))
    train(name, env := Noting(actions), 38, load=first, random_play=True)
    assert len(set(env.actions)) > 1


def test_sac_goes_on_cold_unless_the_user_says_otherwise():
    saved = sf.Agent("sac", Corridor.observation_space, spaces.Box(-1, 1), hidden=[2]).policy
    loaded = WarmStart(saved, trust=False)
    for chosen, temperature in (({}, 0.01), ({"initial_temperature": 0.5}, 0.5)):
        base = loaded.settings_under("sac", Corridor, [])
        resolved = resolve("sac", None, [chosen], base=base, env_is_object=True)
        own = loaded.with_exploration_continued(resolved).algorithm
        assert own.initial_temperature == temperature


class Counted(Exchange):
    state_space = spaces.Box(0, 9, (2,))

    def state(self):
        return np.float32([self.moves, 1])


@pytest.mark.parametrize("plain", [Corridor, Exchange])
def test_a_central_critic_is_left_behind_where_the_env_has_no_state(plain):
    team = train("ppo", Counted, 50, agents={"central_critic": True}, **TINY_PPO).policy
    alone = train("ppo", plain, 50, load=team, learning_rate=0)
    assert not alone.config["agents"]["central_critic"]
    assert train("ppo", Counted, 50, load=team).config["agents"]["central_critic"]
    assert_same_actor(team, alone.policy)


def moved(arrays, old, new):
    taken, _ = take_layers(resized_arrays(arrays, old.spaces, new.spaces, new), old.spaces, new, ())
    return taken


def assert_same_actor(first, second):
    first, second = (to_named(inside(policy).weights.policy.actor) for policy in (first, second))
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("algorithm", "seen", "network"),
    [
        (sf.PPO(), spaces.Box(0, 1, (2,)), {"memory": "gru"}),
        (sf.SAC(normalize_observations=True), spaces.Box(0, 1, (2,)), {}),
        (sf.CrossQ(), spaces.Box(0, 1, (2,)), {}),
    ],
)
def test_a_critic_that_gains_a_state_and_loses_it_values_as_before(algorithm, seen, network):
    plain, central = (
        bind(
            algorithm,
            kit.Spaces(seen, spaces.Box(-1, 1), state_size=size),
            NetworkSettings(hidden=[4], **network),
        )
        for size in (0, 3)
    )
    state, normaliser = plain.init(key_data(1))
    random = np.random.default_rng(0)
    saved = to_named(Weights(state.policy, normaliser))
    saved = {name: random.random(x.shape).astype(x.dtype) for name, x in saved.items()}
    gained = moved(saved, plain, central)
    values = []
    for bound, named in ((plain, saved), (central, gained)):
        model = bound.model(from_named(bound.weight_shapes, named, ""))
        shown = bound.spaces.blank_seen(1)
        shown.observation.reals[...] = 0.5
        outputs, _ = jax.jit(type(model).step)(model, shown, bound.blank_memory(1))
        values.append(float(outputs.value[0]))
    assert values[0] == pytest.approx(values[1], rel=1e-5) and values[0] != 0
    lost = moved(gained, central, plain)
    assert all(np.array_equal(lost[name], saved[name]) for name in saved)
