"""Cloning and IQL: their losses, the values that they reach, and the contract of any run."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import kit
from surefoot.algorithms.offline import EarlyStopping, log_likelihood, median_loss
from surefoot.policy.policy import inside
from surefoot.settings.general_preset import env_kinds
from surefoot.settings.resolving import resolve
from tests.algorithms import probes
from tests.algorithms.test_matrix import Strict, pair_for
from tests.algorithms.test_probes import FALLING, check_values
from tests.support import assert_same_runs, train

ONE_STATE = spaces.Discrete(1)
SMALL = {"hidden": [16], "learning_rate": FALLING | {"start": 2e-2}, "batch_size": 64}


def bandit_log(tmp_path, actions, rewards):
    rows = (f"0,{action},{reward},1\n" for action, reward in zip(actions, rewards, strict=True))
    (file := tmp_path / "log.csv").write_text(
        "".join(["observation,action,reward,terminated\n", *rows])
    )
    return file


def test_an_action_at_a_bound_is_explained_by_any_mean_beyond_it():
    def fit(mean, action):
        distribution = kit.Distribution(np.zeros(0), np.float32([mean]), np.zeros(1, "f"), ())
        return float(
            log_likelihood(distribution, kit.Action(np.zeros(0, int), np.float32([action])))
        )

    peak = -0.5 * np.log(2 * np.pi)
    assert [fit(3, 1), fit(-3, -1), fit(0, 1), fit(3, 0)] == pytest.approx(
        [peak, peak, peak - 0.5, peak - 4.5]
    )


@pytest.mark.parametrize(("beta", "choice"), [(0.5, 0), (2.0, 1)])
def test_iql_reaches_the_expectile_and_prefers_by_the_weighted_counts(beta, choice, tmp_path):
    """A quarter of the log pays 1. It is preferred once exp(β) is over 3."""
    log = bandit_log(tmp_path, [0, 0, 0, 1] * 16, [0, 0, 0, 1] * 16)
    settings = SMALL | {"expectile": 0.9, "beta": beta, "tau": 0.1, "scale_rewards": False}
    policy = train("iql", (ONE_STATE, spaces.Discrete(2)), 1500, data=log, **settings).policy
    assert policy.value(0) == pytest.approx(0.25 * 0.9 / (0.25 * 0.9 + 0.75 * 0.1), abs=0.02)
    assert policy.act(0) == choice


@pytest.mark.parametrize("is_continuous", [pytest.param(False, marks=pytest.mark.end_to_end), True])
def test_iql_learns_the_known_values_from_random_play(is_continuous):
    settings = {"hidden": [32, 32], "learning_rate": FALLING, "gamma": 0.75, "tau": 0.1}
    settings |= {"beta": 20, "expectile": 0.95}  # Lower, and the cap on weights blurs the best.
    data = {"source": "random", "episodes": 600}
    check_values(train("iql", probes.Probes(is_continuous), 2500, data=data, **settings).policy)


def test_iql_does_not_hold_later_logged_slips_against_an_action(tmp_path):
    """From 0, the log always goes on to 1, where a quarter of its actions pay 1."""
    rows = (f"{n},0,0,0,0\n{n},1,{int(n % 4 == 0)},{int(n % 4 == 0)},1\n" for n in range(64))
    (log := tmp_path / "log.csv").write_text(
        "".join(["episode,observation,action,reward,terminated\n", *rows])
    )
    settings = SMALL | {"expectile": 0.9, "tau": 0.1, "scale_rewards": False, "gamma": 0.8}
    both = spaces.Discrete(2), spaces.Discrete(2)
    policy = train("iql", both, 1500, data=log, n_steps=3, **settings).policy
    assert [policy.value(0), policy.value(1)] == pytest.approx([0.8 * 0.75, 0.75], abs=0.03)


def test_iqls_target_carries_a_late_reward_back_as_far_as_the_actions_between_count():
    class Rows:
        reward, ended = np.float32([0, 0, 8, 99]), np.array([False, False, True, False])

        def discount(self, gamma):
            return np.float32([gamma, gamma, 0, gamma])

        def unroll_with_next(self, _):
            return (kit.Outputs(None, np.zeros(4, np.float32)),) * 2

    # The second action looks worse than V, so it counts for 0.2 / 0.8, and the third in full.
    targets = sf.IQL(gamma=0.5, expectile=0.8).targets(None, np.float32([0, -1, 2, 0]), Rows())
    assert targets[:3] == pytest.approx([0.5 * 0.25 * (3 + 1), 0.5 * (8 - 2), 8])


@pytest.mark.parametrize("network", [{"memory": "gru"}, {"critic": {"memory": "gru"}}])
def test_iql_refuses_a_memory(network):
    with pytest.raises(sf.InputError, match="critics have no memory"):
        train("iql", "Pendulum-v1", 1, data="random", network=network)


def test_cloning_reports_its_error_on_steps_that_it_never_saw(tmp_path, capsys):
    """With one episode for each step, a held-out action of 2 or 6 is off by 2 from their mean."""
    log = bandit_log(tmp_path, [2, 6] * 500, [0] * 1000)
    run = train("bc", (ONE_STATE, spaces.Box(0, 8, (1,))), 500, data=log, progress=True, **SMALL)
    assert run.policy.act(0) == pytest.approx([4], abs=0.15)
    assert run.statistics[-1]["held_out_error"] == pytest.approx(2, abs=0.05)
    assert "On held-out data, its actions are off by 2" in capsys.readouterr().err


def test_held_out_episodes_are_not_learned_from(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "episode,observation,action\n" + "".join(f"{n},{n},{n % 8}\n" for n in range(40))
    )
    run = train(
        "bc", (spaces.Discrete(40), spaces.Discrete(8)), 300, data=log, held_out=0.5, **SMALL
    )
    right = sum(run.policy.act(n) == n % 8 for n in range(40))
    assert right >= 20
    assert run.statistics[-1]["held_out_mistakes"] == pytest.approx((40 - right) / 20)
    assert right < 30


@pytest.mark.parametrize(
    ("name", "space", "memory", "mask"),
    [
        pytest.param("bc", "nested", "gru", "info", marks=pytest.mark.end_to_end),
        ("iql", "nested", "none", "observation"),
        pytest.param("bc", "pixels", "none", "method", marks=pytest.mark.end_to_end),
        pytest.param("iql", "pixels", "none", "info", marks=pytest.mark.end_to_end),
    ],
)
def test_it_resumes_exactly_without_its_file_and_evaluates(name, space, memory, mask, tmp_path):
    def make_env():
        return Strict(*pair_for(name, space), mask)

    sf.evaluate("random", make_env, 12, trace=(log := tmp_path / "log.csv"))
    settings = {"hidden": [6], "memory": memory, "sequence_length": 4, "batch_size": 8, "data": log}
    settings |= {"log.every": 10, "eval": {"every": 20, "episodes": 2}}
    whole = train(name, make_env, 50, out=tmp_path / "a", **settings)
    train(name, make_env, 50, out=tmp_path / "b", on_update=lambda step, _: step < 30, **settings)
    log.unlink()
    assert sf.resume(tmp_path / "b", env=make_env, progress=False).resumed_from == 30
    assert_same_runs(tmp_path / "a", tmp_path / "b")
    assert (whole.updates, [row["step"] for row in whole.evals]) == (50, [20, 40, 50])
    loaded = sf.evaluate(sf.load(tmp_path / "b"), make_env, episodes=3)
    assert loaded.returns == sf.evaluate(whole.policy, episodes=3).returns
    # The log is of random play, which a clone can only guess at.
    assert {finding.kind for finding in sf.diagnose(tmp_path / "b")} <= {"failed-clone"}


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_native_code_agrees_with_jax(name):
    settings = {"data": {"source": "random", "episodes": 3}, "hidden": [4], "log.every": 0}
    own, jaxs = (train(name, "CartPole-v1", 3, engine=e, **settings) for e in ("native", "jax"))
    assert jax.tree.leaves(own.statistics) == pytest.approx(
        jax.tree.leaves(jaxs.statistics), rel=2e-3
    )


@pytest.mark.parametrize(("episode_beta", "choice"), [(0.5, 0), (1.5, 1)])
def test_iql_prefers_the_episodes_that_earned_more(episode_beta, choice, tmp_path):
    """A quarter of them pay. The rest fall short by 4/√3 deviations, halved at four steps each.

    So the paying action is preferred once exp(episode_beta · 2/√3) is over 3, at 0.95.
    """
    rows = (
        f"{episode},0,{int(episode < 4)},{int(episode < 4)},{int(step == 3)}\n"
        for episode in range(16)
        for step in range(4)
    )
    (log := tmp_path / "log.csv").write_text(
        "".join(["episode,observation,action,reward,terminated\n", *rows])
    )
    settings = SMALL | {"beta": 0, "episode_beta": episode_beta}
    policy = train("iql", (ONE_STATE, spaces.Discrete(2)), 600, data=log, **settings).policy
    odds = np.exp(policy.log_prob(0, 1) - policy.log_prob(0, 0))
    assert odds == pytest.approx(np.exp(episode_beta * 2 / np.sqrt(3)) / 3, rel=0.1)
    assert policy.act(0) == choice


@pytest.mark.parametrize(("episode_beta", "mean", "deviation"), [(0, 5001, 4999), (1, 2, 1)])
def test_iql_scales_observations_by_the_better_episodes(episode_beta, mean, deviation, tmp_path):
    """Those that pay see 1 and 3 in turn, and the rest see 10,000."""
    rows = (
        f"{episode},{(1, 3)[step % 2] if episode % 2 else 1e4},0,{episode % 2},{int(step == 7)}\n"
        for episode in range(4)
        for step in range(8)
    )
    (log := tmp_path / "log.csv").write_text(
        "".join(["episode,observation,action,reward,terminated\n", *rows])
    )
    settings = SMALL | {"episode_beta": episode_beta, "normalize_observations": True}
    both = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2)
    policy = train("iql", both, 1, data=log, **settings).policy
    moments = inside(policy).weights.normaliser.observations
    assert (moments.mean[0], moments.variance[0] ** 0.5) == pytest.approx((mean, deviation))


def test_the_median_loss_is_least_at_the_rule_whatever_the_random_actions():
    reals = np.float32([0.5] * 8 + [-1, -0.5])[:, None]

    def loss(mean, log_scale):
        fit = kit.Distribution.gaussian(np.full_like(reals, mean), np.float32(log_scale))
        return median_loss(fit, kit.Action(np.zeros((10, 0), int), reals)).mean()

    assert min((0.25, 0.45, 0.5, 0.55), key=lambda mean: loss(mean, 0)) == 0.5
    assert min((0.1, 0.25, 0.5), key=lambda scale: loss(0.5, np.log(scale))) == 0.25


@pytest.mark.parametrize(
    ("held_out", "others", "stops"),
    [(0.3, 0.05, True), (0.3, 0.3, False), (0.2, 0.05, False), (0.1, 0.1, False)],
)
def test_cloning_stops_once_it_errs_more_on_held_out_steps_alone(held_out, others, stops):
    stopping, is_held = EarlyStopping.start(), np.array([[True, False]])
    including = jax.jit(EarlyStopping.including)
    for errors in [(0.2, 0.2)] * 1000 + [(held_out, others)] * 500:
        stopping = including(stopping, np.float32([errors]), np.ones((1, 2), "f"), is_held)
    assert (stopping.follow(np.zeros(1, "f"), np.ones(1, "f")) == 0) == stops


@pytest.mark.end_to_end
def test_iql_stops_before_it_learns_the_random_actions_by_heart():
    """The rule takes action 0, and a third of the log is random. The observation is noise."""
    random = np.random.default_rng(0)
    log = {"observation": random.normal(size=(1500, 12)), "reward": np.zeros(1500)}
    log |= {"action": random.integers(4, size=1500) * (random.random(1500) < 1 / 3)}
    log |= {"terminated": np.ones(1500)}
    both, fresh = (spaces.Box(-9, 9, (12,)), spaces.Discrete(4)), random.normal(size=(3000, 12))
    settings = {"data": log, "hidden": [48, 48], "learning_rate": 1e-3, "beta": 0, "batch_size": 64}
    runs = [train("iql", both, 4000, held_out=share, **settings) for share in (0, 0.1)]
    unstopped, stopped = (np.mean(run.policy.act_batch(fresh) != 0) for run in runs)
    assert stopped < unstopped / 2
    assert runs[1].statistics[-1]["cloning_stopped"] == 1


@pytest.mark.parametrize(
    ("observations", "chosen", "n_models"),
    [
        (spaces.Box(0, 1, (5,)), {}, 4),
        (spaces.Box(0, 1, (5,)), {"expectile": 0.9}, 0),
        (spaces.Box(0, 1, (100,)), {}, 0),
        (spaces.Box(0, 1, (8, 2)), {}, 0),
        (spaces.Discrete(5), {}, 0),
    ],
)
def test_the_preset_models_a_process_that_has_few_numbers(observations, chosen, n_models):
    pair = kit.Spaces(observations, spaces.Discrete(8))
    sources = [{"data": "random"} | chosen]
    kinds = env_kinds(resolve("iql", None, sources).settings, pair)
    assert resolve("iql", None, sources, kinds=kinds).settings.algorithm.n_models == n_models
