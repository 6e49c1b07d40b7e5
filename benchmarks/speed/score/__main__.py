"""Time a whole command until its policy reaches a score, beside SB3 and SBX with RL Zoo's settings.

    python -m benchmarks.speed.score                                    # Surefoot
    python -m benchmarks.speed.score --peers .venv-peers/bin/python     # and then the peers

Run it on Linux or macOS, with nothing else running. After each tenth more of its time, a run is
paused and its greedy policy plays new episodes, off the clock. It has arrived once 30 of them
average the score. Each run is saved as it ends, in benchmarks/results/time_to_score.json, and the
same command continues.
"""

import argparse
import math
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import records
from benchmarks.processes import MeasurementError, run_module
from benchmarks.speed.score import ours
from benchmarks.speed.score.tasks import TASKS

RESULTS_FILE = records.RESULTS / "time_to_score.json"
SEEDS = (100, 101, 102)
COLD, WARM = OURS = "surefoot/cold", "surefoot/warm"
Result = dict[str, Any]


def results_of(task: str) -> dict[str, dict[str, Result]]:
    """What is recorded, by entrant and then by seed."""
    return records.read(RESULTS_FILE).get(task, {})


def record(task: str, entrant: str, seed: int, result: Result) -> None:
    results = records.read(RESULTS_FILE)
    results.setdefault(task, {}).setdefault(entrant, {})[str(seed)] = records.provenance() | result
    records.write(RESULTS_FILE, results)
    records.say(f"{task}, {entrant}, seed {seed}: {cell(result)}, at {result['steps']:,} steps")


def cell(result: Result) -> str:
    if result["arrived"]:
        return f"{result['seconds']:.1f} s"
    return "never" if result.get("has_ended", True) else f"over {result['seconds']:.0f} s"


def arrival(result: Result) -> float:
    return result["seconds"] if result["arrived"] else math.inf


def time_surefoot(name: str, seed: int) -> None:
    """With an empty compile cache and then, in a race, with the one that this has filled."""
    task = TASKS[name]
    entrants = OURS if task.peers else (COLD,)
    if str(seed) not in results_of(name).get(entrants[-1], {}):
        with tempfile.TemporaryDirectory() as cache:
            for entrant in entrants:
                result = ours.time_to_score(task, seed, Path(cache))
                record(name, entrant, seed, result | {"algorithm": task.algorithm})


def peers_results(name: str, seed: int, pattern: str = "*") -> dict[str, Result]:
    known = results_of(name)
    peers = (peer for peer in TASKS[name].peers if fnmatch(peer, pattern))
    return {peer: known[peer][str(seed)] for peer in peers if str(seed) in known.get(peer, {})}


def time_peer(name: str, peer: str, seed: int, options: argparse.Namespace) -> None:
    """It is stopped once it is behind another, or far behind Surefoot."""
    if not (colds := results_of(name).get(COLD)):
        raise MeasurementError(f"Surefoot has no time on {name} yet, by which to stop {peer}.")
    most = options.give_up * median(own["seconds"] for own in colds.values())
    known = peers_results(name, seed)
    limit, own = min([most, *map(arrival, known.values())]), known.get(peer)
    if not (own and (own["arrived"] or own["has_ended"] or own["seconds"] >= limit)):
        arguments = map(str, (name, peer, seed, time.time(), limit))
        report = run_module("speed.score.peer", *arguments, python=options.peers).report
        record(name, peer, seed, report)


def ratio(name: str, entrant: str, pattern: str) -> str:
    """The median of each seed's soonest peer, over Surefoot's median."""
    races = [race.values() for seed in SEEDS if (race := peers_results(name, seed, pattern))]
    if not races:
        return ""
    latest = median(min(map(arrival, race)) for race in races)
    # A peer that was stopped might have arrived just afterwards.
    earliest = median(
        min(arrival(own) if own["has_ended"] else own["seconds"] for own in race) for race in races
    )
    times = earliest / median(map(arrival, results_of(name)[entrant].values()))
    return f"{'over ' if earliest < latest else ''}{times:.1f}×"


def table(names: list[str], pattern: str) -> str:
    rows = []
    for name in names:
        for entrant, by_seed in results_of(name).items():
            cells = [cell(by_seed[str(seed)]) if str(seed) in by_seed else "" for seed in SEEDS]
            sooner = ratio(name, entrant, pattern) if entrant in OURS else ""
            rows.append([f"{TASKS[name].env} {TASKS[name].score:,}", entrant, *cells, sooner])
    header = ["Score", "Run", *(f"Seed {seed}" for seed in SEEDS), "Sooner than the peers"]
    return records.markdown_table(header, rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.score",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, counts = parser.add_argument, range(1, len(SEEDS) + 1)
    add("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)} (default: all)")
    add("--seeds", type=int, choices=counts, help="run only the first so many seeds for now")
    add("--peers", metavar="PYTHON", help="the interpreter that has benchmarks/speed/peers.txt")
    add("--peer", default="*", metavar="PATTERN", help="run and count only these, as in 'sbx/*'")
    add("--peer-seeds", type=int, choices=counts, help="run the peers on only so many seeds")
    add("--give-up", type=float, default=15, metavar="N", help="stop a peer at N times (15)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--redo", action="store_true", help="first forget Surefoot's results on these tasks")
    mode("--table", action="store_true", help="print the recorded results, and measure nothing")
    options = parser.parse_args()
    if unknown := set(options.tasks) - TASKS.keys():
        parser.error(f"there is no task '{min(unknown)}'; choose from {', '.join(TASKS)}")
    if options.peers:
        if not Path(options.peers).is_file():
            parser.error("give --peers the path of the peers' Python")
        options.peers = str(Path(options.peers).absolute())
    options.tasks = options.tasks or list(TASKS)
    return options


def forget_surefoots(names: list[str]) -> None:
    results = records.read(RESULTS_FILE)
    for name in results.keys() & names:
        results[name] = {key: own for key, own in results[name].items() if key not in OURS}
    records.write(RESULTS_FILE, results)


def main() -> int:
    options, status = parse_options(), 0
    if options.redo:
        forget_surefoots(options.tasks)
    seeds = () if options.table else SEEDS[: options.seeds]
    jobs = [partial(time_surefoot, name, seed) for name in options.tasks for seed in seeds]
    if options.peers:
        for seed, name in product(seeds[: options.peer_seeds], options.tasks):
            peers = (peer for peer in TASKS[name].peers if fnmatch(peer, options.peer))
            jobs += [partial(time_peer, name, peer, seed, options) for peer in peers]
    for job in jobs:
        try:
            job()
        except MeasurementError as error:
            records.say(str(error))
            status = 1
    print(table(options.tasks, options.peer))
    return status


if __name__ == "__main__":
    sys.exit(main())
