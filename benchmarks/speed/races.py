"""The rows that set Surefoot's speed against the fastest peer's, and against the env alone."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.processes import run, run_module, surefoot
from benchmarks.speed import workloads
from benchmarks.speed.peer_choice import Peer, Timed
from benchmarks.speed.workloads import Workload


@dataclass(frozen=True)
class Race:
    """What the peer runs, and the rows of Surefoot's that share that one measurement."""

    workload: Workload
    rows: dict[str, Workload]
    timed: Timed = "training"


def _in_both_precisions(name: str, workload: Workload) -> Race:
    return Race(workload, {name: workload, f"{name}-bfloat16": workload.in_bfloat16()})


def _alone(name: str, workload: Workload, timed: Timed = "training") -> dict[str, Race]:
    return {name: Race(workload, {name: workload}, timed)}


RACES = {
    "ppo-cartpole": Race(
        workloads.PPO_CARTPOLE,
        {
            "ppo-cartpole-gymnasium": workloads.PPO_CARTPOLE,
            "ppo-cartpole-compiled": workloads.PPO_CARTPOLE_COMPILED,
        },
    ),
    **_alone("ppo-cartpole-compiled-rejax", workloads.PPO_CARTPOLE_COMPILED),
    "dqn-cartpole": Race(
        workloads.DQN_CARTPOLE,
        {
            "dqn-cartpole-gymnasium": workloads.DQN_CARTPOLE,
            "dqn-cartpole-compiled": workloads.DQN_CARTPOLE_COMPILED,
        },
    ),
    **_alone("ppo-hopper", workloads.PPO_HOPPER),
    **_alone("trpo-hopper", workloads.TRPO_HOPPER),
    **_alone("ppo-hopper-workers", workloads.PPO_HOPPER_WORKERS),
    "sac-pendulum": _in_both_precisions("sac-pendulum", workloads.SAC_PENDULUM),
    "ppo-breakout": _in_both_precisions("ppo-breakout", workloads.PPO_BREAKOUT),
    "dqn-breakout": _in_both_precisions("dqn-breakout", workloads.DQN_BREAKOUT),
    "whole-process": Race(
        workloads.PPO_CARTPOLE_ZOO,
        dict.fromkeys(("whole-process-cold", "whole-process-warm"), workloads.PPO_CARTPOLE_ZOO),
        "process",
    ),
    **_alone("policy-act", workloads.PPO_CARTPOLE, "acting"),
}
ROWS = {name: workload for race in RACES.values() for name, workload in race.rows.items()}


def command_seconds(workload: Workload, cache: Path, *flags: str) -> float:
    """The life of one `surefoot train` process, which uses its own preset."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ("--steps", workload.steps, "--out", Path(folder, "run"), *flags)
        return run(surefoot("train", workload.algorithm, workload.env, *arguments), cache).seconds


def measure_surefoot(measure: str, workload: Workload, *arguments: str) -> dict[str, float]:
    """The report of one of the measures in `time_surefoot`."""
    return run_module("speed.time_surefoot", measure, workload.to_json(), *arguments).report


def run_race(
    race: Race, names: list[str], repeats: int, peer: Peer | None, peers_python: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Measure the rows called `names`, and give each one as soon as it is complete.

    The libraries take turns, so drift falls on both alike.
    """
    shared: dict[str, Any] = _ceilings(race)
    reports: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for _ in range(repeats):
        if peer and peers_python:
            theirs = peer.measure(peers_python, race.workload, race.timed)
            shared |= {"peer": str(peer), "peer_versions": theirs["versions"]}
            shared.setdefault("peer_rates", []).append(theirs["rate"])
        for name, report in _lap(race, names):
            reports[name].append(report)
            if len(reports[name]) == repeats:
                yield name, _summary(reports[name]) | shared


def _summary(reports: list[dict[str, float]]) -> dict[str, Any]:
    row: dict[str, Any] = {"rates": [report["rate"] for report in reports]}
    for memory in ("peak_mb", "workers_mb"):
        if largest := max(report.get(memory, 0) for report in reports):
            row[memory] = largest
    return row


def _lap(race: Race, names: list[str]) -> Iterator[tuple[str, dict[str, float]]]:
    if race.timed != "process":
        for name in names:
            yield name, measure_surefoot(race.timed, race.rows[name])
        return
    with tempfile.TemporaryDirectory() as cache:
        # The cold run comes first, wanted or not, and fills the cache for the warm one.
        for name, workload in race.rows.items():
            seconds = command_seconds(workload, Path(cache))
            if name in names:
                yield name, {"rate": workload.steps / seconds}


def _ceilings(race: Race) -> dict[str, Any]:
    """The rate of the `env_alone`, and another `ceiling` that no library could pass."""
    if race.timed == "acting":
        return {}
    ceilings = run_module("speed.ceilings", "ceilings", race.workload.to_json()).report
    if race.timed == "process":
        imports = run([sys.executable, "-c", "import equinox, gymnasium, jax, optax"])
        rate = race.workload.steps / imports.seconds
        ceilings["ceiling"] = {"rate": rate, "limit": "imports alone"}
    return ceilings
