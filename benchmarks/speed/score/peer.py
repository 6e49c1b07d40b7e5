"""Train a peer with RL Zoo's settings until it reaches a task's score, and print when, as JSON.

This runs in the peers' environment.
"""

import argparse
import importlib
import json
from importlib.metadata import version
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.speed.score.referee import Referee
from benchmarks.speed.score.tasks import TASKS, Task

_PACKAGES = ("stable-baselines3", "sb3-contrib", "sbx-rl", "torch", "jax", "gymnasium")


def make_model(task: Task, library: str, algorithm: str, seed: int) -> Any:
    recipe = task.recipes[algorithm]
    envs = make_vec_env(task.env, recipe.n_envs, seed)
    if recipe.normalises:
        envs = VecNormalize(envs, gamma=recipe.settings.get("gamma", 0.99))
    network, relu = dict(recipe.network), torch.nn.ReLU
    if library == "sbx":
        from jax.nn import relu
    if recipe.has_relu:
        network["activation_fn"] = relu
    learner = getattr(importlib.import_module(library), algorithm.upper())
    return learner("MlpPolicy", envs, policy_kwargs=network, seed=seed, **recipe.settings)


def greedy_return(model: Any, env: gym.Env, seed: int) -> float:
    normaliser = model.get_vec_normalize_env()
    (observation, _), total, is_over = env.reset(seed=seed), 0.0, False
    while not is_over:
        seen = normaliser.normalize_obs(observation) if normaliser else observation
        action, _ = model.predict(seen, deterministic=True)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, is_over = total + float(reward), terminated or truncated
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("peer", help="library/algorithm")
    parser.add_argument("seed", type=int)
    parser.add_argument("began", type=float, help="when this process was started, by time.time")
    parser.add_argument("limit", type=float, help="give up after this many seconds")
    options = parser.parse_args()
    task, (library, algorithm) = TASKS[options.task], options.peer.split("/")
    torch.set_num_threads(1)  # On networks this small, a second is as often slower as faster.
    referee = Referee(task.score, options.began)
    model = make_model(task, library, algorithm, options.seed)

    def play(seed: int, episodes: int) -> list[float]:
        with gym.make(task.env) as env:
            return [greedy_return(model, env, seed + number) for number in range(episodes)]

    def goes_on(*_: object) -> bool:
        is_late = (seconds := referee.seconds) >= options.limit
        if is_late or referee.is_due:
            return not (referee.judge(play, model.num_timesteps, seconds) or is_late)
        return True

    steps = task.recipes[algorithm].steps
    model.learn(steps, callback=goes_on)
    if has_ended := not referee.result["arrived"] and model.num_timesteps >= steps:
        referee.judge(play, model.num_timesteps, referee.seconds)
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    print(json.dumps(referee.result | {"has_ended": has_ended, "versions": versions}))


if __name__ == "__main__":
    main()
