"""Where and with what a run was made: its `meta.json`."""

import platform
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from surefoot.config.machine import describe_cpu, usable_cores
from surefoot.runs.tensor_file import FORMAT

_PACKAGES = (
    *("surefoot", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium"),
    *("mujoco", "ale-py", "box2d", "gymnax"),
)


def describe_run(device: str, **facts: Any) -> dict[str, Any]:
    """The contents of a new run's `meta.json`."""
    return {
        "format": FORMAT,
        "id": uuid.uuid4().hex,
        "command": sys.argv,
        "git_commit": _git_commit(),
        **describe_platform(device),
        **facts,
    }


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def describe_platform(device: str) -> dict[str, Any]:
    """All that decides whether two runs round alike."""
    cpu, _ = describe_cpu()
    hardware = {
        "cpu": cpu,
        "threads": usable_cores(),
        "device": device,
        "system": f"{platform.system()} {platform.machine()}",
    }
    return {"versions": _versions(), "hardware": hardware}


def platform_changes(meta: dict[str, Any], device: str) -> list[str]:
    """How this platform differs from the one that a run started on."""
    return [
        f"{name} was {meta[group][name]} and is {value}"
        for group, facts in describe_platform(device).items()
        for name, value in facts.items()
        if meta.get(group, {}).get(name, value) != value
    ]


def _git_commit() -> str | None:
    """The commit of the user's working folder, if it is in a repository."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, timeout=5)
        return done.stdout.decode().strip() if done.returncode == 0 else None
    return None
