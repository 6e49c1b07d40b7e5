"""Measure Surefoot's speed and memory beside those of Stable-Baselines3, SBX and rejax.

    python -m benchmarks.speed --peers .venv-peers/bin/python --reuse-winners
    python -m benchmarks.speed 'ppo-*' --only-surefoot --repeats 1

Run it with nothing else running. Each measurement has a process of its own, and a rate is env
steps a second after warm-up, training included. Each row is saved as soon as it is measured, in
benchmarks/results/speed.json. Rows that have the same peer share its measurement when they are
picked together. The exit status is 1 if a measurement could not be made.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks import records
from benchmarks.processes import MeasurementError
from benchmarks.records import say
from benchmarks.speed import overheads, races
from benchmarks.speed.peer_choice import Peer, find_winner
from benchmarks.speed.tables import tables

RESULTS_FILE = records.RESULTS / "speed.json"
NAMES = [*races.ROWS, *overheads.CHECKS]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        epilog="workloads:\n  " + "\n  ".join(NAMES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="WORKLOAD", help="names or patterns (default: all)")
    add(
        "--peers",
        metavar="PYTHON",
        help="the interpreter that has benchmarks/speed/peers.txt installed",
    )
    add("--repeats", type=int, default=3, metavar="N", help="take the median of N (default: 3)")
    add("--reuse-winners", action="store_true", help="trust the recorded best peer and threads")
    add("--bfloat16", action="store_true", help="run those rows even on a CPU that lacks it")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--only-surefoot", action="store_true", help="for tuning: run no peer, record nothing")
    mode("--only-winners", action="store_true", help="find and record the best peers, and stop")
    mode("--table", action="store_true", help="print the recorded results, and measure nothing")
    options = parser.parse_args()

    patterns = options.patterns or ["*"]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in NAMES):
            parser.error(f"no workload matches '{pattern}'; choose from {', '.join(NAMES)}")
    options.names = [name for name in NAMES if any(fnmatch(name, each) for each in patterns)]
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not (options.only_surefoot or options.table) and set(options.names) & set(races.ROWS):
        if not (options.peers and Path(options.peers).is_file()):
            parser.error("give --peers the path of the peers' Python, or pass --only-surefoot")
        options.peers = str(Path(options.peers).absolute())
    return options


def record(section: str, entries: dict[str, Any]) -> None:
    results = records.read(RESULTS_FILE)
    records.write(RESULTS_FILE, results | {section: results.get(section, {}) | entries})


def choose_peer(name: str, options: argparse.Namespace) -> Peer:
    winner = records.read(RESULTS_FILE).get("winners", {}).get(name)
    if not (winner and options.reuse_winners):
        race = races.RACES[name]
        winner = find_winner(options.peers, race.workload, race.timed)
        record("winners", {name: winner})
    elif winner["machine"] != records.machine():
        say(f"  The winner was found on other hardware ({winner['machine']}).")
    return Peer(**winner["peer"])


def measure(name: str, options: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    """The selected rows of one race or check, each as soon as it is complete."""
    if name in overheads.CHECKS:
        yield name, overheads.run_check(overheads.CHECKS[name], options.repeats)
        return
    peer = None if options.only_surefoot else choose_peer(name, options)
    if not options.only_winners:
        race = races.RACES[name]
        names = [row for row in race.rows if row in options.names]
        yield from races.run_race(race, names, options.repeats, peer, options.peers)


def without_bfloat16(names: list[str]) -> list[str]:
    skipped = [
        name for name, row in races.ROWS.items() if name in names and row.precision != "float32"
    ]
    if skipped:
        say(
            f"Skipping {', '.join(skipped)}: no bfloat16 instructions were found on this CPU. "
            "Pass --bfloat16 to measure them anyway."
        )
    return [name for name in names if name not in skipped]


def main() -> int:
    options = parse_options()
    if options.table:
        recorded = records.read(RESULTS_FILE).get("rows", {})
        print(tables({name: row for name, row in recorded.items() if name in options.names}))
        return 0

    instructions = {"has_avx512": records.has_avx512(), "has_bfloat16": records.has_bfloat16()}
    provenance = records.provenance() | instructions
    if not (provenance["has_bfloat16"] or options.bfloat16):
        options.names = without_bfloat16(options.names)
    selected = [name for name, race in races.RACES.items() if set(race.rows) & {*options.names}]
    if not options.only_winners:
        selected += [name for name in overheads.CHECKS if name in options.names]
    rows: dict[str, dict[str, Any]] = {}
    failed = []
    for name in selected:
        say(name)
        start = time.perf_counter()
        try:
            for row, values in measure(name, options):
                rows[row] = values | provenance
                if not options.only_surefoot:
                    record("rows", {row: rows[row]})
        except MeasurementError as error:
            say(str(error))
            failed.append(name)
        say(f"  took {time.perf_counter() - start:.0f} s")
    print(tables(rows))
    if failed:
        say(f"Could not measure: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
