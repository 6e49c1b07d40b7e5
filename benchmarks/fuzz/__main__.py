"""`python -m benchmarks.fuzz`: exits with 1 if any input crashes a parser, or passes a cap.

It needs Linux or macOS, for its caps.
"""

import argparse
import contextlib
import logging
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import psutil

from benchmarks.fuzz.mutation import mutated
from benchmarks.fuzz.targets import TARGETS, Target
from surefoot.core.errors import InputError

_MOST_CPU_SECONDS = 2.0  # For one input.
_YAML_SECONDS_A_CHARACTER = 2e-5  # The library is pure Python: a long text is slow, though linear.
_MOST_BYTES = 300 * 10**6  # Beyond what the imports take.
_LONGEST_MESSAGE = 4000


class _TooSlowError(BaseException):
    """No `except Exception` in a parser can swallow it."""


def _stop(*_: Any) -> None:
    raise _TooSlowError


def fault_of(target: Target, text: str) -> str | None:
    """What went wrong with one input, in words that are the same for faults of one cause."""
    seconds = _MOST_CPU_SECONDS + target.is_yaml * len(text) * _YAML_SECONDS_A_CHARACTER
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        target.parse(text)
    except InputError as error:
        return "a message too long to read" if len(str(error)) > _LONGEST_MESSAGE else None
    except _TooSlowError:
        return "too slow"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def fuzz(name: str, seconds: float, seed: int) -> bool:
    """Print the shortest input for each fault. Whether there was none."""
    target, generator = TARGETS[name], random.Random(f"{name}/{seed}")
    for sample in target.samples:  # Its imports are not timed.
        with contextlib.suppress(InputError):
            target.parse(sample)
    faults, count, end = dict[str, str](), 0, time.process_time() + seconds
    while time.process_time() < end:
        text, count = mutated(target.samples, generator), count + 1
        if fault := fault_of(target, text):
            faults[fault] = min(faults.get(fault, text), text, key=len)
    print(f"{name}: {count:,} inputs, {len(faults)} faults", flush=True)
    for fault, text in faults.items():
        print(f"  {fault}, on {len(text):,} characters: {text!a:.400}", flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=10, help="CPU time for each parser.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGPROF, _stop)
    cap = psutil.Process().memory_info().vms + _MOST_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        passed = [fuzz(name, options.seconds, options.seed) for name in options.only]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
