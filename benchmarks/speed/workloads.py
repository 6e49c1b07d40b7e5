"""The training jobs that are timed: one description for every library.

The peers' environment imports this file too, so it needs only the standard library.
"""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Workload:
    """An algorithm on an env, with the settings that decide how much work a step is."""

    algorithm: str
    env: str
    settings: dict[str, Any]
    # The steps that no library is timed on, and those that Surefoot is. Both are whole rollouts.
    warm_up: int
    steps: int
    n_envs: int = 1
    # None leaves the network to the library: on Atari, the Nature CNN.
    hidden: tuple[int, ...] | None = (64, 64)
    activation: str = "tanh"
    # Only Surefoot is run in bfloat16.
    precision: str = "float32"
    backend: str = "gymnasium"
    workers: int = 0
    # Where starting a run is slow, Surefoot is timed between updates and not over a whole call.
    slow_start: bool = False

    @property
    def is_atari(self) -> bool:
        return "NoFrameskip" in self.env

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)

    def in_bfloat16(self) -> Self:
        return replace(self, precision="bfloat16")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


# The peers normalise in a wrapper that slows them, so no library normalises here.
_UNNORMALISED = {"normalize_observations": False, "scale_rewards": False}
# A peer skips its network on an exploring step, so epsilon is low from the start.
_DQN = {
    "batch_size": 32,
    "train_freq": 4,
    "gradient_steps": 1,
    "learning_starts": 100,
    "target_update_interval": 1000,
    "epsilon": 0.05,
    **_UNNORMALISED,
}

PPO_CARTPOLE = Workload(
    algorithm="ppo",
    env="CartPole-v1",
    n_envs=4,
    settings={"n_steps": 128, "n_epochs": 4, "batch_size": 128, **_UNNORMALISED},
    warm_up=2 * 512,
    steps=150 * 512,
)
PPO_CARTPOLE_COMPILED = replace(PPO_CARTPOLE, backend="compiled", steps=800 * 512)
PPO_HOPPER = Workload(
    algorithm="ppo",
    env="Hopper-v5",
    settings={"n_steps": 2048, "n_epochs": 10, "batch_size": 64, **_UNNORMALISED},
    warm_up=2 * 2048,
    steps=8 * 2048,
)
PPO_HOPPER_WORKERS = replace(
    PPO_HOPPER.with_settings(n_steps=256), n_envs=8, workers=2, steps=14 * 2048, slow_start=True
)
PPO_HOPPER_PRESET = Workload(
    algorithm="ppo", env="Hopper-v5", settings={}, warm_up=2 * 2048, steps=98 * 2048
)
TRPO_HOPPER = Workload(
    algorithm="trpo",
    env="Hopper-v5",
    settings={
        "n_steps": 5000,
        "cg_max_steps": 20,
        "cg_damping": 0.1,
        "max_kl": 0.01,
        "vf_epochs": 5,
        "batch_size": 64,
        **_UNNORMALISED,
    },
    warm_up=5000,
    steps=3 * 5000,
)
DQN_CARTPOLE = Workload(
    algorithm="dqn",
    env="CartPole-v1",
    activation="relu",
    settings={**_DQN, "buffer_size": 100_000},
    warm_up=1000,
    steps=40_000,
)
DQN_CARTPOLE_COMPILED = replace(DQN_CARTPOLE, backend="compiled", steps=200_000)
SAC_PENDULUM = Workload(
    algorithm="sac",
    env="Pendulum-v1",
    hidden=(256, 256),
    activation="relu",
    settings={
        "batch_size": 256,
        "train_freq": 1,
        "gradient_steps": 1,
        "learning_starts": 100,
        "buffer_size": 100_000,
        **_UNNORMALISED,
    },
    warm_up=120,
    steps=800,
)
PPO_BREAKOUT = Workload(
    algorithm="ppo",
    env="BreakoutNoFrameskip-v4",
    n_envs=8,
    hidden=None,
    settings={"n_steps": 128, "n_epochs": 4, "batch_size": 256, **_UNNORMALISED},
    warm_up=1024,
    steps=2 * 1024,
    slow_start=True,
)
DQN_BREAKOUT = Workload(
    algorithm="dqn",
    env="BreakoutNoFrameskip-v4",
    hidden=None,
    settings={**_DQN, "buffer_size": 10_000},
    warm_up=120,
    steps=480,
    slow_start=True,
)
# A table of 30 rows, so that a minibatch's products are 7,680 by 64 by 64.
PPO_TABLE = Workload(
    algorithm="ppo",
    env="benchmarks.applied.large.ordering:Env",
    n_envs=8,
    activation="relu",
    settings={"n_steps": 256, "n_epochs": 4, "batch_size": 256, "rows": True, "row_size": 64},
    warm_up=2048,
    steps=3 * 2048,
)
PPO_ATTENTION = replace(
    PPO_TABLE.with_settings(
        layers=[{"type": "attention"}, {"type": "dense", "size": 64}], activation="relu"
    ),
    hidden=None,
)
# RL Zoo's settings: what the peers run where Surefoot runs its own preset.
PPO_CARTPOLE_ZOO = Workload(
    algorithm="ppo",
    env="CartPole-v1",
    n_envs=8,
    settings={
        "n_steps": 32,
        "n_epochs": 20,
        "batch_size": 256,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": {"type": "linear", "start": 1e-3, "end": 0.0},
        "clip_range": {"type": "linear", "start": 0.2, "end": 0.0},
    },
    warm_up=0,
    steps=100_000,
)
Q_LEARNING_FROZEN_LAKE = Workload(
    algorithm="q-learning",
    env="FrozenLake-v1",
    hidden=None,
    settings={"epsilon": 0.1, "learning_rate": 0.1, "gamma": 0.99},
    warm_up=1000,
    steps=100_000,
)
PPO_SLEEPING = Workload(
    algorithm="ppo",
    env="benchmarks/speed/envs/sleeping.py:SleepingEnv",
    n_envs=8,
    settings={"n_steps": 64, "n_epochs": 4, "batch_size": 128},
    warm_up=512,
    steps=512,
    workers=1,
    slow_start=True,
)
PPO_SLEEPING_EIGHT_WORKERS = replace(PPO_SLEEPING, workers=8, warm_up=2 * 512, steps=6 * 512)
# Learning never starts, so the replay is all that grows.
DQN_BREAKOUT_FILLING = replace(
    DQN_BREAKOUT.with_settings(learning_starts=50_000, buffer_size=50_000),
    warm_up=1000,
    steps=12_000,
)
# The replay is full, of 16 KB observations, and learning has begun.
DQN_LARGE_REPLAY = replace(
    DQN_CARTPOLE.with_settings(buffer_size=30_000, learning_starts=30_000),
    env="benchmarks/speed/envs/wide.py:WideEnv",
    warm_up=30_000,
    steps=400,
)
DQN_CARTPOLE_DEFAULTS = Workload(
    algorithm="dqn",
    env="CartPole-v1",
    hidden=None,
    backend="auto",
    settings={},
    warm_up=2000,
    steps=200_000,
)
