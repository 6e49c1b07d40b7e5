"""Time one workload with Stable-Baselines3 or SBX, and print its rate as JSON.

This runs in the peers' environment. Imports come late: JAX sizes its thread pool as it starts.
"""

import argparse
import json
import time
from functools import partial
from importlib.metadata import version
from typing import Any

from benchmarks.processes import pin, usable_cores
from benchmarks.speed.stopwatch import calls_per_second
from benchmarks.speed.workloads import Workload

WINDOW_SECONDS = 3.5
_THEIR_NAMES = {"max_kl": "target_kl", "vf_epochs": "n_critic_updates"}
_PACKAGES = ("stable-baselines3", "sb3-contrib", "sbx-rl", "torch", "jax", "gymnasium")


def make_envs(workload: Workload, subprocesses: bool) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    options = {"n_envs": workload.n_envs, "seed": 0}
    options["vec_env_cls"] = SubprocVecEnv if subprocesses else DummyVecEnv
    if workload.is_atari:
        return VecFrameStack(make_atari_env(f"ale_py:{workload.env}", **options), 4)
    return make_vec_env(workload.env, **options)


def their_settings(workload: Workload) -> dict[str, Any]:
    from stable_baselines3.common.utils import LinearSchedule

    settings = {}
    for name, value in workload.settings.items():
        if name in ("normalize_observations", "scale_rewards"):
            if value:
                raise ValueError(f"The peers are run without {name}.")
        elif name == "epsilon":
            settings |= {"exploration_initial_eps": value, "exploration_final_eps": value}
        elif isinstance(value, dict):
            settings[name] = LinearSchedule(value["start"], value["end"], end_fraction=1.0)
        else:
            settings[_THEIR_NAMES.get(name, name)] = value
    return settings


def make_model(workload: Workload, envs: Any, library: str, threads: int) -> Any:
    import torch

    if library == "sbx":
        pin(usable_cores()[:threads])  # The only cap that JAX's threads obey.
        torch.set_num_threads(1)  # SBX uses PyTorch only to pass arrays along.
        import jax
        import sbx as package

        activation = getattr(jax.nn, workload.activation)
    else:
        torch.set_num_threads(threads)
        if workload.algorithm == "trpo":
            import sb3_contrib as package
        else:
            import stable_baselines3 as package
        activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[workload.activation]
    return getattr(package, workload.algorithm.upper())(
        "CnnPolicy" if workload.is_atari else "MlpPolicy",
        envs,
        policy_kwargs=workload.hidden
        and {"net_arch": [*workload.hidden], "activation_fn": activation},
        seed=0,
        **their_settings(workload),
    )


def steady_rate(model: Any, warm_up: int) -> float:
    """Steps a second over whole rollouts and their updates, for a window after the warm-up."""
    from stable_baselines3.common.callbacks import BaseCallback

    marks: list[tuple[int, float]] = []

    class Stopwatch(BaseCallback):
        def _on_rollout_start(self) -> None:
            if self.model.num_timesteps >= warm_up:
                marks.append((self.model.num_timesteps, time.perf_counter()))

        def _on_step(self) -> bool:
            return not marks or marks[-1][1] - marks[0][1] < WINDOW_SECONDS

    model.learn(10**9, callback=Stopwatch())
    (first_step, start), (last_step, end) = marks[0], marks[-1]
    return (last_step - first_step) / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Workload.from_json)
    parser.add_argument("threads", type=int)
    parser.add_argument("library", choices=["sb3", "sbx"])
    parser.add_argument("timed", choices=["training", "process", "acting"])
    parser.add_argument("--subprocesses", action="store_true", help="a process for each env")
    options = parser.parse_args()
    envs = make_envs(options.workload, options.subprocesses)
    model = make_model(options.workload, envs, options.library, options.threads)
    report: dict[str, Any] = {
        "versions": ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    }
    if options.timed == "process":  # The caller times it.
        model.learn(options.workload.steps)
    elif options.timed == "acting":
        predict = partial(model.predict, deterministic=True)
        report["rate"] = calls_per_second(predict, envs.reset()[0])
    else:
        report["rate"] = steady_rate(model, options.workload.warm_up)
    envs.close()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
