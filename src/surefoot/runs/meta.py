"""Where and with what a run was made: its `meta.json`."""

import platform
import subprocess
import sys
import uuid
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal

from surefoot.core.config.settings import Settings
from surefoot.core.errors import InputError
from surefoot.core.machine import describe_cpu, xla_threads
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from surefoot.runs.tensor_file import UnreadableError

_PACKAGES = (
    *("surefoot", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium"),
    *("mujoco", "ale-py", "box2d", "gymnax", "brax", "pgx", "jumanji"),
)
_IRRELEVANT_TO_NATIVE_CODE = ("cpu", "threads", "system", "python")
# A run that was killed is left as "running".
Status = Literal["running", "stopped", "finished", "failed", "diverged"]


class Record(Settings):
    """What `meta.json` holds about a run's status, settings and code. None: it was not recorded."""

    status: Status | None = None
    stopped_at: int | None = None  # The step at which it last stopped, unless it is running.
    settings: dict[str, Any] | None = None  # As last written to `config.json`, to notice edits.
    chosen: list[str] | None = None  # The dotted keys that the user gave.
    used_preset: bool | None = None
    identity: dict[str, str] | None = None
    code_changed_at: list[int] | None = None  # The steps from which it went on with other code.
    owner: str | None = None  # A signature of the services that it contacts.
    best_score: dict[str, Any] | None = None  # The best policy's, on fresh episodes.
    data_scores: dict[str, Any] | None = None  # Its clone's score, beside the data's.
    used_jax: bool | None = None  # Whether any of it ran on JAX, and not as native code.
    grid: list[str] | None = None  # The dotted keys that its sweep varied.

    @property
    def diverged_at(self) -> int | None:
        """The step at which training met a NaN, if that is how it last stopped."""
        return self.stopped_at if self.status == "diverged" else None


def read_record(folder: RunFolder) -> Record:
    """The `Record` in a run's `meta.json`, checked."""
    meta = folder.read_meta()
    try:
        return Record.parse({key: meta[key] for key in Record.model_fields if key in meta})
    except InputError as error:
        raise UnreadableError(f"{folder.meta_file} is damaged. {error}") from None


def update_record(folder: RunFolder, **changes: Any) -> None:
    """Change some fields of a run's `Record`."""
    folder.upgrade()
    write_json(folder.meta_file, folder.read_meta() | changes)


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
        "threads": xla_threads(),
        "device": device,
        "system": f"{platform.system()} {platform.machine()}",
    }
    return {"versions": _versions(), "hardware": hardware}


def began_on_gpu(folder: RunFolder) -> bool:
    """Whether a run started on a GPU."""
    return str(folder.read_meta().get("hardware", {}).get("device")).startswith("gpu")


def platform_changes(meta: dict[str, Any], device: str) -> list[str]:
    """How this platform differs from the one that a run started on, in ways that may matter."""
    ignored = () if meta.get("used_jax") else _IRRELEVANT_TO_NATIVE_CODE
    return [
        f"{name} was {meta[group][name]} and is {value}"
        for group, facts in describe_platform(device).items()
        for name, value in facts.items()
        if name not in ignored and meta.get(group, {}).get(name, value) != value
    ]


def _git_commit() -> str | None:
    """The commit of the user's working folder, if it is in a repository."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, timeout=5)
        return done.stdout.decode().strip() if done.returncode == 0 else None
    return None
