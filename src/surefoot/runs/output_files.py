"""The files that the user asks for with `out`."""

import re
from collections.abc import Collection
from pathlib import Path

from surefoot.core.errors import InputError, TrainingError, one_line
from surefoot.runs.atomic import replacing
from surefoot.runs.folder import PathLike, RunFolder
from surefoot.runs.logs.tables import FIRST_COLUMNS


def file_kind(path: PathLike, kinds: Collection[str]) -> str:
    """The file's extension, which must be one of `kinds`. A run's own log is refused."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in kinds:
        endings = ", ".join(f".{name}" for name in kinds)
        raise InputError(f"Cannot tell what to write to {path}. End its name in one of: {endings}")
    file = Path(path).expanduser().absolute()
    if (run := RunFolder(file.parent)).holds_run and file in map(run.table_file, FIRST_COLUMNS):
        raise InputError(f"{path} is a run's log, which is never overwritten. Choose another name.")
    return kind


def write_file(path: PathLike, content: bytes) -> None:
    """Write the file, and make its folder if need be."""
    file = Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as temporary:  # So that a link in its place is not followed.
            temporary.write_bytes(content)
    except (OSError, TrainingError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise InputError(f"Cannot write {path}: {reason}. Choose another place.") from None


def as_cell(text: str) -> str:
    """The user's text, so that a spreadsheet shows it and does not run it."""
    # Some split cells at semicolons.
    return re.sub(r"(^|;)(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20])", r"\1'", one_line(text))
