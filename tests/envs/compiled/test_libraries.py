import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.compiled.adapters import AsGymnasium
from surefoot.envs.making.adapting import as_env
from tests.support import tiny_ppo

brax_envs, pgx = pytest.importorskip("brax.envs"), pytest.importorskip("pgx")


def test_braxs_time_limit_is_a_truncation_with_the_true_final_observation():
    env = AsGymnasium(as_env(brax_envs.create("fast", episode_length=3, batch_size=4)))
    env.reset(seed=0)
    steps = [env.step(np.ones(1, np.float32)) for _ in range(3)]
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (False, True)]
    assert steps[-1][0][1] == pytest.approx(3 * 0.02)  # Its speed after three pushes.


class Doubled(brax_envs.Wrapper):
    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(reward=2 * state.reward)


def test_a_wrapper_around_braxs_own_is_honoured_and_its_time_limit_still_truncates():
    def play(wrap):
        env = AsGymnasium(as_env(wrap(brax_envs.create("fast", episode_length=3))))
        env.reset(seed=0)
        return [env.step(np.ones(1, np.float32)) for _ in range(3)][-1]

    mine, plain = play(Doubled), play(lambda env: env)
    assert mine[1:4] == (2 * plain[1], False, True)
    np.testing.assert_array_equal(mine[0], plain[0])
    with pytest.raises(sf.InputError, match="VmapWrapper"):
        as_env(Doubled(brax_envs.create("fast", batch_size=2)))


def test_pgx_gives_its_own_rewards_endings_and_masks():
    game, key = pgx.make("2048"), jax.random.key(0)
    env = as_env(game)
    step, theirs, our_step = env.reset(key), jax.jit(game.step), jax.jit(env.step)
    state, n_forbidden = game.init(key), 0
    while not state.terminated:
        np.testing.assert_equal(np.array(step.info["action_mask"]), state.legal_action_mask)
        n_forbidden += int((~state.legal_action_mask).sum())
        action, key = state.legal_action_mask.argmax(), jax.random.fold_in(key, 1)
        state, step = theirs(state, action, key), our_step(step.state, action, key)
        assert (step.reward, step.terminated) == (state.rewards[0], state.terminated)
    assert n_forbidden and not step.truncated


@pytest.mark.parametrize(
    ("name", "words"),
    [("pgx/tic_tac_toe", "2 players"), ("pgx/2049", "2048"), ("brax/hoper", "hopper")],
)
def test_a_name_that_cannot_train_says_why(name, words):
    with pytest.raises(sf.InputError, match=words):
        tiny_ppo(name)


@pytest.mark.end_to_end
def test_ppo_learns_by_name_in_the_compiled_loop(tmp_path):
    quiet = {"progress": False, "eval.every": 0}
    run = sf.train("ppo", "brax/fast", 20_000, max_episode_steps=50, out=tmp_path, **quiet)
    assert '"loop": "compiled"' in (tmp_path / "meta.json").read_text()
    always_pushing = sum(0.02**2 * n * (n + 1) / 2 for n in range(1, 51))
    assert sf.evaluate(run.policy, episodes=1).mean > 0.9 * always_pushing
    run = tiny_ppo("pgx/2048", 1000)
    assert min(episode.reward for episode in run.episodes) > 50  # An illegal move would end it.
