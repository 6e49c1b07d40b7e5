import gymnasium as gym
import jax
import numpy as np
import pytest

from surefoot.envs.compiled.twins import TWINS, twin_of

# Wide enough to reach every wall, speed limit, wrapped angle and ending.
STATE_RANGES = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "Acrobot-v1": ([-3.1, -3.1, -12.5, -12], [3.1, 3.1, 12.5, 12]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-20, -8], [20, 8]),
}

pytestmark = pytest.mark.parametrize("env_id", TWINS)


def test_spaces_and_time_limit_match(env_id):
    twin, real = TWINS[env_id], gym.make(env_id)
    assert twin.observation_space == real.observation_space
    assert twin.action_space == real.action_space
    assert twin.max_episode_steps == real.spec.max_episode_steps


def test_every_step_matches(env_id):
    real, rng = gym.make(env_id).unwrapped, np.random.default_rng(0)
    real.action_space.seed(0)
    low, high = STATE_RANGES[env_id]
    scattered = rng.uniform(low, high, (1000, len(low)))
    real.reset(seed=0)
    states, actions, expected = [], [], []
    for index in range(1500):
        if index >= 500:  # First whole episodes, then single steps from anywhere.
            real.reset()
            real.state = scattered[index - 500]
        states.append(np.float32(real.state))
        real.state = np.float64(states[-1])
        action = real.action_space.sample()
        actions.append(action * 1.5 if action.shape else action)  # Some forces are out of range.
        expected.append(real.step(actions[-1])[:3])
        if expected[-1][2]:
            real.reset()
    observations, rewards, endings = map(np.array, zip(*expected, strict=True))

    step_all = jax.jit(jax.vmap(TWINS[env_id].step, (0, 0, None)))
    step = step_all(np.array(states), np.array(actions), jax.random.key(0))

    assert step.observation.dtype == step.state.dtype == step.reward.dtype == np.float32
    np.testing.assert_allclose(step.observation, observations, rtol=1e-4, atol=2e-4)
    if "MountainCar" in env_id:  # Its forces are smaller than that tolerance.
        np.testing.assert_allclose(step.observation, observations, atol=3e-7)
    np.testing.assert_allclose(step.reward, rewards, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(step.terminated, endings)
    assert not np.any(step.truncated)
    assert endings.any() == (env_id != "Pendulum-v1")
    going_on = ~endings[:499]
    np.testing.assert_allclose(
        step.state[:499][going_on], np.array(states)[1:500][going_on], 0, 1e-4
    )


def test_episodes_start_alike(env_id):
    real = gym.make(env_id).unwrapped
    real.reset(seed=0)
    expected = np.array([real.reset()[0] for _ in range(4000)])
    starts = jax.jit(jax.vmap(TWINS[env_id].reset))(jax.random.split(jax.random.key(0), 4000))
    seen = np.asarray(starts.observation)

    levels = np.linspace(0, 1, 11)
    gap = np.abs(np.quantile(seen, levels, axis=0) - np.quantile(expected, levels, axis=0))
    assert (gap <= 0.05 * np.ptp(expected, axis=0)).all()
    varies = np.ptp(expected, axis=0) > 0
    np.testing.assert_allclose(
        np.corrcoef(seen[:, varies].T), np.corrcoef(expected[:, varies].T), atol=0.1
    )


@pytest.mark.parametrize("part", ["max_episode_steps", "kwargs", "step"])
def test_an_id_that_the_user_has_changed_has_no_twin(env_id, part, monkeypatch):
    assert twin_of(env_id) is TWINS[env_id]
    if part == "step":
        monkeypatch.setattr(type(gym.make(env_id).unwrapped), "step", lambda env, action: None)
    else:
        monkeypatch.setattr(gym.spec(env_id), part, {"g": 3} if part == "kwargs" else 50)
    assert twin_of(env_id) is None
