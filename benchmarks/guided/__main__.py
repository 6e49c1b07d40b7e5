"""Score learning from data, with hindsight, under limits, with several agents, and transfer.

    python -m benchmarks.guided 'clone-*' goals-bits
    python -m benchmarks.guided --table

Stop it at any time: the same command goes on from each run's last checkpoint. Several commands may
run side by side on different rows. Runs are kept in runs/guided, and the results in
benchmarks/results/guided.json.
"""

import argparse
import shutil
import time
from fnmatch import fnmatch
from statistics import median

from filelock import FileLock

from benchmarks import records
from benchmarks.applied.tasks import TASKS
from benchmarks.guided import rows, transfer
from benchmarks.guided.rows import Trial
from benchmarks.processes import ROOT
from benchmarks.scores.rows import FIRST_SEED

ROWS = rows.ROWS | transfer.ROWS
SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
# These runs take a second each, and their seeds differ more than their settings do.
_MORE_SEEDS = {"privileged-cartpole": range(FIRST_SEED, FIRST_SEED + 21)}
RESULTS_FILE, RUNS = records.RESULTS / "guided.json", ROOT / "runs" / "guided"
_SHARES = ("solved", "fault", "wins", "losses")
_AGAINST_THE_RULE = {
    "`bc` on the rule": ("clone", "bc"),
    "`bc` on the mixed log": ("mixed", "bc"),
    "`iql` on the rule": ("iql-rule", "iql"),
    "`iql` on the mixed log": ("iql-mixed", "iql"),
    "`iql` on 10,000 exploring steps": ("iql-10k", "iql"),
    "`iql` on 100,000": ("iql-100k", "iql"),
    "Head start: worst evaluation": ("start", "worst"),
    "Head start: at the end": ("start", "final"),
}


def score(name: str, seed: int, redo: bool) -> None:
    key, provenance, began = f"{name}/seed-{seed}", records.provenance(), time.monotonic()
    if redo:
        shutil.rmtree(RUNS / key, ignore_errors=True)
    elif key in records.read(RESULTS_FILE):
        return
    (RUNS / key).mkdir(parents=True, exist_ok=True)
    figures = ROWS[name](Trial(seed, RUNS / key, {}))
    result = {"figures": figures, "seconds": time.monotonic() - began, **provenance}
    with FileLock(RUNS / "results.lock"):
        records.write(RESULTS_FILE, records.read(RESULTS_FILE) | {key: result})
    records.say(f"{key}: {figures}")


def tables() -> str:
    results, online = records.read(RESULTS_FILE), records.read(records.RESULTS / "applied.json")

    def seeds_of(name: str) -> list[dict[str, float]]:
        keys = (f"{name}/seed-{seed}" for seed in _MORE_SEEDS.get(name, SEEDS))
        return [results[key]["figures"] for key in keys if key in results]

    def cell(name: str, figure: str, form: str) -> str:
        if not (values := [figures[figure] for figures in seeds_of(name)]):
            return "not run"
        each = "; ".join(format(value, form) for value in values) if values[1:] else "one seed"
        return f"**{median(values):{form}}** ({each})"

    gains = (
        [
            task,
            *(cell(f"{row}-{task}", own, "+.1%") for row, own in _AGAINST_THE_RULE.values()),
            f"{median(online[f'ppo-{task}/seed-{seed}']['gain'] for seed in SEEDS):+.1%}",
        ]
        for task in TASKS
    )
    others = (
        [name, figure, cell(name, figure, ".1%" if figure.startswith(_SHARES) else ",.6g")]
        for name in ROWS
        if name.rpartition("-")[0] not in {row for row, _ in _AGAINST_THE_RULE.values()}
        for figure in next(iter(seeds_of(name)), ())
    )
    first = records.markdown_table(["Task", *_AGAINST_THE_RULE, "Online `ppo`"], gains)
    return f"{first}\n\n{records.markdown_table(['Row', 'Figure', 'Measured'], others)}"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.guided",
        description=__doc__,
        epilog="rows:\n  " + "\n  ".join(ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="ROW", help="names or patterns of rows")
    add("--seeds", type=int, metavar="N", help="run only the first N seeds for now")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--redo", action="store_true", help="run them again, from the start")
    mode("--table", action="store_true", help="show the recorded results, and run nothing")
    options = parser.parse_args()
    if not (names := [name for name in ROWS if any(fnmatch(name, p) for p in options.patterns)]):
        parser.error("no row matches; --help lists them")
    for name in () if options.table else names:
        for seed in _MORE_SEEDS.get(name, SEEDS)[: options.seeds]:
            score(name, seed, options.redo)
    print(tables())


if __name__ == "__main__":
    main()
