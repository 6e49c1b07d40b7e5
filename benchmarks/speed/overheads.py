"""The rows that need no peer: overheads, memory and scaling."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.processes import MeasurementError, pin, run, run_module, surefoot, usable_cores
from benchmarks.speed import workloads
from benchmarks.speed.races import command_seconds, measure_surefoot
from benchmarks.speed.workloads import Workload

T = TypeVar("T")
_SERVE = "import sys, surefoot as sf; sf.load(sys.argv[1]).act([0.0, 0.0, 0.0, 0.0])"


@dataclass(frozen=True)
class Figure:
    """What a number in the table means."""

    description: str
    unit: str = "×"


@dataclass(frozen=True)
class Check:
    """A measurement that gives one number for each of its figures."""

    measure: Callable[[], list[float]]
    figures: list[Figure]
    # Sizes come out the same each time, unlike times.
    needs_repeats: bool = True


def measure_speed(workload: Workload) -> dict[str, float]:
    return measure_surefoot("training", workload)


def q_learning_overhead() -> list[float]:
    workload = workloads.Q_LEARNING_FROZEN_LAKE
    bare = run_module("speed.ceilings", "bare_q_learning", workload.to_json()).report
    return [bare["rate"] / measure_speed(workload)["rate"]]


def gain_from_eight_workers() -> list[float]:
    one = measure_speed(workloads.PPO_SLEEPING)
    eight = measure_speed(workloads.PPO_SLEEPING_EIGHT_WORKERS)
    return [eight["rate"] / one["rate"]]


def cost_of_ten_seeds() -> list[float]:
    def cold_seconds(*flags: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            return command_seconds(workloads.PPO_CARTPOLE_ZOO, Path(cache), *flags)

    return [cold_seconds("--seeds", "0-9") / cold_seconds("--seed", "0")]


def on_one_core_and_two(measure: Callable[[], T]) -> tuple[T, T]:
    def on(cores: list[int]) -> T:
        pin(cores)
        return measure()

    if len(cores := usable_cores()) < 2:
        raise MeasurementError("This needs two cores.")
    try:
        return on(cores[:1]), on(cores[:2])
    finally:
        pin(cores)


def gain_from_a_second_core() -> list[float]:
    measure = partial(measure_surefoot, "with_no_flags", workloads.PPO_HOPPER_PRESET)
    one, two = on_one_core_and_two(measure)
    return [two["rate"] / one["rate"], one["seconds"] / two["seconds"]]


def tunings_gain_from_a_second_core() -> list[float]:
    def cold_seconds() -> float:
        with tempfile.TemporaryDirectory() as folder:
            flags = ("--trials", 16, "--out", Path(folder, "study"))
            return run(surefoot("tune", "ppo", "CartPole-v1", *flags), Path(folder)).seconds

    one, two = on_one_core_and_two(cold_seconds)
    return [one / two]


def share_of_matrix_speed() -> list[float]:
    tables = workloads.PPO_TABLE, workloads.PPO_ATTENTION
    reports = (run_module("speed.time_update", workload.to_json()).report for workload in tables)
    return [100 * report["flops"] / report["limit"] for report in reports]


def cost_of_starting() -> list[float]:
    """Each command runs twice, and the second finds the cache that the first has filled."""
    with tempfile.TemporaryDirectory() as folder:
        cache, train = Path(folder, "cache"), ("train", "ppo", "CartPole-v1", "--steps", 1024)
        _, training = (run(surefoot(*train, "--out", Path(folder, own)), cache) for own in "ab")
        _, serving = (run([sys.executable, "-c", _SERVE, f"{folder}/b"], cache) for _ in "ab")
        imports = run([sys.executable, "-c", "import jax, gymnasium"])
    return [training.seconds / imports.seconds, serving.seconds / imports.seconds]


def atari_replay_kilobytes() -> list[float]:
    workload = workloads.DQN_BREAKOUT_FILLING
    size = measure_surefoot("replay_growth", workload)["bytes"]
    if size < 100:
        raise MeasurementError("Memory did not grow as the replay filled, so its size is unknown.")
    return [size / 1000]


def worker_megabytes() -> list[float]:
    workload = replace(workloads.PPO_HOPPER_WORKERS, steps=2 * 2048)
    return [measure_speed(workload)["largest_worker_mb"]]


def memory_of_resuming() -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        training, resuming = (
            measure_surefoot(measure, workloads.DQN_LARGE_REPLAY, f"{folder}/run")["peak_mb"]
            for measure in ("stored_run", "resumed_run")
        )
    return [training, resuming / training]


def checkpoint_percentage() -> list[float]:
    return [100 * measure_surefoot("checkpoint_share", workloads.DQN_CARTPOLE_DEFAULTS)["share"]]


def cost_of_a_longer_run(workload: Workload) -> list[float]:
    short, long = (
        measure_speed(workload),
        measure_speed(replace(workload, steps=10 * workload.steps)),
    )
    return [short["rate"] / long["rate"], long["peak_mb"] / short["peak_mb"]]


def cost_of_a_larger_replay() -> list[float]:
    def rate_when_full(size: int) -> float:
        settings = {"buffer_size": size, "learning_starts": size, "prioritized": True}
        filled = workloads.DQN_CARTPOLE.with_settings(**settings)
        timed = replace(filled, warm_up=size + 1000, steps=10_000, slow_start=True)
        return measure_speed(timed)["rate"]

    return [rate_when_full(10_000) / rate_when_full(100_000)]


def _longer_run(workload: Workload, wording: str) -> Check:
    return Check(
        partial(cost_of_a_longer_run, workload),
        [
            Figure(f"Time a step in a run ten times as long ({wording})"),
            Figure(f"Peak memory in a run ten times as long ({wording})"),
        ],
    )


CHECKS = {
    "q-learning": Check(
        q_learning_overhead,
        [Figure("Q-learning's time on FrozenLake, against a bare NumPy loop")],
    ),
    "eight-workers": Check(
        gain_from_eight_workers,
        [Figure("Rate of 8 workers against 1, on an env that sleeps 5 ms a step")],
    ),
    "two-cores": Check(
        gain_from_a_second_core,
        [
            Figure("Rate of PPO on eight Hoppers with no flags, on two cores against one"),
            Figure("The same over the whole call, with its start and its evaluations"),
        ],
    ),
    "two-cores-tune": Check(
        tunings_gain_from_a_second_core,
        [Figure("Speed of tuning PPO on CartPole, 16 trials, cold, on two cores against one")],
    ),
    "tables": Check(
        share_of_matrix_speed,
        [
            Figure("PPO's update on a table of 30 rows, against BLAS on a large product", "%"),
            Figure("The same with attention", "%"),
        ],
    ),
    "start-up": Check(
        cost_of_starting,
        [
            Figure("A warm command that trains 1,024 steps, against importing JAX and Gymnasium"),
            Figure("A warm sf.load and first act, against those imports"),
        ],
    ),
    "ten-seeds": Check(
        cost_of_ten_seeds, [Figure("Time of ten PPO seeds against one, whole process, cold")]
    ),
    "atari-replay": Check(
        atari_replay_kilobytes,
        [Figure("Resident memory of an Atari transition in replay", " KB")],
        needs_repeats=False,
    ),
    "worker-memory": Check(
        worker_megabytes,
        [Figure("Resident memory of one worker, PPO with 4 Hopper envs", " MB")],
        needs_repeats=False,
    ),
    "resume-memory": Check(
        memory_of_resuming,
        [
            Figure(
                "Peak memory of training DQN with 30,000 observations of 16 KB in replay", " MB"
            ),
            Figure("Peak memory of resuming that run, against training's"),
        ],
        needs_repeats=False,
    ),
    "checkpoints": Check(
        checkpoint_percentage, [Figure("Time in checkpoints, DQN's defaults on CartPole", "%")]
    ),
    "longer-run-compiled": _longer_run(
        replace(workloads.PPO_CARTPOLE_COMPILED, steps=150 * 512), "PPO, compiled"
    ),
    "longer-run-gymnasium": _longer_run(
        replace(workloads.DQN_CARTPOLE, steps=6000), "DQN, Gymnasium"
    ),
    "larger-replay": Check(
        cost_of_a_larger_replay,
        [Figure("Time a step with a full replay ten times as large (prioritized DQN)")],
    ),
}


def run_check(check: Check, repeats: int) -> dict[str, Any]:
    laps = [check.measure() for _ in range(repeats if check.needs_repeats else 1)]
    columns = zip(check.figures, zip(*laps, strict=True), strict=True)
    return {"figures": [vars(figure) | {"values": values} for figure, values in columns]}
