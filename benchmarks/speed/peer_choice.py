"""Choosing and timing the peer: the fastest of the other libraries, each at its best."""

from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, Literal

from benchmarks.processes import run_module, usable_cores
from benchmarks.records import machine, say
from benchmarks.speed.workloads import Workload

# Steady training, the whole life of a process, or acting on one observation.
Timed = Literal["training", "process", "acting"]
_NAMES = {"sb3": "SB3", "sbx": "SBX", "rejax": "rejax"}


@dataclass(frozen=True)
class Peer:
    """A library and a way to run it."""

    library: str
    threads: int
    subprocesses: bool

    def __str__(self) -> str:
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{_NAMES[self.library]}, {threads}{', env processes' if self.subprocesses else ''}"

    def measure(self, python: str, workload: Workload, timed: Timed) -> dict[str, Any]:
        """Its `rate` and `versions`."""
        arguments = [workload.to_json(), str(self.threads)]
        if self.library == "rejax":
            return run_module("speed.time_rejax", *arguments, python=python).report
        arguments += [self.library, timed, *["--subprocesses"] * self.subprocesses]
        finished = run_module("speed.time_sb3", *arguments, python=python)
        whole = {"rate": workload.steps / finished.seconds} if timed == "process" else {}
        return finished.report | whole


def _libraries(workload: Workload, timed: Timed) -> list[str]:
    if workload.backend == "compiled":
        return ["rejax"]
    # SBX has no TRPO, and its PPO cannot share one CNN between actor and critic.
    only_sb3 = workload.algorithm == "trpo" or (workload.algorithm == "ppo" and workload.is_atari)
    return ["sb3"] if only_sb3 or timed == "acting" else ["sb3", "sbx"]


def candidates(workload: Workload, timed: Timed) -> list[Peer]:
    libraries = _libraries(workload, timed)
    cores = len(usable_cores())
    threads = sorted({min(count, cores) for count in (1, 2, 4, cores)})
    # Processes can pay only for several envs that are slow to step.
    slow_envs = workload.n_envs > 1 and (workload.is_atari or workload.workers > 0)
    return [Peer(*way) for way in product(libraries, threads, [False, True][: 1 + slow_envs])]


def find_winner(python: str, workload: Workload, timed: Timed) -> dict[str, Any]:
    """Try each candidate once. The record holds the fastest `peer`, its `rate`, and every trial."""
    rates = {}
    for peer in candidates(workload, timed):
        report = peer.measure(python, workload, timed)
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
