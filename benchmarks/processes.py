"""Starting the processes that are measured. It needs only the standard library."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class MeasurementError(Exception):
    """A measurement could not be made."""


class Finished(NamedTuple):
    output: str
    seconds: float

    @property
    def report(self) -> dict[str, Any]:
        """The JSON object that the process printed, after any banner from a library."""
        start = ("\n" + self.output).rfind("\n{")
        return json.loads(self.output[start:])


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def pin(cores: Iterable[int]) -> None:
    """Keep this thread, and all that it starts, on `cores`, where the system allows."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def surefoot(*arguments: object) -> list[str]:
    """A `surefoot` command line, from the same environment as this interpreter."""
    program = shutil.which("surefoot", path=sysconfig.get_path("scripts"))
    if program is None:
        raise MeasurementError(f"Surefoot is not installed for {sys.executable}.")
    return [program, *map(str, arguments)]


def environment(cache: Path | None = None) -> dict[str, str]:
    """The variables of a measured process, with `cache` as the home of its compile cache."""
    # Users' installs have bytecode, and start a second or two sooner for it.
    ignored = ("PYTHONDONTWRITEBYTECODE", "JAX_COMPILATION_CACHE_DIR")
    variables = {name: value for name, value in os.environ.items() if name not in ignored}
    return variables | ({"XDG_CACHE_HOME": str(cache)} if cache else {})


def failure(command: Sequence[str], status: int, messages: str) -> MeasurementError:
    return MeasurementError(f"{' '.join(command)}\nexited with {status}:\n{messages[-3000:]}")


def run(command: Sequence[str], cache: Path | None = None) -> Finished:
    """Run a command to its end, and time it."""
    start = time.perf_counter()
    process = subprocess.run(
        command,
        cwd=ROOT,
        env=environment(cache),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode:
        raise failure(command, process.returncode, process.stderr)
    return Finished(process.stdout, time.perf_counter() - start)


def run_module(module: str, *arguments: str, python: str = sys.executable) -> Finished:
    """Run one of this package's modules in a process of its own."""
    return run([python, "-m", f"benchmarks.{module}", *arguments])
