"""Measure the rates that no library could beat on a workload, and print them as JSON."""

import argparse
import json
import time
import timeit
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.processes import usable_cores
from benchmarks.speed.flops import flops_per_step
from benchmarks.speed.workloads import Workload

_ENV_TRIES, _ENV_SECONDS = 4, 0.3
_MATRIX_SIDE = 2048


def make_env(workload: Workload) -> gym.Env:
    if not workload.is_atari:
        return gym.make(workload.env)
    env = gym.wrappers.AtariPreprocessing(gym.make(f"ale_py:{workload.env}"))
    return gym.wrappers.FrameStackObservation(env, 4)


def env_rate(env: gym.Env) -> float:
    """Steps a second on one core, under random actions that were drawn beforehand."""
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = cycle([env.action_space.sample() for _ in range(1000)])
    steps, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _ENV_SECONDS:
        *_, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()
        steps += 1
    return steps / seconds


def matrix_flops_per_second() -> float:
    """The faster of NumPy and JAX on a large float32 product."""
    import jax.numpy as jnp

    on_host = np.random.default_rng(0).random((_MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    on_device = jnp.asarray(on_host)
    products = (lambda: (on_device @ on_device).block_until_ready(), lambda: on_host @ on_host)
    seconds = min(min(timeit.repeat(product, number=1, repeat=4)) for product in products)
    return 2 * _MATRIX_SIDE**3 / seconds


def ceilings(workload: Workload) -> dict[str, Any]:
    """Two rates: Gymnasium's env alone, and the FLOPs alone at the machine's matrix speed."""
    with make_env(workload) as env:
        cores = min(max(workload.workers, 1), len(usable_cores()))
        alone = cores * max(env_rate(env) for _ in range(_ENV_TRIES))
        speed = matrix_flops_per_second()
        rate = speed / flops_per_step(workload, env)
    limit = f"FLOPs at {speed / 1e9:,.0f} GFLOP/s"
    return {"env_alone": alone, "ceiling": {"rate": rate, "limit": limit}}


def bare_q_learning(workload: Workload) -> dict[str, float]:
    """The rate of the textbook loop in NumPy, with no library around it."""
    epsilon, step_size, gamma = map(workload.settings.get, ("epsilon", "learning_rate", "gamma"))
    env, generator = make_env(workload), np.random.default_rng(0)
    table = np.zeros((env.observation_space.n, env.action_space.n))
    start = time.perf_counter()
    state, _ = env.reset(seed=0)
    for _ in range(workload.steps):
        explores = generator.random() < epsilon
        action = int(generator.integers(table.shape[1]) if explores else table[state].argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = reward + gamma * (not terminated) * table[next_state].max()
        table[state, action] += step_size * (target - table[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
    return {"rate": workload.steps / (time.perf_counter() - start)}


def main() -> None:
    measures = {measure.__name__: measure for measure in (ceilings, bare_q_learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("workload", type=Workload.from_json)
    options = parser.parse_args()
    print(json.dumps(measures[options.measure](options.workload)))


if __name__ == "__main__":
    main()
