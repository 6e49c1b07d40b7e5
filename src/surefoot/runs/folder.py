"""A run's folder: what is in it, and who may write to it."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from surefoot.core.errors import InputError
from surefoot.core.machine import check_path_length
from surefoot.core.naming.paths import full_path, local_path
from surefoot.core.processes.shell import command_line
from surefoot.runs.atomic import wait_until_readable, write_json
from surefoot.runs.checkpoints import Checkpoints
from surefoot.runs.format import FORMAT
from surefoot.runs.format.migrations import migrate
from surefoot.runs.locking import holding_lock
from surefoot.runs.logs.reading import read_csv_log
from surefoot.runs.logs.recorded import read_recorded
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table
from surefoot.runs.tensor_file import UnreadableError, check_format

PathLike = str | os.PathLike[str]
_DEEPEST = 4  # How many folders down runs are looked for.


class RunFolder:
    """The files of one run. It holds a run from the moment that `config.json` is written."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        root = local_path(full_path(path))  # An env may change the working folder.
        self.is_copy = root != full_path(path)  # On a cluster's node.
        self.root, self.config_file, self.meta_file = root, root / "config.json", root / "meta.json"
        self.policy_file, self.best_file = root / "policy.safetensors", root / "best.safetensors"
        self.curve_file = root / "curve.png"
        self.start_file = root / "start.safetensors"
        self.race_file = root / "race.json"
        self.calls_file = root / "calls.bin"
        self.videos, self.teams = root / "videos", root / "policies"
        self.checkpoints = Checkpoints(root / "checkpoints")

    @classmethod
    def existing(cls, path: PathLike) -> "RunFolder":
        """The folder of a run that must be there."""
        folder = cls(path)
        if not folder.holds_run:
            reason = "it has no config.json" if folder.root.exists() else "it does not exist"
            raise InputError(f"{folder.path} is not a run's folder: {reason}.")
        return folder

    @property
    def holds_run(self) -> bool:
        """Whether a run was started here."""
        return self.config_file.is_file()

    @property
    def holds_only_race(self) -> bool:
        """Whether `auto` was stopped here before it had chosen what to run."""
        return self.race_file.is_file() and not self.holds_run

    def read_race(self) -> dict[str, Any]:
        """What `auto` was asked for, and what it has tried."""
        race = _read_json(self.race_file)
        return migrate("race", race, check_format(race.pop("format", None), self.race_file))

    def check_is_free(self, group: "RunFolder | None" = None) -> None:
        """Refuse to start a run where it would overwrite anything. It may be one of a `group`."""
        ours = [self.policy_file, self.best_file, *map(self.table_file, FIRST_COLUMNS)]
        ours += map(self.record_file, FIRST_COLUMNS)
        if self.holds_run or any(file.exists() for file in ours) or self.checkpoints.files():
            raise InputError(
                f"{self.path} already holds a run, which is never overwritten. Choose another "
                f"folder, or resume it with: surefoot resume {command_line((group or self).path)}"
            )

    def linked_folders(self) -> list[Path]:
        """Those of the folders that a run writes into which lead elsewhere."""
        names = ("checkpoints", "logs", "policies", "videos", "workers", "wandb")
        inner = ("checkpoints/blocks", "policies/best")
        return [self.path / name for name in (*names, *inner) if (self.root / name).is_symlink()]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder and hold its lock, which ends with the process."""
        check_path_length(self.root)
        with ExitStack() as stack:
            try:
                self.root.mkdir(parents=True, exist_ok=True)
                stack.enter_context(holding_lock(self.root / ".lock"))
            except BlockingIOError:
                raise InputError(
                    f"Another process is writing the run in {self.path}, and holds its lock. "
                    "Wait for it, or stop it first."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot use {self.path} as a run's folder: {error}") from None
            yield

    def read_config(self) -> dict[str, Any]:
        """The run's settings, as plain data."""
        written_in = self.read_meta()["format"]
        return migrate("config", _read_json(self.config_file), written_in)

    def read_meta(self) -> dict[str, Any]:
        """Where and with what the run was made."""
        meta = _read_json(self.meta_file)
        meta["format"] = check_format(meta.get("format"), self.path)
        return migrate("meta", meta, meta["format"])

    def upgrade(self) -> None:
        """Mark the run as of today's format, so that an older Surefoot leaves it alone."""
        if (meta := self.read_meta())["format"] < FORMAT:
            write_json(self.config_file, self.read_config())
            write_json(self.meta_file, meta | {"format": FORMAT})

    def table_file(self, name: str) -> Path:
        """The CSV file of `episodes`, `updates` or `evals`."""
        return self.root / f"{name}.csv"

    def record_file(self, name: str) -> Path:
        """The run's own record of that log, from which the CSV file is exported."""
        return self.root / "logs" / f"{name}.bin"

    def read_table(self, name: str) -> Table:
        """One of the run's logs, even while the run goes on. Without a record, its CSV file."""
        recorded = read_recorded(self.record_file(name))
        return read_csv_log(self.table_file(name)) if recorded is None else recorded


def find_runs(path: PathLike, depth: int = _DEEPEST) -> list[RunFolder]:
    """The run at `path`, or those below it, with `seed-2` before `seed-10`."""
    folder = RunFolder(path)
    with suppress(OSError):
        # A config.json alone may be the user's own settings file.
        if folder.holds_run and folder.meta_file.is_file():
            return [folder]
        if depth:
            visible = (child for child in folder.path.iterdir() if not child.name.startswith("."))
            children = sorted(filter(Path.is_dir, visible), key=_natural_order)
            return [run for child in children for run in find_runs(child, depth - 1)]
    return []


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits.group().zfill(20), path.name)


def folder_name(*names: str) -> str:
    """Names of algorithms and envs, joined into one that every file system takes."""
    return "-".join(re.sub(r"[^\w.-]+", "-", name.split(":")[-1]) for name in names)


def new_run_path(*names: str) -> Path:
    """A folder under `runs/` that no other run has, even one started at the same moment."""
    stem = folder_name(*names, time.strftime("%Y%m%d-%H%M%S"))
    path, attempts = Path("runs") / stem, itertools.count(2)
    try:
        path.parent.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return path
            path = path.with_name(f"{stem}-{next(attempts)}")
    except OSError as error:
        raise InputError(f"Cannot make {path}: {error.strerror}. Give --out.") from None


def _read_json(path: Path) -> dict[str, Any]:
    wait_until_readable(path)
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise UnreadableError(f"Cannot read {path}: {error}") from None
    return data
