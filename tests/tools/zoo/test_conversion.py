import json
import math

import pytest
from typer.testing import CliRunner

from surefoot.cli.main import app
from surefoot.core.config.merging import flatten


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def convert(algorithm, env, lines, file="zoo.yml", entry=None, flags=()):
        body = "".join(f"  {line}\n" for line in ["n_timesteps: !!float 5e4", *lines])
        (tmp_path / file).write_text(f"{entry or env}:\n{body}")
        result = CliRunner().invoke(app, ["config", algorithm, env, "--from-zoo", file, *flags])
        settings = flatten(json.loads(result.stdout)) if result.exit_code == 0 else None
        return settings, result.stderr

    return convert


def own(settings, *keys):
    return [settings[f"algorithm.{key}"] for key in keys]


def test_a_silent_entry_has_their_defaults_and_neither_ours_nor_a_presets(convert):
    settings, said = convert("ppo", "CartPole-v1", [])
    assert own(settings, "n_steps", "normalize_observations", "scale_rewards") == [2048, 0, 0]
    assert (settings["steps"], settings["env.n_envs"]) == (50_000, 1)
    assert "All of it has an equivalent" in said
    assert own(convert("a2c", "CartPole-v1", [])[0], "optimizer", "n_steps") == ["rmsprop", 5]
    settings, _ = convert("td3", "Pendulum-v1", [])
    assert (own(settings, "noise_std"), settings["network.hidden"]) == ([0], [400, 300])


def test_names_and_units_become_ours(convert):
    lines = [
        "target_kl: 0.02",
        "learning_rate: lin_3e-4",
        "normalize: \"{'norm_obs': False}\"",
        "policy_kwargs: 'dict(log_std_init=-1, activation_fn=nn.ReLU, "
        "net_arch=dict(pi=[8], vf=[16]))'",
    ]
    settings, _ = convert("trpo", "Pendulum-v1", lines, flags=["--set", "gamma=0.5"])
    keys = "max_kl", "learning_rate.start", "normalize_observations", "scale_rewards", "gamma"
    assert own(settings, *keys) == [0.02, 3e-4, False, True, 0.5]
    assert settings["network.log_std_init"] == pytest.approx(-1 - math.log(2))  # Torques of ±2.
    network = [settings[f"network.{key}"] for key in ("hidden", "critic.hidden", "activation")]
    assert network == [[8], [16], "relu"]


def test_replay_keeps_its_pace_with_several_envs(convert):
    lines = ["n_envs: 4", "train_freq: 8", "gradient_steps: -1", "exploration_fraction: 0.2"]
    settings, _ = convert("dqn", "CartPole-v1", lines)
    assert own(settings, "train_freq", "gradient_steps", "epsilon.over") == [32, 32, 10_000]


def test_hindsight_keeps_as_many_real_steps_and_memory_reaches_as_far(convert):
    lines = ["buffer_size: !!float 1e3", "replay_buffer_class: HerReplayBuffer"]
    settings, _ = convert("sac", "Pendulum-v1", lines)
    assert settings["hindsight"] and own(settings, "buffer_size") == [5000]
    assert own(convert("sac", "Pendulum-v1", lines[:1])[0], "buffer_size") == [1000]
    settings, _ = convert("ppo", "CartPole-v1", ["n_steps: 32"], "ppo_lstm.yml")
    assert settings["network.sequence_length"] == 32


def test_drifting_noise_keeps_its_size_and_its_memory(convert):
    lines = ["noise_type: ornstein-uhlenbeck", "noise_std: 0.5"]
    settings, _ = convert("ddpg", "Pendulum-v1", lines)
    assert own(settings, "noise_std", "noise_theta") == pytest.approx([0.05, 0.0015])


def test_the_files_name_tells_a_variant_or_a_mistake(convert):
    settings, _ = convert("sac", "Pendulum-v1", ["ent_coef: auto_0.1"], "tqc.yml")
    assert own(settings, "quantiles", "ent_coef", "initial_temperature") == [25, "auto", 0.1]
    assert "for tqc, not for ppo" in convert("ppo", "Pendulum-v1", [], "tqc.yml")[1]


def test_an_entry_is_found_by_family_or_in_another_version(convert):
    wrapper = "env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]"
    lines = [wrapper, "frame_stack: 2", "policy: CnnPolicy"]
    settings, _ = convert("dqn", "PongNoFrameskip-v4", lines, entry="atari")
    assert (settings["env.atari.frame_stack"], settings["network.hidden"]) == (2, [512])
    assert "'CartPole-v0'" in convert("dqn", "CartPole-v1", [], entry="CartPole-v0")[1]
    assert "no entry for CartPole-v1" in convert("dqn", "CartPole-v1", [], entry="Taxi-v3")[1]


def test_what_has_no_equivalent_is_listed(convert):
    lines = ["use_sde: true", "policy_kwargs: dict(log_std_init=-3, n_critics=5)", "novel: 1"]
    lines += ["env_wrapper: [{rl_zoo3.wrappers.HistoryWrapper: {horizon: 2}}]"]
    settings, said = convert("sac", "Pendulum-v1", lines)
    assert (settings["network.log_std_init"], settings["env.wrappers"]) == (0, [])
    assert all(word in said for word in ("use_sde", "n_critics: 5", "novel", "HistoryWrapper"))


def test_nothing_in_the_file_is_run(convert, tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    settings, said = convert("ppo", "CartPole-v1", ["env_wrapper: trap.Wrapper"])
    assert settings["env.wrappers"] == [{"type": "trap:Wrapper"}] and "will import" in said
    settings, said = convert("ppo", "CartPole-v1", ["policy_kwargs: dict(a=open('sprung', 'w'))"])
    assert settings is None and "never run" in said
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "line", ["n_envs: many", "policy_kwargs: 3", "policy_kwargs: 'dict('", "gamma: 7"]
)
def test_a_bad_value_is_named(convert, line):
    settings, said = convert("ppo", "CartPole-v1", [line])
    assert settings is None and line.partition(":")[0] in said and "--debug" not in said
