"""Choosing and timing the peer: the faster of Stable-Baselines3 and SBX, each at its best."""

from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from benchmarks.processes import run_module, usable_cores
from benchmarks.records import machine, say
from benchmarks.speed.workloads import Workload


@dataclass(frozen=True)
class Peer:
    """A library and a way to run it."""

    library: str
    threads: int
    subprocesses: bool

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.library.upper()}, {threads}{', env processes' if self.subprocesses else ''}"

    def measure(self, python: str, workload: Workload, whole: bool) -> dict[str, Any]:
        """Its `rate` and `versions`. With `whole`, the rate is over the life of the process."""
        flags = ["--subprocesses"] * self.subprocesses + ["--whole"] * whole
        arguments = (workload.to_json(), self.library, str(self.threads), *flags)
        finished = run_module("speed.time_peer", *arguments, python=python)
        return finished.report | ({"rate": workload.steps / finished.seconds} if whole else {})


def candidates(workload: Workload) -> list[Peer]:
    # SBX has no TRPO, and its PPO cannot share one CNN between actor and critic.
    only_sb3 = workload.algorithm == "trpo" or (workload.algorithm == "ppo" and workload.is_atari)
    libraries = ["sb3"] if only_sb3 else ["sb3", "sbx"]
    cores = len(usable_cores())
    threads = sorted({min(count, cores) for count in (1, 2, 4, cores)})
    # Processes can pay only for several envs that are slow to step.
    slow_envs = workload.n_envs > 1 and (workload.is_atari or workload.workers > 0)
    return [Peer(*way) for way in product(libraries, threads, [False, True][: 1 + slow_envs])]


def find_winner(python: str, workload: Workload, whole: bool) -> dict[str, Any]:
    """Try each candidate once. The record holds the fastest `peer`, its `rate`, and every trial."""
    rates = {}
    for peer in candidates(workload):
        report = peer.measure(python, workload, whole)
        rates[peer] = report["rate"]
        say(f"  trial of {peer}: {rates[peer]:,.0f} steps/s")
    winner = max(rates, key=rates.__getitem__)
    return {
        "peer": asdict(winner),
        "rate": rates[winner],
        "trials": {str(peer): rate for peer, rate in rates.items()},
        "machine": machine(),
        "versions": report["versions"],
    }
