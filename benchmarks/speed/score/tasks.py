"""The scores to reach, and what each library runs for them.

The peers' environment imports this file too, so it needs only the standard library.
"""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """An entry of RL Zoo 2.9.2, and the libraries that can run it."""

    libraries: tuple[str, ...]
    steps: int
    settings: dict[str, Any]
    n_envs: int = 1
    normalises: bool = False
    network: dict[str, Any] = field(default_factory=dict)
    has_relu: bool = False  # Where that is not the algorithm's default.


@dataclass(frozen=True)
class Task:
    """An env and a score. Surefoot runs `algorithm`, with its preset."""

    env: str
    score: float
    algorithm: str
    recipes: dict[str, Recipe] = field(default_factory=dict)

    @property
    def peers(self) -> list[str]:
        """Each is `library/algorithm`. Those likeliest to be soonest come first."""
        return [f"{each}/{name}" for name, own in self.recipes.items() for each in own.libraries]


_BOTH, _CONTRIB = ("sbx", "stable_baselines3"), ("sb3_contrib",)
_SMOOTH_NOISE = {"use_sde": True, "sde_sample_freq": 4}

_PENDULUM = {
    "ppo": Recipe(
        _BOTH,
        100_000,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, **_SMOOTH_NOISE},
        n_envs=4,
    ),
    "sac": Recipe(_BOTH, 20_000, {"learning_rate": 1e-3}),
    "trpo": Recipe(
        _CONTRIB,
        100_000,
        {"n_steps": 1024, "gamma": 0.9, "n_critic_updates": 15, **_SMOOTH_NOISE},
        n_envs=2,
    ),
}
_LANDER = {
    "ppo": Recipe(
        _BOTH,
        1_000_000,
        {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
        n_envs=16,
    ),
    "dqn": Recipe(
        _BOTH,
        100_000,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": -1,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
        },
        network={"net_arch": [256, 256]},
    ),
    "trpo": Recipe(
        _CONTRIB,
        200_000,
        {"n_steps": 512, "cg_damping": 0.01, "gae_lambda": 0.98, "n_critic_updates": 15},
        n_envs=2,
    ),
}
# The Zoo's entries are for Hopper-v4.
_HOPPER = {
    "ppo": Recipe(
        _BOTH,
        1_000_000,
        {
            "n_steps": 512,
            "batch_size": 32,
            "n_epochs": 5,
            "gamma": 0.999,
            "gae_lambda": 0.99,
            "learning_rate": 9.80828e-05,
            "ent_coef": 0.00229519,
            "max_grad_norm": 0.7,
            "vf_coef": 0.835671,
        },
        normalises=True,
        network={"net_arch": [256, 256], "log_std_init": -2, "ortho_init": False},
        has_relu=True,
    ),
    "sac": Recipe(("sbx",), 1_000_000, {"learning_starts": 10_000}),
    "trpo": Recipe(
        _CONTRIB,
        1_000_000,
        {"n_steps": 1024, "cg_max_steps": 25, "n_critic_updates": 20},
        n_envs=2,
        normalises=True,
    ),
}

TASKS = {
    "pendulum": Task("Pendulum-v1", -200, "ppo", _PENDULUM),
    "lander": Task("LunarLander-v3", 200, "ppo", _LANDER),
    "hopper": Task("Hopper-v5", 2500, "trpo", _HOPPER),
    "pong": Task("PongNoFrameskip-v4", 18, "dqn"),
}
