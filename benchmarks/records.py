"""Keeping and showing results, with the hardware and versions that they were measured on."""

import csv
import json
import platform
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import ROOT, usable_cores

RESULTS = ROOT / "benchmarks" / "results"
_PACKAGES = ("surefoot", "jax", "equinox", "optax", "gymnasium", "mujoco", "ale-py")
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\d.e,\s]+\]")


def say(message: str) -> None:
    """Report progress, apart from the tables on standard output."""
    sys.stderr.write(f"{message}\n")  # One write, so that threads' lines stay whole.


def _cpu_info() -> str:
    """What Linux says about the CPU. Elsewhere, nothing."""
    file = Path("/proc/cpuinfo")
    return file.read_text("utf-8") if file.exists() else ""


def has_bfloat16() -> bool:
    """Whether the CPU is known to multiply bfloat16 numbers with instructions of its own."""
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(_cpu_info().split())


def has_avx512() -> bool:
    """Whether the CPU is known to have the wide vectors that native code gains most from."""
    return "avx512f" in _cpu_info().split()


@cache
def machine() -> str:
    named = re.search(r"model name\s*: (.+)", _cpu_info())
    cpu = named[1] if named else platform.processor() or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{cpu}, {len(usable_cores())} cores, {memory:.0f} GiB, {platform.system()}"


def versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return ", ".join(found)


def commit() -> str | None:
    try:
        command = ["git", "rev-parse", "--short", "HEAD"]
        return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.PIPE).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def provenance() -> dict[str, Any]:
    return {"machine": machine(), "versions": versions(), "commit": commit()}


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def write(path: Path, record: dict[str, Any]) -> None:
    """Replace a results file in one step. Short numbers, a list to a line, keep it small."""
    short = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.6g}"))
    text = _LIST_OF_NUMBERS.sub(
        lambda match: json.dumps(json.loads(match[0])), json.dumps(short, indent=1)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".tmp")
    unfinished.write_text(text + "\n", "utf-8")
    unfinished.replace(path)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def read_csv(path: Path) -> list[dict[str, str]]:
    """One of a run's logs. A log that was never started has no rows."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))
