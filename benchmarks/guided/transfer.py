"""The rows for a privileged critic and for distillation."""

from collections.abc import Callable

import gymnasium as gym
from gymnasium.spaces import Box, Dict

import surefoot as sf
from benchmarks.guided.rows import Figures, Trial
from benchmarks.scores.rows import EVALUATION_SEED

_SOLVED, _MOST_STEPS = 475, 300_000
# Those of the scores' row for PPO with a memory, with a rate that does not depend on the run's end.
_WITH_A_MEMORY = {
    "n_envs": 16,
    "n_steps": 64,
    "batch_size": 256,
    "n_epochs": 4,
    "gamma": 0.98,
    "gae_lambda": 0.9,
    "learning_rate": 2e-3,
    "memory": "gru",
    "hidden": [32, 32],
    "preset": False,
}


def split_cartpole() -> gym.Env:
    """CartPole, with its positions and its velocities under two keys."""
    env = gym.make("CartPole-v1")
    high = env.observation_space.high
    space = Dict(positions=Box(-high[::2], high[::2]), velocities=Box(-high[1::2], high[1::2]))
    return gym.wrappers.TransformObservation(
        env, lambda seen: {"positions": seen[::2], "velocities": seen[1::2]}, space
    )


def privileged_critic(trial: Trial) -> Figures:
    """The steps until an evaluation first averages 475. One that never does counts them all."""
    variants = {
        "steps, velocities for the critic": {"network.critic.privileged": ["velocities"]},
        "steps, no velocities": {"wrappers": [{"type": "keep", "entries": ["positions"]}]},
    }
    figures = {}
    for number, (name, own) in enumerate(variants.items()):
        run = trial.train(
            f"ppo-{number}",
            "ppo",
            split_cartpole,
            steps=_MOST_STEPS,
            eval={"every": 2048, "episodes": 10, "final_episodes": 0},
            on_eval=lambda _, row: row["mean"] < _SOLVED,
            **_WITH_A_MEMORY | own,
        )
        solved = (row["step"] for row in run.evals if row["mean"] >= _SOLVED)
        figures[name] = next(solved, _MOST_STEPS)
    return figures


def distillation(trial: Trial) -> Figures:
    """The student is the final policy, so that the env's reward has no part in choosing it."""
    settings = {
        "steps": 400_000,
        "hidden": [256, 256],
        "n_epochs": 5,
        "workers": 0,
        "eval.every": 0,
    }
    teacher = trial.train("teacher", "ppo", "Hopper-v5", **settings)
    student = trial.train(
        "student", "bc", "Hopper-v5", data=teacher.folder, hidden=[32, 32], **{"eval.every": 0}
    )
    scores = {
        name: sf.evaluate(run.policy, episodes=30, seed=EVALUATION_SEED).mean
        for name, run in (("teacher", teacher), ("student", student))
    }
    return scores | {"kept": scores["student"] / scores["teacher"]}


ROWS: dict[str, Callable[[Trial], Figures]] = {
    "privileged-cartpole": privileged_critic,
    "distil-hopper": distillation,
}
