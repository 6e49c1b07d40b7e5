import pytest

import surefoot as sf
from surefoot.learning.compute import engines
from surefoot.policy.policy import inside
from tests.support import TINY_DQN, TINY_PPO, Corridor, train

FALLING = {"type": "linear", "start": 0.03, "end": 0.01}


@pytest.mark.parametrize(
    ("algorithm", "tiny"), [("ppo", TINY_PPO), ("dqn", TINY_DQN | {"n_steps": 2, "train_freq": 1})]
)
def test_runs_that_differ_in_numbers_share_a_program_and_each_gets_its_own(
    algorithm, tiny, monkeypatch
):
    def value(gamma, start):
        settings = tiny | {"gamma": gamma, "learning_rate": FALLING | {"start": start}}
        return train(algorithm, Corridor, 2000, **settings).policy.value([0.0])

    assert value(0.9, 0.03) == pytest.approx(4 + 0.9 * 7, abs=0.3)
    monkeypatch.setattr(engines, "lower", None)  # Nothing more can be compiled natively.
    monkeypatch.setattr(engines, "on_jax", None)
    assert value(0.2, 0.04) == pytest.approx(4 + 0.2 * 7, abs=0.3)


def test_a_subclass_may_still_branch_on_its_numbers():
    class Branching(sf.PPO):
        def update(self, *arguments):
            assert self.gamma == 0.5
            return super().update(*arguments)

    run = train(Branching, Corridor, 50, gamma=0.5, **TINY_PPO)
    assert inside(run.policy).bound.algorithm.gamma == 0.5
