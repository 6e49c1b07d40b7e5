"""Reproduce Surefoot's scores: the final policy, from the shipped preset, on the real env.

    python -m benchmarks.scores --env 'CartPole*' --algorithm ppo trpo --jobs 2
    python -m benchmarks.scores --table --plot curves.png

Stop it at any time: the same command goes on from each run's last checkpoint. Runs are kept in
runs/scores, and each row's results in benchmarks/results/scores. The exit status is 1 if a run
failed.
"""

import argparse
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from benchmarks import records
from benchmarks.processes import ROOT, MeasurementError, pin, run, surefoot, usable_cores
from benchmarks.records import say
from benchmarks.scores import results
from benchmarks.scores.rows import ROWS, Row

RUNS = ROOT / "runs" / "scores"


def run_folder(row: Row, seed: int) -> Path:
    return RUNS / row.name / f"seed-{seed}"


def results_lock() -> FileLock:
    """Guards the results files, which several of these commands may share."""
    RUNS.mkdir(parents=True, exist_ok=True)
    return FileLock(RUNS / "results.lock")


def score_seed(row: Row, seed: int) -> None:
    """Train one seed, or finish training it, then evaluate and record it."""
    say(f"{row.name}, seed {seed}: training")
    folder, provenance = run_folder(row, seed), records.provenance()
    flags: tuple[Any, ...] = ("--seed", seed, "--out", folder, "--resume", "--quiet", "--json")
    flags += ("--set", "eval.every=0")  # Only the final policy counts, and this does not alter it.
    trained = run(surefoot("train", *row.train_arguments, *flags)).report
    evaluated = run(surefoot("eval", folder, *row.eval_arguments, "--json")).report
    episodes = records.read_csv(folder / "episodes.csv")
    result: dict[str, Any] = {
        "score": row.score(evaluated["returns"]),
        # The log's clock covers every sitting of a run that was stopped.
        "seconds": max(trained["seconds"], float(episodes[-1]["seconds"]) if episodes else 0),
        "cores": len(usable_cores()),
        **provenance,
        "curve": results.thin_curve(episodes, row.steps),
    }
    with results_lock():
        results.write_seeds(row, results.read_seeds(row) | {seed: result})
    say(f"{row.name}, seed {seed}: {result['score']:g}, after {result['seconds']:.0f} s")


def forget(row: Row) -> None:
    with results_lock():
        results.file_of(row).unlink(missing_ok=True)
        if (RUNS / row.name).exists():
            shutil.rmtree(RUNS / row.name)


def score_all(tasks: list[tuple[Row, int]], cores: list[int] | None) -> bool:
    """Score the seeds, one on each of `cores` at a time. Returns whether all of them ran."""
    records.machine()  # Cached now, before a pinned thread could count only its own core.
    unclaimed = list(cores or [])
    claim_core = (lambda: pin([unclaimed.pop()])) if cores else None
    succeeded = True
    with ThreadPoolExecutor(max(len(unclaimed), 1), initializer=claim_core) as pool:
        try:
            for future in as_completed([pool.submit(score_seed, *task) for task in tasks]):
                try:
                    future.result()
                except MeasurementError as error:
                    say(str(error))
                    succeeded = False
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in psutil.Process().children():
                with suppress(psutil.NoSuchProcess):
                    child.terminate()  # Each one saves its run first.
    return succeeded


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scores",
        description=__doc__,
        epilog="rows:\n  " + "\n  ".join(row.name for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", nargs="*", metavar="ROW", help="names or patterns of rows (default: all)")
    add("--env", nargs="+", metavar="PATTERN", help="only the rows of these envs")
    add("--algorithm", nargs="+", metavar="PATTERN", help="only the rows of these algorithms")
    add("--seeds", type=int, metavar="N", help="run only each row's first N seeds for now")
    add("--jobs", type=int, metavar="N", help="run N seeds side by side, each on its own core")
    add("--cores", type=int, nargs="+", metavar="CORE", help="which cores, by number from 0")
    add("--plot", type=Path, metavar="FILE", help="draw the selected rows' learning curves")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--redo", action="store_true", help="first delete the selected rows' runs and results")
    mode("--table", action="store_true", help="show the recorded results, and run nothing")
    options = parser.parse_args()

    options.rows = ROWS
    for field in ("name", "env", "algorithm"):
        if patterns := getattr(options, field):
            options.rows = [row for row in options.rows if _matches(getattr(row, field), patterns)]
    if not options.rows:
        parser.error("no row matches; --help lists them")
    if options.seeds is not None and options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.cores or options.jobs is not None:
        cores = list(dict.fromkeys(options.cores or usable_cores()))
        if not set(cores) <= set(usable_cores()):
            parser.error(f"--cores must be among {usable_cores()}")
        if options.jobs is not None and not 1 <= options.jobs <= len(cores):
            parser.error(f"--jobs must be between 1 and {len(cores)}, the number of cores")
        options.cores = cores[: options.jobs]
    return options


def _matches(text: str, patterns: list[str]) -> bool:
    return any(fnmatch(text.lower(), pattern.lower()) for pattern in patterns)


def main() -> int:
    options = parse_options()
    succeeded = True
    if options.redo:
        for row in options.rows:
            forget(row)
    if not options.table:
        tasks = [
            (row, seed)
            for row in options.rows
            for seed in row.seeds[: options.seeds]
            if seed not in results.read_seeds(row)
        ]
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            succeeded = score_all(tasks, options.cores)
        except KeyboardInterrupt:
            say("Stopped. The same command, without --redo, goes on from here.")
            return 130
    print(results.table(ROWS))
    if options.plot:
        if not any(map(results.read_seeds, options.rows)):
            say("There is nothing to plot: none of these rows has results yet.")
            return 1
        results.plot(options.rows, options.plot)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
