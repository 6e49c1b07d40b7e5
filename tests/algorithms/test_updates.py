"""Single updates, on batches made by hand."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot import kit
from surefoot.kit.maths.keys import key_data
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.learners.base import Window
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.traced_settings import split_numbers

VECTOR, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
CLOCK, KEY = kit.Clock(10**6, 0, 10**7), jax.random.key(0)


def played(algorithm, action_space=CHOICE, **network):
    """A bound algorithm, its first state, and a batch of 6 by 4 rows that its policy acted in."""
    network = NetworkSettings(hidden=[5], sequence_length=4, **network)
    bound = bind(algorithm, kit.Spaces(VECTOR, action_space), network, "jax")
    state = learning_for(bound, 4, False).init(key_data(0))
    random, seen = np.random.default_rng(0), bound.spaces.blank_seen(7, 4)
    seen.observation.reals[...] = random.normal(size=(7, 4, 2))
    seen.first[[0, 4]] = True

    def act(memory, row):
        return bound.decide(state.weights, memory, *row, CLOCK)[::-1]

    now, after = (jax.tree.map(lambda x, s=s: x[s], seen) for s in (slice(6), slice(1, 7)))
    decision = jax.lax.scan(act, bound.blank_memory(4), (now, jax.random.split(KEY, 6)))[1]
    reward, ended = np.float32(random.normal(size=(6, 4))), after.first
    after = replace(after, first=np.zeros_like(ended))
    batch = bound.batch(now, decision, after, reward, ended, ended & False, ended | True)
    return bound, state, jax.tree.map(jnp.asarray, batch)


def learn(algorithm, bound, state, batch):
    learning, window = learning_for(bound, 4, False), Window(*np.int32([0, 0, 24, 0]))
    totals = np.float32([1e6, 1e6, *split_numbers(algorithm)[1]])
    state, report = learning.learn(state, batch, window, totals, key_data(0))
    return state, dict(zip(learning.reports.scalars, report[1:].tolist(), strict=False))


def assert_same_bits(first, second):
    jax.tree.map(assert_array_equal, first, second)


def test_ppo_learns_the_same_from_the_values_that_it_recorded():
    ppo = sf.PPO(n_epochs=1)
    bound, state, batch = played(ppo, shared=True, memory="gru")
    without = replace(batch, extras={"log_prob": batch.extras["log_prob"]})
    assert batch.extras["value"].std() > 0
    recorded, computed = (learn(ppo, bound, state, each)[1] for each in (batch, without))
    assert recorded == pytest.approx(computed, rel=1e-4, abs=1e-6)


def test_a_workers_segment_carries_on_the_returns_of_its_own_envs():
    bound, state, batch = played(sf.IMPALA(gamma=0.5))
    batch = replace(batch, reward=jnp.ones((6, 4))).columns(jnp.arange(2))
    window, totals = Window(*np.int32([0, 0, 12, 0, 2])), np.float32([1e6, 1e6, 0.5, 0, 0])
    state, _ = learning_for(bound, 4, False).learn(state, batch, window, totals, key_data(0))
    assert state.running_returns.tolist() == [0, 0, 1.5, 1.5]


def test_before_any_update_log_probabilities_are_reproduced_with_dropout_and_memory():
    bound, state, batch = played(sf.PG(), VECTOR, dropout=0.5, memory="lstm", log_std="state")
    batch = bound.prepare(state.normaliser, batch, None).sequences()

    @jax.jit
    def error(batch):
        log_prob = batch.unroll(state.algorithm.policy).distribution.log_prob(batch.action)
        return jnp.abs(log_prob - batch.extras["log_prob"]).max(where=batch.valid, initial=0)

    assert error(batch) < 1e-6
    assert error(replace(batch, seen=replace(batch.seen, dropout_seed=None))) > 1e-4


@pytest.mark.parametrize(
    "algorithm",
    [sf.PPO(n_epochs=1, batch_size=5), sf.TRPO(), sf.IMPALA(ent_coef=0), sf.PG()],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_garbage_in_invalid_rows_changes_nothing_and_zero_rewards_stay_finite(algorithm):
    bound, state, batch = played(algorithm)
    batch = replace(batch, valid=batch.valid.at[4:, 1:].set(False))
    garbage = jax.tree.map(
        lambda x: x.at[4:, 1:].set(jnp.nan if x.dtype == "float32" else True), batch
    )
    clean = learn(algorithm, bound, state, batch)
    assert_same_bits(clean, learn(algorithm, bound, state, replace(garbage, valid=batch.valid)))
    assert (clean[0].algorithm.policy.actor.head.output.bias != 0).any()

    nothing = jax.tree.map(lambda x: 0 * x if x.dtype == "float32" else x, batch)
    after, statistics = learn(algorithm, bound, state, nothing)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((after, statistics)))
    assert_same_bits(after.algorithm.policy.actor, state.algorithm.policy.actor)


def test_a_trpo_step_improves_within_its_limit_as_predicted():
    _, statistics = learn(sf.TRPO(), *played(sf.TRPO()))
    assert 0.001 < statistics["kl"] <= 0.01
    assert statistics["actual_improvement"] == pytest.approx(
        statistics["expected_improvement"], rel=0.2
    )


class NeverWithinTheLimit(sf.TRPO):
    def line_search(self, trial, max_kl, is_usable):
        return super().line_search(trial, 0 * max_kl, is_usable)


@pytest.mark.parametrize("curvature", [None, -9.0, np.nan])
def test_trpo_skips_an_unsafe_step_and_counts_it(curvature):
    algorithm = NeverWithinTheLimit(line_search_max_iter=3)
    bound, state, batch = played(algorithm)
    if curvature is not None:
        algorithm = sf.TRPO.model_construct(cg_damping=curvature)
    batch = batch.with_extras(advantage=batch.reward).sequences()
    actor = state.algorithm.policy.actor
    if curvature is None:
        after, statistics = learn(algorithm, bound, state, played(algorithm)[2])
        moved = after.algorithm.policy.actor
        assert (statistics["skipped_steps"], statistics["backtracks"]) == (1, 3)
    else:
        moved, statistics = jax.jit(lambda a, b: algorithm.improve(a, b, CLOCK))(actor, batch)
    assert_same_bits(moved, actor)
    assert statistics["step_size"] == statistics["kl"] == 0


def test_ppo_clips_the_gain_but_not_the_loss():
    _, state, batch = played(sf.PPO(n_epochs=1, batch_size=5))
    advantage = jnp.ones((6, 4)).at[:3].set(-1)
    doubled = batch.extras["log_prob"] - np.log(2)
    batch = batch.with_extras(log_prob=doubled, advantage=advantage, **{"return": advantage})
    _, statistics = jax.jit(lambda p, b: sf.PPO().loss(p, b, CLOCK))(state.algorithm.policy, batch)
    assert statistics["policy_loss"] == pytest.approx((2 - 1.2) / 2, abs=1e-3)
    assert statistics["clip_fraction"] == 1


def test_ppo_stops_at_its_kl_and_moves_the_critic_at_its_own_rate():
    ppo = sf.PPO(learning_rate=0.1, critic_learning_rate=0, target_kl=1e-4, batch_size=24)
    bound, state, batch = played(ppo)
    after, statistics = learn(ppo, bound, state, batch)
    assert statistics["epochs"] == 2
    assert_same_bits(after.algorithm.policy.critic, state.algorithm.policy.critic)


@pytest.mark.parametrize("double", [False, True])
def test_dqns_targets_obey_the_next_mask(double):
    _, state, batch = played(sf.DQN(buffer_size=8))
    mask = batch.next_seen.mask.at[..., 1].set(False)
    batch = replace(batch, next_seen=replace(batch.next_seen, mask=mask))
    online = state.algorithm.policy
    target = jax.tree.map(lambda x: x + 0.3 * np.sin(np.arange(x.size)).reshape(x.shape), online)
    q_online, q_target = (
        np.array(net(batch.next_seen, {})[0].q_values) for net in (online, target)
    )
    best = np.array([0, 2])[(q_online if double else q_target)[..., [0, 2]].argmax(-1)]
    value = np.take_along_axis(q_target, best[..., None], -1)[..., 0]
    targets = sf.DQN(double=double).targets(kit.State(online, target=target), batch)
    assert_allclose(targets, batch.reward + 0.99 * ~batch.terminated * value, atol=1e-5)


def test_boltzmann_follows_the_softmax_and_epsilon_spreads_over_allowed_actions():
    q_values = jnp.tile(jnp.array([0, -1e30, 2 * np.log(3)]), (8000, 1))
    for chosen in (kit.boltzmann(q_values, 2.0, KEY), kit.epsilon_greedy(q_values, 0.5, KEY)):
        assert_allclose(np.bincount(chosen) / 8000, [0.25, 0, 0.75], atol=0.015)


def test_td3_draws_clipped_target_noise_for_each_row_and_dimension():
    noise = np.asarray(sf.TD3(target_noise_clip=0.7).target_action(jnp.zeros((1, 2000, 2)), KEY))
    assert len(np.unique(noise)) > 3900
    assert (noise.std(), np.abs(noise).max()) == pytest.approx((0.2, 0.7), abs=0.02)


@pytest.mark.parametrize(("target_entropy", "direction"), [(-9, -1), (9, 1)])
def test_sacs_temperature_moves_the_entropy_toward_its_target(target_entropy, direction):
    _, state, batch = played(sf.SAC(buffer_size=8), VECTOR)
    sac = sf.SAC(target_entropy=target_entropy)
    update = jax.jit(lambda s, b: sac.update(s, b, KEY, CLOCK).state.extras["log_alpha"])
    assert update(state.algorithm, batch) == pytest.approx(direction * 3e-4, rel=1e-3)


def test_pqns_targets_are_lambda_returns_of_the_best_allowed_q():
    pqn = sf.PQN(gamma=0.9, q_lambda=0.6)
    _, state, batch = played(pqn)
    policy, mask = (
        state.algorithm.policy,
        jnp.broadcast_to(jnp.array([False, True, True]), (6, 4, 3)),
    )
    batch = replace(
        batch, seen=replace(batch.seen, mask=mask), next_seen=replace(batch.next_seen, mask=mask)
    )
    best = np.asarray(batch.unroll_with_next(policy)[1].q_values)[..., 1:].max(-1)
    expected, later = np.zeros((6, 4)), best[5]
    for row in reversed(range(6)):
        following = 0.4 * best[row] + 0.6 * later
        later = expected[row] = batch.reward[row] + 0.9 * following * ~batch.terminated[row]
    assert_allclose(jax.jit(pqn.targets)(state.algorithm, batch), expected, atol=1e-5)


@pytest.mark.parametrize("double", [False, True])
def test_qr_dqns_targets_are_the_quantiles_of_the_action_with_the_best_mean(double):
    dqn = sf.DQN(gamma=0.9, quantiles=4, double=double, buffer_size=50)
    _, state, batch = played(dqn)
    online = state.algorithm.policy
    target = jax.tree.map(jnp.flip, online)
    own, valued = (np.asarray(batch.unroll_with_next(x)[1].quantiles) for x in (online, target))
    assert (own.mean(-1).argmax(-1) != valued.mean(-1).argmax(-1)).any()
    best = (own if double else valued).mean(-1).argmax(-1)
    following = np.take_along_axis(valued, best[..., None, None], 2)[:, :, 0]
    expected = batch.reward[..., None] + 0.9 * following * ~batch.terminated[..., None]
    assert_allclose(
        jax.jit(dqn.targets)(replace(state.algorithm, target=target), batch), expected, atol=1e-5
    )
