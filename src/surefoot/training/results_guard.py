"""Keeping a resumed run from overwriting results that its checkpoints cannot give back."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from surefoot.errors import InputError
from surefoot.runs.atomic import replacing, reporting_write_errors
from surefoot.runs.folder import RunFolder
from surefoot.runs.logs.tables import FIRST_COLUMNS
from surefoot.runs.tensor_file import UnreadableError, read_outline

logger = logging.getLogger("surefoot")


def check_resumable(folder: RunFolder, config: dict[str, Any]) -> None:
    """Refuse a run that has lost all its checkpoints, or a finished one that has lost its last.

    A run that was killed before its first checkpoint has no results yet, and passes.
    """
    steps = [int(file.stem) for file in folder.checkpoints.files() if _has_its_blocks(file)]
    trained = _policy_step(folder)
    if not steps and (trained != 0 or folder.best_file.exists() or _has_logged(folder)):
        lack = "its checkpoints are missing"
    elif trained and trained > max(steps) and _is_finished(folder, config, trained):
        if any(folder.checkpoints.folder.glob(f"*{trained}.unreadable")):
            return  # It is on its way back from a damaged checkpoint.
        lack = f"the checkpoint of its last step, {trained:,}, is missing"
    else:
        return
    raise InputError(
        f"The run in {folder.path} cannot be resumed: {lack}, so training would overwrite its "
        "policy and logs. Put the checkpoints back, or train its policy further in a new run: "
        f"surefoot train --load {folder.path} --out NEW"
    )


def keep_later_results(folder: RunFolder, config: dict[str, Any], step: int) -> None:
    """Before a run goes back to `step` from a later stop, copy what it had then."""
    trained = _policy_step(folder) or 0
    # A kill between saving the policy and its checkpoint leaves neither of these signs.
    if trained <= step or not (folder.curve_file.exists() or trained == config.get("steps")):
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


def _is_finished(folder: RunFolder, config: dict[str, Any], trained: int) -> bool:
    """The curve is removed before a sitting's last save, and drawn after it."""
    if not folder.curve_file.exists():
        return False
    steps, episodes, reward = map(config.get, ("steps", "max_episodes", "target_reward"))
    may_end_sooner = not steps or episodes or reward is not None
    is_current = folder.curve_file.stat().st_mtime >= folder.policy_file.stat().st_mtime
    return bool((steps and trained >= steps) or (may_end_sooner and is_current))
