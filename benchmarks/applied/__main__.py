"""Score the general presets, and `auto`, against a classical rule on each applied task.

    python -m benchmarks.applied --jobs 2
    python -m benchmarks.applied stock heater --algorithm ppo --redo
    python -m benchmarks.applied large published --seeds 1 --time 2m --one-core
    python -m benchmarks.applied small large --improve
    python -m benchmarks.applied reactor --improve --calls 5000
    python -m benchmarks.applied reactor --improve --calls 5000 --algorithm mbpo
    python -m benchmarks.applied lander stock --calls 50000

Stop it at any time: the same command goes on from each run's last checkpoint. Runs are kept in
runs/applied, and the results in benchmarks/results/applied.json.
"""

import argparse
import json
import shutil
import sys
from functools import partial
from threading import Lock

import surefoot as sf
from benchmarks import records
from benchmarks.applied.catalogue import GROUPS, TASKS
from benchmarks.applied.playing import best_parameters, gain_over_rule
from benchmarks.applied.trials import (
    ALGORITHMS,
    EXAMPLES,
    RESULTS_FILE,
    SEEDS,
    Trial,
    can_take,
    table,
    variant_table,
)
from benchmarks.jobs import run_jobs
from benchmarks.processes import ROOT, run, surefoot, usable_cores
from benchmarks.records import say

RUNS = ROOT / "runs" / "applied"
_SCORING = Lock()


def score(trial: Trial) -> None:
    """Train one seed, or finish training it, then play its policy beside the rule."""
    task, folder, provenance = TASKS[trial.task], RUNS / trial.key, records.provenance()
    flags = [*trial.budget, "--seed", trial.seed, "--out", folder, "--quiet", "--json"]
    for setting, value in task.settings.items():
        flags += ["--set", f"{setting}={json.dumps(value)}"]
    if trial.improves:
        flags += ["--improve", f"{task.module.__name__}:rule"]
    if trial.algorithm == "auto" or trial.calls:  # A resumed run would get more time or calls.
        shutil.rmtree(folder, ignore_errors=True)
    else:
        flags += ["--resume", "--set", "eval.every=0"]
    algorithm = EXAMPLES.get(trial.algorithm, trial.algorithm)
    finished = run(surefoot("train", algorithm, task.env, *flags))
    with _SCORING:
        facts = {"seconds": finished.report["seconds"], "cores": len(usable_cores()), **provenance}
        facts |= {"findings": [finding.kind for finding in sf.diagnose(folder)]}
        if race := records.read(folder / "race.json"):
            facts |= {"seconds": finished.seconds, "recipe": race["winner"]}
        if trial.calls:
            facts["calls"] = finished.report["calls"]
        is_latest = trial.task in GROUPS["small"] or trial.calls  # With improve, it is the best.
        policy = sf.load(folder, best=not is_latest, trust=True)
        for scored in trial.with_other_sizes():
            result = gain_over_rule(scored.task, policy) | facts
            records.write(RESULTS_FILE, records.read(RESULTS_FILE) | {scored.key: result})
            say(f"{scored.key}: {result['gain']:+.1%}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.applied",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, choices = parser.add_argument, ", ".join([*GROUPS, *TASKS])
    add("tasks", nargs="*", metavar="TASK", help=f"groups or tasks: {choices} (default: all)")
    add("--algorithm", nargs="+", choices=[*ALGORITHMS, *EXAMPLES], default=ALGORITHMS)
    add("--seeds", type=int, metavar="N", help="run only the first N seeds for now")
    add("--jobs", type=int, default=1, metavar="N", help="run N seeds side by side")
    add("--time", help="for auto, with results of its own (default: 2m if small, else 5m)")
    add("--calls", type=int, metavar="N", help="run only auto, with this cap in place of a time")
    add("--improve", action="store_true", help="run only auto, from each task's rule")
    add("--one-core", action="store_true", help="run auto on each core, not once on them all")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--redo", action="store_true", help="first delete the selected runs and their results")
    mode("--table", action="store_true", help="show the recorded results, and run nothing")
    mode("--tune-rules", action="store_true", help="print each rule's best parameters")
    options = parser.parse_args()
    if unknown := set(options.tasks) - {*GROUPS, *TASKS}:
        parser.error(f"there is no task {min(unknown)}; choose from {choices}")
    if not 1 <= options.jobs <= len(usable_cores()):
        parser.error(f"--jobs must be between 1 and {len(usable_cores())}, the number of cores")
    if options.improve and any(TASKS[name].rule_kwargs for name in _names(options)):
        parser.error("--improve names a rule as it is, so it cannot take one with arguments")
    examples = [name for name in options.algorithm if name in EXAMPLES]
    if examples and not options.calls:
        parser.error(f"{examples[0]} needs --calls")
    if options.calls or options.improve:
        options.algorithm = examples or ["auto"]
    return options


def _names(options: argparse.Namespace) -> dict[str, None]:
    """The tasks to train on."""
    chosen = [name for word in options.tasks or GROUPS for name in GROUPS.get(word, [word])]
    return dict.fromkeys(TASKS[name].trained_on or name for name in chosen)


def main() -> int:
    options = parse_options()
    names = _names(options)
    if options.tune_rules:
        for name in names:
            print(name, best_parameters(name))
        return 0
    asked = [
        Trial(algorithm, name, seed, options.time, options.calls, options.improve)
        for seed in SEEDS[: options.seeds]
        for algorithm in options.algorithm
        for name in names
        if can_take(algorithm, name)
    ]
    selected = [] if options.table else asked
    keys = {trial: {each.key for each in trial.with_other_sizes()} for trial in selected}
    done = records.read(RESULTS_FILE)
    if options.redo:
        redone = set().union(*keys.values())
        done = {key: result for key, result in done.items() if key not in redone}
        records.write(RESULTS_FILE, done)
        for trial in selected:
            shutil.rmtree(RUNS / trial.key, ignore_errors=True)
    left = [trial for trial in selected if not keys[trial] <= done.keys()]
    jobs = [partial(score, trial) for trial in left if trial.algorithm != "auto"]
    races = [partial(score, trial) for trial in left if trial.algorithm == "auto"]
    status = run_jobs(jobs, usable_cores()[: options.jobs])
    status = status or run_jobs(races, usable_cores() if options.one_core else None)
    if options.calls or options.improve:
        print(variant_table(asked))
        return status
    groups = (group for group, tasks in GROUPS.items() if names.keys() & tasks)
    print("\n\n".join(table(group, options.time) for group in groups))
    return status


if __name__ == "__main__":
    sys.exit(main())
