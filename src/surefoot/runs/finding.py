"""Finding the runs in a folder."""

import re
from contextlib import suppress
from pathlib import Path

from surefoot.runs.folder import PathLike, RunFolder

_DEEPEST = 4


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
