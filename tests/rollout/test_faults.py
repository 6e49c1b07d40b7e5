"""Every loop tells a policy that has diverged from an env that is at fault, as `auto` needs."""

import jax.numpy as jnp
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.core.errors import DivergedError
from tests.support import tiny_ppo


class Unbounded(sf.JaxEnv):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-jnp.inf, jnp.inf, (1,))
    max_episode_steps = 5

    def __init__(self, first=0.0):
        self.first = first

    def reset(self, key):
        return sf.JaxStep(0.0, jnp.array([self.first]))

    def step(self, state, action, key):
        return sf.JaxStep(state, jnp.zeros(1))


@pytest.mark.parametrize(
    "loop",
    [
        {"backend": "compiled"},
        pytest.param({"workers": 1, "parallel": {"max_restarts": 0}}, marks=pytest.mark.end_to_end),
    ],
    ids=["compiled", "workers"],
)
def test_a_runaway_action_is_a_divergence(loop):
    with pytest.raises(DivergedError, match="far too large"):
        tiny_ppo(Unbounded, log_std_init=60, **loop)


def test_a_first_observation_of_nan_is_not_blamed_on_the_policy():
    with pytest.raises(sf.TrainingError, match=r"observation holds NaN.*env 0 at step 1"):
        tiny_ppo(Unbounded(first=jnp.nan), backend="compiled")
