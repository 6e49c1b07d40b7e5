"""Score the general presets, and `auto`, against a classical rule on each applied task.

    python -m benchmarks.applied --jobs 2
    python -m benchmarks.applied stock heater --algorithm ppo --redo

Stop it at any time: the same command goes on from each run's last checkpoint. Runs are kept in
runs/applied, and the results in benchmarks/results/applied.json.
"""

import argparse
import shutil
import sys
from functools import partial
from statistics import median
from threading import Lock

import gymnasium as gym

import surefoot as sf
from benchmarks import records
from benchmarks.applied.playing import best_parameters, gain_over_rule
from benchmarks.applied.tasks import HELD_OUT, TASKS, task
from benchmarks.jobs import run_jobs
from benchmarks.processes import ROOT, run, surefoot, usable_cores
from benchmarks.records import say
from benchmarks.scores.rows import FIRST_SEED

BUDGETS = {"ppo": ("--steps", "1M"), "dqn": ("--steps", "200k"), "auto": ("--time", "2m")}
SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
RESULTS_FILE, RUNS = records.RESULTS / "applied.json", ROOT / "runs" / "applied"
_SCORING = Lock()


def run_name(algorithm: str, name: str, seed: int) -> str:
    return f"{algorithm}-{name}/seed-{seed}"


def can_take(algorithm: str, name: str) -> bool:
    return algorithm != "dqn" or isinstance(task(name).Env.action_space, gym.spaces.Discrete)


def score(algorithm: str, name: str, seed: int) -> None:
    """Train one seed, or finish training it, then play its final policy beside the rule."""
    key, provenance = run_name(algorithm, name, seed), records.provenance()
    flags = (*BUDGETS[algorithm], "--seed", seed, "--out", RUNS / key, "--quiet", "--json")
    if algorithm == "auto":  # A resumed run would get more time.
        shutil.rmtree(RUNS / key, ignore_errors=True)
    else:
        flags += ("--resume", "--set", "eval.every=0")
    finished = run(surefoot("train", algorithm, f"{task(name).__name__}:Env", *flags))
    with _SCORING:
        result = gain_over_rule(name, sf.load(RUNS / key))
        result |= {"seconds": finished.report["seconds"], **provenance}
        result |= {"findings": [finding.kind for finding in sf.diagnose(RUNS / key)]}
        if race := records.read(RUNS / key / "race.json"):
            result |= {"seconds": finished.seconds, "recipe": race["winner"]}
        records.write(RESULTS_FILE, records.read(RESULTS_FILE) | {key: result})
    say(f"{key}: {result['gain']:+.1%}")


def table() -> str:
    results = records.read(RESULTS_FILE)

    def cell(algorithm: str, name: str) -> str:
        keys = (run_name(algorithm, name, seed) for seed in SEEDS)
        if not (gains := [results[key]["gain"] for key in keys if key in results]):
            return "not run" if can_take(algorithm, name) else ""
        if len(gains) == 1:
            return f"**{gains[0]:+.1%}** (one seed)"
        return f"**{median(gains):+.1%}** ({'; '.join(f'{gain:+.1%}' for gain in gains)})"

    header = [
        "Task",
        "Used in tuning",
        *(f"`{name} {' '.join(budget)}`" for name, budget in BUDGETS.items()),
    ]
    rows = (
        [name, "no" if name in HELD_OUT else "yes", *(cell(each, name) for each in BUDGETS)]
        for name in TASKS
    )
    return records.markdown_table(header, rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.applied",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"{', '.join(TASKS)} (default: all)")
    add("--algorithm", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    add("--seeds", type=int, metavar="N", help="run only the first N seeds for now")
    add("--jobs", type=int, default=1, metavar="N", help="run N seeds side by side")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--redo", action="store_true", help="first delete the selected runs and their results")
    mode("--table", action="store_true", help="show the recorded results, and run nothing")
    mode("--tune-rules", action="store_true", help="print each rule's best parameters")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"there is no task {min(unknown)}; choose from {', '.join(TASKS)}")
    if not 1 <= options.jobs <= len(usable_cores()):
        parser.error(f"--jobs must be between 1 and {len(usable_cores())}, the number of cores")
    return options


def main() -> int:
    options = parse_options()
    names = options.tasks or TASKS
    if options.tune_rules:
        for name in names:
            print(name, best_parameters(name))
        return 0
    selected = {
        run_name(algorithm, name, seed): partial(score, algorithm, name, seed)
        for seed in SEEDS[: options.seeds]
        for algorithm in options.algorithm
        for name in names
        if can_take(algorithm, name) and not options.table
    }
    done = records.read(RESULTS_FILE)
    if options.redo:
        done = {key: result for key, result in done.items() if key not in selected}
        records.write(RESULTS_FILE, done)
        for key in selected:
            shutil.rmtree(RUNS / key, ignore_errors=True)
    jobs = {key: job for key, job in selected.items() if key not in done}
    races = [jobs.pop(key) for key in list(jobs) if key.startswith("auto")]
    status = run_jobs(list(jobs.values()), usable_cores()[: options.jobs])
    status = status or run_jobs(races, None)  # Each has all the cores.
    print(table())
    return status


if __name__ == "__main__":
    sys.exit(main())
