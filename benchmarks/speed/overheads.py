"""The rows that need no peer: overheads, memory and scaling, each held to a bound."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import MeasurementError, run_module
from benchmarks.speed import workloads
from benchmarks.speed.races import command_seconds, measure_speed
from benchmarks.speed.workloads import Workload


@dataclass(frozen=True)
class Bound:
    """A figure, and the limit that it must keep to."""

    description: str
    limit: float
    unit: str = "×"
    at_least: bool = False


@dataclass(frozen=True)
class Check:
    """A measurement that gives one figure for each of its bounds."""

    measure: Callable[[], list[float]]
    bounds: list[Bound]
    # Sizes come out the same each time, unlike times.
    needs_repeats: bool = True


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


def atari_replay_kilobytes() -> list[float]:
    workload = workloads.DQN_BREAKOUT_FILLING
    size = run_module("speed.time_surefoot", "replay_growth", workload.to_json()).report["bytes"]
    if size < 100:
        raise MeasurementError("Memory did not grow as the replay filled, so its size is unknown.")
    return [size / 1000]


def checkpoint_percentage() -> list[float]:
    workload = workloads.DQN_CARTPOLE_DEFAULTS
    return [
        100
        * run_module("speed.time_surefoot", "checkpoint_share", workload.to_json()).report["share"]
    ]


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
            Bound(f"Time a step in a run ten times as long ({wording})", 1.2),
            Bound(f"Peak memory in a run ten times as long ({wording})", 1.1),
        ],
    )


CHECKS = {
    "q-learning": Check(
        q_learning_overhead,
        [Bound("Q-learning's time on FrozenLake, against a bare NumPy loop", 2)],
    ),
    "eight-workers": Check(
        gain_from_eight_workers,
        [Bound("Rate of 8 workers against 1, on an env that sleeps 5 ms a step", 6, at_least=True)],
    ),
    "ten-seeds": Check(
        cost_of_ten_seeds, [Bound("Time of ten PPO seeds against one, whole process, cold", 4)]
    ),
    "atari-replay": Check(
        atari_replay_kilobytes,
        [Bound("Resident memory of an Atari transition in replay", 7.5, " KB")],
        needs_repeats=False,
    ),
    "checkpoints": Check(
        checkpoint_percentage, [Bound("Time in checkpoints, DQN's defaults on CartPole", 5, "%")]
    ),
    "longer-run-compiled": _longer_run(
        replace(workloads.PPO_CARTPOLE_COMPILED, steps=150 * 512), "PPO, compiled"
    ),
    "longer-run-gymnasium": _longer_run(
        replace(workloads.DQN_CARTPOLE, steps=6000), "DQN, Gymnasium"
    ),
    "larger-replay": Check(
        cost_of_a_larger_replay,
        [Bound("Time a step with a full replay ten times as large (prioritized DQN)", 1.25)],
    ),
}


def run_check(check: Check, repeats: int) -> dict[str, Any]:
    laps = [check.measure() for _ in range(repeats if check.needs_repeats else 1)]
    figures = zip(check.bounds, zip(*laps, strict=True), strict=True)
    return {"figures": [vars(bound) | {"values": values} for bound, values in figures]}


HEADER = ("Check", "What is measured", "Measured", "Target")


def lines(name: str, record: dict[str, Any]) -> list[list[str]]:
    """A check's rows of the table. Every figure is the median of its repeats."""
    rows = []
    for figure in record["figures"]:
        value, limit, unit = median(figure["values"]), figure["limit"], figure["unit"]
        side, met = ("least", value >= limit) if figure["at_least"] else ("most", value <= limit)
        target = f"at {side} {limit:g}{unit}: {'met' if met else 'short'}"
        rows.append([name, figure["description"], f"{value:.2f}{unit}", target])
    return rows
