"""Kill runs at random moments, and check that each one ends as an unbroken run does.

    python -m benchmarks.kills --kills 100
    python -m benchmarks.kills --quick

Half of the kills are SIGKILL. The others are the signals of terminals and schedulers, sent to the
learner or to all of its processes, and after these the run must have saved.
A killed run must go on from its newest checkpoint, and end with the same bits in its policy and
the same log rows, times aside, as an unbroken run that took its checkpoints at other steps.
A run of every case is recorded in benchmarks/results/kills.json. The exit status is 1 on any fault.
It needs POSIX signals.
"""

import argparse
import signal
import sys
from dataclasses import asdict
from fnmatch import fnmatch

from benchmarks import records
from benchmarks.kills.cases import CASES
from benchmarks.kills.comparison import (
    QUICK_KILLS,
    STOPS,
    kill_and_compare,
    quick_check,
    table,
    totals,
)

RESULTS_FILE = records.RESULTS / "kills.json"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.kills",
        description=__doc__,
        epilog="cases:\n  " + "\n  ".join(case.name for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="names or patterns (default: all)")
    add("--kills", type=int, default=100, metavar="N", help="kills in all (default: 100)")
    add("--seed", type=int, default=0, help="seeds the choice of moments")
    add("--quick", action="store_true", help=f"only {QUICK_KILLS} kills, in two cases")
    options = parser.parse_args()
    patterns = options.patterns or ["*"]
    cases = [case for case in CASES if any(fnmatch(case.name, each) for each in patterns)]
    if not cases or options.kills < 1:
        parser.error("that leaves nothing to kill; --help lists the cases")

    # A shell's background job and nohup ignore some of these, and the runs would inherit that.
    for name in STOPS:
        signal.signal(signal.Signals[name], signal.default_int_handler)
    tallies = (
        quick_check() if options.quick else kill_and_compare(cases, options.kills, options.seed)
    )
    print(table(tallies))
    if len(tallies) == len(CASES):
        by_case = {name: asdict(tally) for name, tally in tallies.items()}
        records.write(RESULTS_FILE, totals(tallies) | records.provenance() | {"cases": by_case})
    return 1 if totals(tallies)["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
