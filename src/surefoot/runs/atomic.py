"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from surefoot.errors import TrainingError


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn a failed write, such as on a full disk, into one clear error."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. What was saved "
            "before is whole. If the disk is full, free some space, then resume the run."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to; then sync it, and move it over `path`."""
    temporary = path.with_name(path.name + ".tmp")
    with reporting_write_errors(path):
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    _sync_folder(path.parent)


def write_json(path: Path, data: Any) -> None:
    """Write readable JSON, atomically."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
