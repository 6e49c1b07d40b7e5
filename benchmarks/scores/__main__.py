"""Reproduce Surefoot's scores: the final policy, from the shipped preset, on the real env.

    python -m benchmarks.scores --env 'CartPole*' --algorithm ppo trpo --jobs 2
    python -m benchmarks.scores --table --plot curves.png

Stop it at any time: the same command goes on from each run's last checkpoint. Runs are kept in
runs/scores, and each row's results in benchmarks/results/scores. The exit status is 1 if a run
failed.
"""

import argparse
import shutil
import sys
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

import surefoot as sf
from benchmarks import records
from benchmarks.jobs import run_jobs
from benchmarks.processes import ROOT, run, surefoot, usable_cores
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
    flags += ("--set", f"eval.every={row.eval_every}")
    if row.is_timed:  # A resumed run would get more time.
        shutil.rmtree(folder, ignore_errors=True)
    trained = run(surefoot("train", *row.train_arguments, *flags)).report
    evaluated = run(surefoot("eval", folder, *row.eval_arguments, "--trust", "--json")).report
    episodes = records.read_csv(folder / "episodes.csv")
    steps = int(episodes[-1]["step"]) if row.is_timed else int(row.length)
    result: dict[str, Any] = {
        "score": row.score(evaluated["returns"]),
        # The log's clock covers every sitting of a run that was stopped.
        "seconds": max(trained["seconds"], float(episodes[-1]["seconds"]) if episodes else 0),
        "cores": len(usable_cores()),
        "findings": [finding.kind for finding in sf.diagnose(folder)],
        **provenance,
        "curve": results.thin_curve(episodes, steps),
    }
    if row.eval_every:
        evaluations = records.read_csv(folder / "evals.csv")
        result["on_the_way"] = {each["step"]: float(each["mean"]) for each in evaluations}
    with results_lock():
        results.write_seeds(row, results.read_seeds(row) | {seed: result})
    say(f"{row.name}, seed {seed}: {result['score']:g}, after {result['seconds']:.0f} s")


def forget(row: Row) -> None:
    with results_lock():
        results.file_of(row).unlink(missing_ok=True)
        if (RUNS / row.name).exists():
            shutil.rmtree(RUNS / row.name)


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
    status = 0
    if options.redo:
        for row in options.rows:
            forget(row)
    if not options.table:
        jobs = [
            partial(score_seed, row, seed)
            for row in options.rows
            for seed in row.seeds[: options.seeds]
            if seed not in results.read_seeds(row)
        ]
        status = run_jobs(jobs, options.cores)
    print(results.table(ROWS))
    if options.plot:
        if not any(map(results.read_seeds, options.rows)):
            say("There is nothing to plot: none of these rows has results yet.")
            return 1
        results.plot(options.rows, options.plot)
    return status


if __name__ == "__main__":
    sys.exit(main())
