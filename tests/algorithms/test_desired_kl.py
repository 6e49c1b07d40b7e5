"""PPO's learning rate that follows the KL."""

import jax.numpy as jnp
import pytest

import surefoot as sf
from surefoot.kit import Clock
from tests.support import Wander, assert_same_runs, stop_after, tiny_ppo, train


@pytest.mark.parametrize(
    ("rate", "kl", "adapted"),
    [
        (0.003, 0.021, 0.002),
        (0.003, 0.019, 0.003),
        (0.003, 0.006, 0.003),
        (0.003, 0.004, 0.0045),
        (0.009, 0.0, 0.01),
        (1e-5, 1.0, 1e-5),
        (0.0, 0.01, 0.0007),
    ],
)
def test_the_rule(rate, kl, adapted):
    ppo = sf.PPO(desired_kl=0.01, learning_rate=0.0007)
    assert ppo.adapted_rate(jnp.float32(rate), jnp.float32(kl), Clock(0)) == pytest.approx(adapted)


def test_the_rate_is_logged_kept_between_updates_and_resumed(tmp_path):
    settings = {"desired_kl": 1000, "learning_rate": 1e-5, "log": {"every": 0}}
    whole = tiny_ppo(Wander, 200, out=tmp_path / "whole", **settings)
    first, second, *_ = (row["learning_rate"] for row in whole.statistics)
    assert first == pytest.approx(sum(1e-5 * 1.5**n for n in range(8)) / 8, rel=1e-4)
    assert second == pytest.approx(first * 1.5**7, rel=1e-4)
    assert tiny_ppo(Wander, 200, out=tmp_path / "cut", on_episode=stop_after(8), **settings).updates
    sf.resume(tmp_path / "cut", env=Wander, progress=False)
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_a_lone_step_on_each_rollout_leaves_the_rate_alone():
    run = tiny_ppo(Wander, 150, desired_kl=0.01, learning_rate=1e-3, n_epochs=1, batch_size=50)
    assert run.statistics[-1]["learning_rate"] == pytest.approx(1e-3)


def test_an_algorithm_with_no_kl_to_follow_refuses_it():
    with pytest.raises(sf.InputError, match="It is for ppo"):
        train("a2c", Wander, 10, desired_kl=0.01)
