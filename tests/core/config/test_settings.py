import jax
import pytest

import surefoot as sf
from surefoot.algorithms.presets import presets_of
from surefoot.algorithms.registry import BUILT_IN
from surefoot.kit import Clock, Schedule
from surefoot.settings.reference import json_schema
from surefoot.settings.resolving import resolve


def settings_of(*sources, algorithm="ppo", env=None):
    return resolve(algorithm, env, sources).settings


@pytest.mark.parametrize("count", [1e6, "1e6", "1_000_000", "1M", "1000k", 1_000_000])
def test_counts_in_any_spelling(count):
    assert settings_of({"steps": count}).steps == 1_000_000


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"steps": 1.5}, "1.5 for steps.*whole number"),
        ({"n_steps": True}, "True for algorithm.n_steps"),
        ({"gamma": 99}, "99 for algorithm.gamma.*between 0 and 1"),
        ({"learning_rate": "nan"}, "learning_rate.*finite"),
        ({"learnig_rate": 1}, "Did you mean 'learning_rate'"),
        ({"algorithm": {"learnig_rate": 1}}, "Did you mean 'learning_rate'"),
        ({"eval": {"evry": 1}}, "'eval.evry'. Did you mean 'every'"),
        ({"max_kl": 0.1}, "'max_kl' is for trpo, not ppo"),
        ({"every": 5}, "Unknown setting 'every'"),
        ({"gamma": 0.9, "algorithm": {"gamma": 0.8}}, "'algorithm.gamma' is given twice"),
        ({"clip_range": {"start": 1}}, "linear schedule takes start and end"),
        ({"clip_range": {"start": 1, "end": 0, "ovr": 5}}, "Did you mean 'over'"),
        ({"layers": [{"type": "dense"}]}, "layers.0.*needs size"),
        ({"eval.metric": "cost"}, "add it to log.info"),
        ({"device": "tpu"}, "auto, cpu, gpu"),
        ({"eval": 5}, "for eval.*mapping"),
    ],
)
def test_a_bad_setting_is_refused_by_name(source, message):
    with pytest.raises(sf.InputError, match=message):
        settings_of(source)


def test_later_sources_win():
    first, second = {"gamma": 0.5, "n_envs": 3, "seed": 1}, {"algorithm.gamma": 0.6}
    instance = sf.PPO(n_epochs=7, ent_coef=0.1)
    settings = settings_of(first, second, {"ent_coef": 0.2}, algorithm=instance, env="CartPole-v1")
    ppo = settings.algorithm
    assert (ppo.gamma, ppo.n_epochs, ppo.ent_coef, settings.env.n_envs) == (0.6, 7, 0.2, 3)
    assert ppo.batch_size == presets_of("ppo")["CartPole-v1"]["batch_size"] != sf.PPO().batch_size


def test_presets_apply_by_family_and_can_be_left_out():
    assert resolve("TRPO", "Walker2d-v5").preset == "trpo/mujoco"
    assert resolve("dqn", "ALE/Pong-v5").preset == "dqn/atari"
    assert resolve("trpo", "Walker2d-v5", preset=False).settings.algorithm == sf.TRPO()


def test_another_way_to_end_lifts_the_default_steps():
    assert settings_of({"max_episodes": 5}, env="CartPole-v1").steps is None
    assert settings_of({"max_episodes": 5, "steps": 9}).steps == 9


@pytest.mark.parametrize("algorithm", BUILT_IN)
def test_every_preset_resolves_and_repeats_from_its_own_data(algorithm):
    ids = {"mujoco": "Hopper-v5", "atari": "ALE/Pong-v5", "browser": "miniwob/click-test-v1"}
    ids["general"] = "Blackjack-v1"
    for name in presets_of(algorithm):
        settings = settings_of(algorithm=algorithm, env=ids.get(name, name))
        assert settings_of(settings.to_data(), algorithm=None) == settings
    assert presets_of(algorithm)


@pytest.mark.parametrize(
    ("schedule", "clock", "value"),
    [
        ({"start": 1, "end": 0.05, "over": 10_000}, Clock(5000), 0.525),
        ({"start": 1, "end": 0.05, "over": 10_000}, Clock(20_000), 0.05),
        ({"start": 1, "end": 0}, Clock(25, 0, 100), 0.75),
        ({"start": 1, "end": 0}, Clock(25, 5, total_episodes=10), 0.5),
        ({"start": 1, "end": 0, "over": 4, "unit": "episodes"}, Clock(99, 1), 0.75),
        ({"type": "exponential", "start": 1, "end": 0.01, "over": 10}, Clock(5), 0.1),
        ({"type": "piecewise", "points": [[10, 1], [20, 3], [30, 0]]}, Clock(25), 1.5),
        ({"type": "piecewise", "points": [[10, 1], [20, 3]]}, Clock(0), 1),
        ({"type": "constant", "start": 2}, Clock(7), 2),
    ],
)
def test_schedules_in_python_and_under_jit(schedule, clock, value):
    schedule = Schedule.parse(schedule)
    counts = clock.step, clock.episode, clock.total_steps, clock.total_episodes
    assert clock.read(schedule) == pytest.approx(value)
    assert jax.jit(lambda *now: Clock(*now).read(schedule))(*counts) == pytest.approx(value)


def test_the_json_schema_has_the_algorithms_own_settings():
    own = json_schema(sf.TRPO)["properties"]["algorithm"]["properties"]
    assert (own["gamma"]["maximum"], own["max_kl"]["default"]) == (1, 0.01)
