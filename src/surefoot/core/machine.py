"""What this machine offers: memory and cores, within the limits of Linux's control groups."""

import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

from surefoot.core.errors import InputError

XLA_THREADS = "PJRT_NPROC"
_USABLE_SHARE = 0.9
_ROOT = Path("/")
_LONGEST_WINDOWS_FOLDER = 200  # Of 259 characters in a path; the rest are for a run's own files.
_FILE_SYSTEM_KEY = r"SYSTEM\CurrentControlSet\Control\FileSystem"
is_one_of_several = False
"""Whether this process has been sent work, and so shares the cores with others like it."""


def shares_cores() -> bool:
    """Whether this is one of several processes, ours or those of the user's own pool."""
    multiprocessing = sys.modules.get("multiprocessing")
    return is_one_of_several or bool(multiprocessing and multiprocessing.parent_process())


@contextmanager
def as_one_of_several() -> Iterator[None]:
    """Meanwhile, this process does a share of the work beside others."""
    global is_one_of_several
    before, is_one_of_several = is_one_of_several, True
    try:
        yield
    finally:
        is_one_of_several = before


def check_fits_in_memory(size: int, subject: str, remedy: str, limit: int | None = None) -> None:
    """Refuse at the start what would exhaust memory later. `limit` is a device's own memory."""
    limit = limit or total_memory()
    if size > _USABLE_SHARE * limit:
        raise InputError(
            f"{subject} needs {_gigabytes(size)} of memory, and there is {_gigabytes(limit)}. "
            + remedy
        )


def check_path_length(folder: Path) -> None:
    """Refuse at the start a run's folder in which Windows would later refuse a checkpoint."""
    if sys.platform == "win32" and len(str(folder)) > _LONGEST_WINDOWS_FOLDER:
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _FILE_SYSTEM_KEY) as key:
            if winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
                return
        raise InputError(
            f"The path {folder} is too long for Windows. Choose one of up to "
            f"{_LONGEST_WINDOWS_FOLDER} characters, or turn on its setting LongPathsEnabled."
        )


def total_memory() -> int:
    """The machine's memory in bytes, or the container's or job's share of it."""
    import psutil

    files = ("memory.max", "memory.limit_in_bytes")  # Of v2, and of v1.
    limits = (_read(group / name).strip() for group in _groups("memory") for name in files)
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, limits))])


def usable_cores() -> int:
    """How many cores this process can keep busy, given any container's or job's quota."""
    cores = visible_cores()
    for group in _groups("cpu"):
        in_v1 = " ".join(_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        with suppress(ValueError):  # No quota is `max` in v2, and -1 in v1.
            quota, period = map(int, (_read(group / "cpu.max") or in_v1).split())
            if quota > 0 and period > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def visible_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def xla_threads() -> int:
    """How many threads XLA computes with. Its rounding depends on that."""
    given = os.environ.get(XLA_THREADS, "")
    return int(given) if given.isdecimal() else visible_cores()


def describe_cpu() -> tuple[str, str]:
    """The processor's name, and its instruction sets where the system lists them."""
    first_core, *_ = _read(_ROOT / "proc/cpuinfo").split("\n\n")
    pairs = (line.partition(":") for line in first_core.splitlines())
    facts = {key.strip(): value.strip() for key, _, value in pairs}
    name = facts.get("model name") or platform.processor() or platform.machine()
    return name, facts.get("flags") or facts.get("Features", "")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group, and of each group above it."""
    lines = _read(_ROOT / "proc/self/cgroup") or f"0::/\n1:{controller}:/"
    for names, path in re.findall(r"^\d+:(.*?):/(.*)", lines, re.MULTILINE):
        if names and controller not in names.split(","):  # That of v2 has no name.
            continue
        for folder in {names, controller} if names else {""}:
            mount, parts = _ROOT / "sys/fs/cgroup" / folder, Path(path).parts
            while parts and not os.access(mount.joinpath(*parts), os.F_OK):
                parts = parts[1:]  # A container sees only its own part of the tree.
            yield from (mount.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""


def _gigabytes(size: int) -> str:
    amount = Decimal(size) / 10**9
    return f"{amount:,.1f} GB" if amount < 10**9 else f"{amount:.1e} GB"
