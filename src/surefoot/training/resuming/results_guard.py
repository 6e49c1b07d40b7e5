"""Keeping a resumed run from overwriting results that its checkpoints cannot give back."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from surefoot.core.errors import InputError
from surefoot.core.processes.shell import command_line
from surefoot.runs.atomic import replacing, reporting_write_errors
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.tables import FIRST_COLUMNS
from surefoot.runs.meta import read_record
from surefoot.runs.tensor_file import UnreadableError, read_outline

logger = logging.getLogger("surefoot")


def check_resumable(folder: RunFolder) -> None:
    """Refuse a run that has lost all its checkpoints, or a finished one that has lost its last.

    A run that was killed before its first checkpoint has no results yet, and passes.
    """
    steps = [int(file.stem) for file in folder.checkpoints.files() if _has_its_blocks(file)]
    trained = _policy_step(folder)
    if not steps and (trained != 0 or folder.best_file.exists() or _has_logged(folder)):
        lack = "its checkpoints are missing"
    elif trained and trained > max(steps) and read_record(folder).status == "finished":
        if any(folder.checkpoints.folder.glob(f"*{trained}.unreadable")):
            return  # It is on its way back from a damaged checkpoint.
        lack = f"the checkpoint of its last step, {trained:,}, is missing"
    else:
        return
    raise InputError(
        f"The run in {folder.path} cannot be resumed: {lack}, so training would overwrite its "
        "policy and logs. Put the checkpoints back, or train its policy further in a new run: "
        f"surefoot train --load {command_line(folder.path)} --out NEW"
    )


def keep_later_results(folder: RunFolder, step: int) -> None:
    """Before a run goes back to `step` from a later stop, copy what it had then."""
    trained = _policy_step(folder) or 0
    # A run that was killed between saving its policy and its checkpoint had no result yet.
    if trained <= step or read_record(folder).status == "running":
        return
    kept = folder.root / f"before-resume-{trained}"
    if kept.is_symlink():
        kept.unlink()
    with reporting_write_errors(kept):
        kept.mkdir(exist_ok=True)
    for file in (folder.policy_file, folder.best_file, *map(folder.table_file, FIRST_COLUMNS)):
        if file.is_file() and not (kept / file.name).exists():
            with replacing(kept / file.name) as copy:
                shutil.copyfile(file, copy)
    logger.warning("The policy and logs of step %s are kept in %s.", f"{trained:,}", kept)


def _policy_step(folder: RunFolder) -> int | None:
    """0 if there is no policy, and None if it is damaged."""
    with suppress(UnreadableError):
        file = folder.policy_file
        return int(read_outline(file, "policy")["steps"]) if file.exists() else 0
    return None


def _has_its_blocks(checkpoint: Path) -> bool:
    with suppress(UnreadableError):
        blocks = read_outline(checkpoint, "checkpoint")["blocks"]
        return not blocks or any((checkpoint.parent / "blocks").glob("*"))
    return True  # Loading it tells of the damage.


def _has_logged(folder: RunFolder) -> bool:
    files = map(folder.table_file, FIRST_COLUMNS)
    return any(file.exists() and len(file.read_bytes().strip().splitlines()) > 1 for file in files)
