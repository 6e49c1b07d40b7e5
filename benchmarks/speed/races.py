"""The rows that set Surefoot's speed against a peer's, and against the workload's ceiling."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import run, run_module, surefoot
from benchmarks.speed import workloads
from benchmarks.speed.peer_choice import Peer
from benchmarks.speed.workloads import Workload


@dataclass(frozen=True)
class Race:
    """One measurement of the peer, and the rows of Surefoot's that are compared with it."""

    workload: Workload
    # How many times the peer's rate each row must reach.
    targets: dict[str, float]
    # What the row whose name ends in -compiled runs instead.
    compiled: Workload | None = None
    whole_process: bool = False
    memory_limit_mb: int | None = None


RACES = {
    "ppo-cartpole": Race(
        workloads.PPO_CARTPOLE,
        {"ppo-cartpole-compiled": 20, "ppo-cartpole-gymnasium": 4},
        compiled=workloads.PPO_CARTPOLE_COMPILED,
        memory_limit_mb=700,
    ),
    "ppo-hopper": Race(workloads.PPO_HOPPER, {"ppo-hopper": 3.5}, memory_limit_mb=700),
    "trpo-hopper": Race(workloads.TRPO_HOPPER, {"trpo-hopper": 3}, memory_limit_mb=700),
    "dqn-cartpole": Race(
        workloads.DQN_CARTPOLE,
        {"dqn-cartpole-compiled": 25, "dqn-cartpole-gymnasium": 6},
        compiled=workloads.DQN_CARTPOLE_COMPILED,
        memory_limit_mb=700,
    ),
    "sac-pendulum": Race(workloads.SAC_PENDULUM, {"sac-pendulum": 1.25}),
    "ppo-breakout": Race(workloads.PPO_BREAKOUT, {"ppo-breakout": 1.1}),
    "dqn-breakout": Race(workloads.DQN_BREAKOUT, {"dqn-breakout": 1.25}),
    "ppo-hopper-workers": Race(
        workloads.PPO_HOPPER_WORKERS, {"ppo-hopper-workers": 3.2}, memory_limit_mb=700
    ),
    "whole-process": Race(
        workloads.PPO_CARTPOLE_ZOO,
        {"whole-process-cold": 4, "whole-process-warm": 6},
        whole_process=True,
    ),
}


def command_seconds(workload: Workload, cache: Path, *flags: str) -> float:
    """The life of one `surefoot train` process, which uses its own preset."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("--steps", workload.steps, "--out", Path(folder, "run"), *flags)
        return run(surefoot("train", workload.algorithm, workload.env, *arguments), cache).seconds


def measure_speed(workload: Workload) -> dict[str, float]:
    return run_module("speed.time_surefoot", "speed", workload.to_json()).report


def run_race(
    race: Race, names: list[str], repeats: int, peer: Peer | None, peers_python: str | None
) -> dict[str, dict[str, Any]]:
    """Measure the rows called `names`. The libraries take turns, so drift falls on both alike."""
    peer_reports, laps = [], []
    for _ in range(repeats):
        if peer and peers_python:
            peer_reports.append(peer.measure(peers_python, race.workload, race.whole_process))
        laps.append(_lap(race, names))
    rows = {}
    for name in names:
        reports = [lap[name] for lap in laps]
        row = {"target": race.targets[name], "rates": [report["rate"] for report in reports]}
        row["ceiling"] = _ceiling(race, name)
        for memory in ("peak_mb", "workers_mb"):
            if largest := max(report.get(memory, 0) for report in reports):
                row[memory] = largest
        row["memory_limit_mb"] = race.memory_limit_mb
        if peer_reports:
            row["peer"] = str(peer)
            row["peer_rates"] = [report["rate"] for report in peer_reports]
            row["peer_versions"] = peer_reports[0]["versions"]
        rows[name] = row
    return rows


def _workload(race: Race, name: str) -> Workload:
    return race.compiled if race.compiled and name.endswith("-compiled") else race.workload


def _lap(race: Race, names: list[str]) -> dict[str, dict[str, float]]:
    if not race.whole_process:
        return {name: measure_speed(_workload(race, name)) for name in names}
    with tempfile.TemporaryDirectory() as cache:
        # The cold run comes first, and fills the cache for the warm one.
        return {
            name: {"rate": race.workload.steps / command_seconds(race.workload, Path(cache))}
            for name in race.targets
        }


def _ceiling(race: Race, name: str) -> dict[str, Any]:
    if not race.whole_process:
        return run_module("speed.ceilings", "ceiling", _workload(race, name).to_json()).report
    imports = run([sys.executable, "-c", "import equinox, gymnasium, jax, optax"])
    return {"rate": race.workload.steps / imports.seconds, "limit": "imports alone"}


HEADER = ("Workload", "Steps/s", "Peer", "Ratio", "Target", "Ceiling", "Of ceiling", "Peak memory")


def cells(name: str, row: dict[str, Any]) -> list[str]:
    """A row of the table. Every rate is the median of its repeats."""
    rate, ceiling = median(row["rates"]), row["ceiling"]
    peer, ratio, target = "not run", "", f"{row['target']:g}×"
    if "peer" in row:
        peer_rate = median(row["peer_rates"])
        peer, ratio = f"{peer_rate:,.0f} ({row['peer']})", f"{rate / peer_rate:.2f}×"
        target += ": met" if rate / peer_rate >= row["target"] else ": short"
    memory = f"{row['peak_mb']:,.0f} MB" if "peak_mb" in row else ""
    if limit := row["memory_limit_mb"]:
        memory += f" ({'under' if row['peak_mb'] < limit else 'OVER'} {limit})"
    if "workers_mb" in row:
        memory += f", and {row['workers_mb']:,.0f} MB in the workers"
    bound = f"{ceiling['rate']:,.0f} ({ceiling['limit']})"
    return [
        name,
        f"{rate:,.0f}",
        peer,
        ratio,
        target,
        bound,
        f"{rate / ceiling['rate']:.0%}",
        memory,
    ]
