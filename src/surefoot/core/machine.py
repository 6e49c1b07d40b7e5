"""What this machine offers: memory and cores."""

import math
import os
import platform
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from surefoot.core.cgroups import cpu_quotas, memory_limits
from surefoot.core.errors import InputError

_USABLE_SHARE = 0.9


def check_fits_in_memory(size: int, subject: str, remedy: str, limit: int | None = None) -> None:
    """Refuse at the start what would exhaust memory later. `limit` is a device's own memory."""
    limit = limit or total_memory()
    if size > _USABLE_SHARE * limit:
        raise InputError(
            f"{subject} needs {_gigabytes(size)} of memory, and there is {_gigabytes(limit)}. "
            + remedy
        )


def total_memory() -> int:
    """The machine's memory in bytes, or the container's or job's share of it."""
    import psutil

    return min([psutil.virtual_memory().total, *memory_limits()])


def usable_cores() -> int:
    """How many cores this process can keep busy, given any container's or job's quota."""
    return min([visible_cores(), *map(math.ceil, cpu_quotas())])


def visible_cores() -> int:
    """The cores that this process may run on, which is also how many threads XLA uses."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_cpu() -> tuple[str, str]:
    """The processor's name, and its instruction sets where the system lists them."""
    facts = {}
    with suppress(OSError):
        first_core, *_ = Path("/proc/cpuinfo").read_text(encoding="utf-8").split("\n\n")
        pairs = (line.partition(":") for line in first_core.splitlines())
        facts = {key.strip(): value.strip() for key, _, value in pairs}
    name = facts.get("model name") or platform.processor() or platform.machine()
    return name, facts.get("flags") or facts.get("Features", "")


def _gigabytes(size: int) -> str:
    amount = Decimal(size) / 10**9
    return f"{amount:,.1f} GB" if amount < 10**9 else f"{amount:.1e} GB"
