"""Measure how far workers speed up a slow env, as processes and on a local Ray cluster.

    python -m benchmarks.scaling
    python -m benchmarks.scaling --table

The env sleeps, so 64 workers need no more cores than one. They do need about 12 GB. Rows that are
in benchmarks/results/scaling.json are not measured again.
"""

import argparse
import itertools
import json
import time
from typing import Any

import surefoot as sf
from benchmarks import records
from benchmarks.processes import run_module
from benchmarks.speed.envs import sleeping

RESULTS_FILE = records.RESULTS / "scaling.json"
WORKERS = (1, 16, 64)
ROWS = (("ppo", "processes"), ("ppo", "ray"), ("impala", "processes"), ("dqn", "processes"))
SEGMENT, WARM_UP_SECONDS, TIMED_SECONDS = 128, 3, 8
SETTINGS: dict[str, dict[str, Any]] = {
    "ppo": {"n_steps": SEGMENT},
    "impala": {},
    "dqn": {"train_freq": 1, "learning_starts": SEGMENT},
}


def measure(algorithm: str, place: str, workers: int) -> dict[str, float]:
    """Steps a second, and steps for each second of the learner's CPU time."""
    marks: list[tuple[float, float, int]] = []

    def warm_marks() -> list[tuple[float, float, int]]:
        return [mark for mark in marks if mark[0] >= marks[0][0] + WARM_UP_SECONDS]

    def note(step: int, row: Any) -> bool:
        marks.append((time.monotonic(), time.process_time(), step))
        return not (warm := warm_marks()) or warm[-1][0] < warm[0][0] + TIMED_SECONDS

    sf.train(
        algorithm,
        f"{sleeping.__name__}:SleepingEnv",
        10**9,
        n_envs=workers,
        workers=workers,
        ray="local" if place == "ray" else None,
        config={"eval.every": 0, "log.every": SEGMENT * workers},
        on_update=note,
        progress=False,
        **SETTINGS[algorithm],
    )
    first, *_, last = warm_marks()
    seconds, cpu_seconds, steps = (end - start for start, end in zip(first, last, strict=True))
    return {"rate": steps / seconds, "learner_rate": steps / cpu_seconds}


def table() -> str:
    results = records.read(RESULTS_FILE)

    def cells(algorithm: str, place: str) -> list[str]:
        found = [results.get(f"{algorithm}/{place}/{workers}") for workers in WORKERS]
        rates = [f"{result['rate']:,.0f}" if result else "not run" for result in found]
        most = f"{found[-1]['learner_rate']:,.0f}" if found[-1] else ""
        return [algorithm, place, *rates, most]

    header = ["Algorithm", "Workers on", *map(str, WORKERS), "The learner's limit"]
    return records.markdown_table(header, itertools.starmap(cells, ROWS))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scaling",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--table", action="store_true", help="show the results, and run nothing")
    parser.add_argument("--one", metavar="ROW", help="print one, such as ppo/ray/4, as JSON")
    options = parser.parse_args()
    if options.one:
        algorithm, place, workers = options.one.split("/")
        print(json.dumps(measure(algorithm, place, int(workers))))
        return
    for (algorithm, place), workers in () if options.table else itertools.product(ROWS, WORKERS):
        if (key := f"{algorithm}/{place}/{workers}") not in records.read(RESULTS_FILE):
            result = run_module("scaling", "--one", key).report | records.provenance()
            records.write(RESULTS_FILE, records.read(RESULTS_FILE) | {key: result})
            records.say(f"{key}: {result['rate']:,.0f} steps a second")
    print(table())


if __name__ == "__main__":
    main()
