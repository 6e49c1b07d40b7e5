"""A run of only a few on-policy updates."""

import gymnasium as gym
import numpy as np
import pytest

from tests.support import tiny_ppo, train


class Echo(gym.Env):
    """Pays for an action within 0.5 of what it shows."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, prize=1.0):
        self.prize = prize

    def deal(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal(), {}

    def step(self, action):
        reward = self.prize * float(abs(action[0] - self.shown[0]) <= 0.5)
        self.steps += 1
        return self.deal(), reward, False, self.steps == 100, {}


def test_the_first_update_has_scaled_rewards_and_a_critic_near_zero():
    small, large = (tiny_ppo(Echo, 50, env_kwargs={"prize": x}).statistics[0] for x in (1, 1024))
    assert large["value_loss"] == pytest.approx(small["value_loss"])
    unmoved = tiny_ppo(Echo, 50, learning_rate=1e-9, scale_rewards=False).policy
    assert abs(unmoved.value(np.float32([1]))) < 0.02


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "settings", [{}, {"n_envs": 1, "n_steps": 512, "n_epochs": 5, "learning_rate": 1e-3}]
)
def test_ppo_learns_to_echo_in_2000_steps_on_every_seed(settings):
    shown = np.linspace(-1, 1, 101, dtype=np.float32)[:, None]
    for seed in range(15):
        policy = train("ppo", Echo, 2000, seed=seed, preset=True, **settings).policy
        assert np.mean([abs(policy.act(x) - x) <= 0.5 for x in shown]) >= 0.9
