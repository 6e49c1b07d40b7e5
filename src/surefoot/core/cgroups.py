"""The limits that a container or a scheduler sets through Linux's control groups, v1 or v2."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def memory_limits() -> list[int]:
    """In bytes, from this process's group and from each group above it."""
    files = ("memory.max", "memory.limit_in_bytes")
    limits = (_read(group / name).strip() for group in _groups("memory") for name in files)
    return [int(limit) for limit in limits if limit.isdecimal()]


def cpu_quotas() -> list[float]:
    """In cores, from this process's group and from each group above it."""
    quotas = []
    for group in _groups("cpu"):
        in_v1 = " ".join(_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        with suppress(ValueError, ZeroDivisionError):  # No quota is `max` in v2, and -1 in v1.
            quota, period = map(int, (_read(group / "cpu.max") or in_v1).split())
            if quota > 0:
                quotas.append(quota / period)
    return quotas


def _groups(controller: str) -> Iterator[Path]:
    own = {"": PurePosixPath("/")}  # The group of each v1 controller; that of v2 has no name.
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        with suppress(ValueError):
            _, names, path = line.split(":", 2)
            own |= dict.fromkeys(names.split(","), PurePosixPath(path))
    for name, top, mount in _mounts(controller):
        # In a container, the mount may show only a part of the tree.
        if name in own and own[name].is_relative_to(top):
            inner = own[name].relative_to(top)
            yield from (_ROOT / mount.lstrip("/") / level for level in (inner, *inner.parents))


def _mounts(controller: str) -> set[tuple[str, str, str]]:
    """For each mount: the controller's name in it, the group at its top, and where it is."""
    mounts = {("", "/", "/sys/fs/cgroup"), (controller, "/", f"/sys/fs/cgroup/{controller}")}
    for line in _read(_ROOT / "proc/self/mountinfo").splitlines():
        with suppress(ValueError):
            _, _, _, top, mount, *_, kind, _, options = line.split()
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                mounts.add(("" if kind == "cgroup2" else controller, top, mount))
    return mounts


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
