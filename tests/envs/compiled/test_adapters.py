import gc
import sys
import weakref

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.core.errors import InputError
from surefoot.envs.compiled import gymnax_envs
from surefoot.envs.compiled.adapters import AsGymnasium
from surefoot.envs.compiled.protocol import JaxEnv, JaxStep
from surefoot.envs.compiled.twins import TWINS
from surefoot.envs.making.adapting import as_env
from surefoot.envs.wrappers.chain import wrapper_chain


class Walk(JaxEnv):
    """Adds up its actions, ends at 5, gives up at -2, and shows fresh noise at every step."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(20, start=-10), rest=spaces.Tuple([spaces.Box(0, 1, (2,), float)])
    )
    action_space = spaces.Dict(move=spaces.Discrete(4, start=-1))
    max_episode_steps = 4

    def __init__(self):
        self.traces = 0

    def reset(self, key):
        return JaxStep(jnp.int32(0), self.observe(0, key))

    def step(self, state, action, key):
        self.traces += 1
        place = state + action["move"]
        info = {"cost": place * 2, "action_mask": jnp.ones(4, bool)}
        return JaxStep(place, self.observe(place, key), place / 2, place >= 5, place <= -2, info)

    def observe(self, place, key):
        return {"rest": [jax.random.uniform(key, (2,))], "place": place}


WALK = Walk()


def walk(env, moves):
    env.reset(seed=0)
    return [env.step({"move": move}) for move in moves]


@pytest.fixture
def gymnax():
    return pytest.importorskip("gymnax")


def test_values_come_back_as_the_spaces_own_types():
    env = AsGymnasium(WALK)
    assert env.reset(seed=0)[0] in env.observation_space
    observation, reward, terminated, truncated, info = env.step({"move": 1})
    assert observation in env.observation_space
    assert observation["rest"][0].dtype == np.float64
    assert [type(value) for value in (reward, terminated, truncated)] == [float, bool, bool]
    assert (observation["place"], reward, info["cost"]) == (1, 0.5, 2)
    assert isinstance(info["cost"], np.integer)
    assert isinstance(info["action_mask"], np.ndarray)


@pytest.mark.parametrize(
    ("limit", "moves", "ending"),
    [
        (None, [2, 2, 1], (True, False)),
        (None, [-1, -1], (False, True)),
        (None, [0] * 4, (False, True)),
        (6, [0] * 6, (False, True)),
    ],
)
def test_endings_and_time_limits_stay_apart(limit, moves, ending):
    env = AsGymnasium(WALK, limit)
    assert env.max_episode_steps == (limit or 4)
    for _ in range(2):
        flags = [step[2:4] for step in walk(env, moves)]
        assert flags == [(False, False)] * (len(moves) - 1) + [ending]


def test_an_episode_depends_only_on_the_generator_at_its_reset():
    def noise(env):
        seen = [env.reset()[0], *(env.step({"move": 0})[0] for _ in range(3))]
        return [observation["rest"][0][0] for observation in seen]

    first, second = AsGymnasium(WALK), AsGymnasium(WALK)
    walk(first, [0, 0])
    second.reset(seed=1)
    second.np_random.bit_generator.state = first.np_random.bit_generator.state
    episode = noise(first)
    assert noise(second) == episode
    assert len({*episode, *noise(first)}) == 8


def test_copies_share_one_compile_which_does_not_keep_the_env_alive():
    env = Walk()
    for move in (1, np.int32(1), np.array(1)):
        walk(AsGymnasium(env), [move, move])
    assert env.traces == 1
    alive = weakref.ref(env)
    del env
    gc.collect()
    assert alive() is None


def test_stepping_needs_a_reset():
    with pytest.raises(gym.error.ResetNeeded):
        AsGymnasium(WALK).step({"move": 0})


def test_wrappers_work_over_it():
    chain = wrapper_chain([{"keep": {"entries": [0, 2]}}, "TimeAwareObservation", "frame_stack"])
    env = chain(AsGymnasium(TWINS["CartPole-v1"]))
    env.reset(seed=0)
    observation = env.step(1)[0]
    assert observation in env.observation_space
    assert observation[:, 2].tolist() == [0, 0, 0, 1]


def test_gymnax_envs_are_recognised(gymnax):
    env, params = gymnax.make("CartPole-v1")
    assert as_env(env).max_episode_steps == 500
    assert as_env((env, params.replace(max_steps_in_episode=7))).max_episode_steps == 7


def test_gymnaxs_time_limit_is_no_termination_and_keeps_the_final_observation(gymnax):
    def third_step(limit):
        env = AsGymnasium(gymnax_envs.make("CartPole-v1", {"max_steps_in_episode": limit}))
        env.reset(seed=0)
        return [env.step(1) for _ in range(3)][-1], env

    (cut, _), (uncut, env) = third_step(3), third_step(100)
    assert (cut[2:4], uncut[2:4]) == ((False, True), (False, False))
    np.testing.assert_array_equal(cut[0], uncut[0])
    fall = next(step for step in (env.step(1) for _ in range(20)) if step[2] or step[3])
    assert fall[2:4] == (True, False)
    assert abs(fall[0][2]) > 0.2


def test_a_time_limit_reported_as_an_ending_is_told_apart(gymnax):
    env, params = gymnax.make("CartPole-v1")

    class OlderStyle(type(env)):
        def step_env(self, key, state, action, params):
            observation, state, reward, fell, info = super().step_env(key, state, action, params)
            return (
                observation,
                state,
                reward,
                fell | (state.time >= params.max_steps_in_episode),
                info,
            )

    env = AsGymnasium(
        gymnax_envs.GymnaxAdapter(OlderStyle(), params.replace(max_steps_in_episode=2))
    )
    env.reset(seed=0)
    assert [env.step(1)[2:4] for _ in range(2)] == [(False, False), (False, True)]


def changed(result):
    observation, state, reward, *rest = result
    return observation + 10, state, 100 * reward, *rest


@pytest.mark.parametrize("kind", ["subclass", "wrapper", "legacy"])
def test_a_gymnax_envs_own_reset_and_step_are_honoured(gymnax, kind):
    from gymnax.wrappers.compat import LegacyStepAPIWrapper
    from gymnax.wrappers.purerl import GymnaxWrapper

    plain, params = gymnax.make("CartPole-v1")

    class Mine(type(plain) if kind == "subclass" else GymnaxWrapper):
        def reset(self, key, params=None):
            observation, state = plain.reset(key, params)
            return observation + 10, state

        def step(self, key, state, action, params=None):
            return changed(plain.step(key, state, action, params))

    def play(env, limit):
        env = AsGymnasium(as_env((env, params.replace(max_steps_in_episode=limit))))
        steps = [(env.reset(seed=0)[0], 0, False, False)]
        while not any(steps[-1][2:4]):
            steps.append(env.step(1)[:4])
        return [np.array(column) for column in zip(*steps, strict=True)]

    mine = Mine() if kind == "subclass" else Mine(plain)
    mine = LegacyStepAPIWrapper(mine) if kind == "legacy" else mine
    for limit in (3, 100):  # It is cut, and it falls.
        (seen, paid, *flags), (plain_seen, plain_paid, *plain_flags) = (
            play(env, limit) for env in (mine, plain)
        )
        np.testing.assert_equal((paid, flags), (100 * plain_paid, plain_flags))
        n_used = len(seen) - flags[0][-1]  # Nothing is asked of a terminal observation.
        np.testing.assert_allclose(seen[:n_used], plain_seen[:n_used] + 10, rtol=1e-6)


def test_a_gymnax_wrapper_follows_a_longer_time_limit(gymnax):
    from gymnax.wrappers.purerl import FlattenObservationWrapper

    env, params = gymnax.make("Pendulum-v1")
    given = FlattenObservationWrapper(env), params.replace(max_steps_in_episode=3)
    assert sf.evaluate("random", given, 1).lengths == [3]
    assert sf.evaluate("random", given, 1, max_episode_steps=7).lengths == [7]


def test_a_class_of_pure_functions_is_pointed_to_jaxenv():
    class Pure:
        def reset(self, key): ...

        def step(self, key, state, action): ...

    for env in (Pure, Pure()):
        with pytest.raises(InputError, match=r"subclass of sf\.JaxEnv"):
            sf.evaluate("random", env)


@pytest.mark.parametrize("name", ["Pendulum-v1", "Breakout-MinAtar", "FrozenLake-misc"])
def test_gymnax_states_keep_their_types_in_a_loop(gymnax, name):
    env, key = gymnax_envs.make(name, {}), jax.random.key(0)
    start = jax.eval_shape(env.reset, key)
    step = jax.eval_shape(env.step, start.state, env.action_space.sample(), key)
    assert jax.tree.leaves(step.state) == jax.tree.leaves(start.state)
    assert step.observation == start.observation
    assert step.observation.shape == env.observation_space.shape


def test_gymnax_arguments_reach_the_constructor_or_the_params(gymnax):
    env = gymnax_envs.make("Catch-bsuite", {"rows": 7, "max_steps_in_episode": 9})
    assert (env.observation_space.shape, env.max_episode_steps) == ((7, 5), 9)
    with pytest.raises(InputError, match="Did you mean 'gravity'"):
        gymnax_envs.make("CartPole-v1", {"gravty": 1})
    with pytest.raises(InputError, match="Did you mean 'CartPole-v1'"):
        gymnax_envs.make("CartPol-v1", {})


def test_a_missing_gymnax_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(InputError, match=r"\[gymnax\]"):
        gymnax_envs.make("CartPole-v1", {})
